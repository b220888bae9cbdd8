#include "lanes.h"

void bs_pack_lanes(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const bs_lanes_block out = bs_lanes_at(m, block);
    const int spans = bs_block_scales(m);
    for (unsigned row = 0; row < TILE_ROWS; row++) {
        uint32_t lanes[CHUNKS];
        memcpy(lanes, rows[row].codes, sizeof lanes);
        for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
            lanes[chunk] = transpose_codes(lanes[chunk]);
        }
        for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
            memcpy(bs_lanes_codes(&out, chunk, row), lanes + chunk, sizeof *lanes);
        }
        for (int span = 0; span < spans; span++) {
            out.scale[span * TILE_ROWS + row] = rows[row].scale[span];
        }
    }
}

// The high bits of 32 codes.
static uint32_t signs_of(uint64_t codes) {
    codes = codes >> 1 & 0x5555555555555555;
    codes = (codes | codes >> 1) & 0x3333333333333333;
    codes = (codes | codes >> 2) & 0x0f0f0f0f0f0f0f0f;
    codes = (codes | codes >> 4) & 0x00ff00ff00ff00ff;
    codes = (codes | codes >> 8) & 0x0000ffff0000ffff;
    return (uint32_t) (codes | codes >> 16);
}

void bs_pack_sign_lanes(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const bs_lanes_block out = bs_lanes_as(m, block, true);
    for (unsigned row = 0; row < TILE_ROWS; row++) {
        uint64_t codes[STREAMS];
        memcpy(codes, rows[row].codes, sizeof codes);
        for (unsigned word = 0; word < STREAMS; word++) {
            const uint32_t lane = signs_of(codes[word]);
            memcpy(bs_lanes_codes(&out, 2 * word, row), &lane, sizeof lane);
        }
        out.scale[row] = rows[row].scale[0];
    }
}

// Fetches the line of codes that is read `line` lines after the start of a block, and the scales at the same pace.
BS_INLINE void fetch_lanes_line(const bs_matrix * m, int64_t index, size_t line) {
    const size_t lines_per_scale_line = (size_t) bs_layout_of(m)->code_bytes / (TILE_ROWS * sizeof(uint16_t));
    const bs_lanes_block block = bs_lanes_as(m, index, m->layout == BS_SIGN_LANES);
    if (!m->wide && line % lines_per_scale_line == 0) {
        fetch_to_l2(block.scale + line / lines_per_scale_line * SCALES_PER_LINE);
    }
    fetch_to_l2(bs_lanes_line(&block, line % STREAMS, line / STREAMS));
}

void bs_fetch_lanes_start(const bs_matrix * m, int64_t block, int part, int parts) {
    fetch_part(m, block, FETCH_AHEAD, part, parts, fetch_lanes_line);
}
