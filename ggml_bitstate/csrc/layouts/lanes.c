#include "lanes.h"

// Four lanes from each of four rows, from byte `at` of their codes on, as a vector of those rows for each lane.
BS_INLINE void lanes_across(const bs_group * rows, size_t at, bytes16 lanes[VECTOR_LANES]) {
    BS_UNROLL
    for (int row = 0; row < VECTOR_LANES; row++) {
        lanes[row] = load_bytes(rows[row].codes + at);
    }
    transpose_lanes(lanes);
}

void bs_pack_lanes(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const bs_lanes_block out = bs_lanes_at(m, block);
    for (unsigned row = 0; row < TILE_ROWS; row += VECTOR_LANES) {
        BS_UNROLL
        for (unsigned first = 0; first < CHUNKS; first += VECTOR_LANES) {
            bytes16 lanes[VECTOR_LANES];
            lanes_across(rows + row, first * sizeof(uint32_t), lanes);
            BS_UNROLL
            for (unsigned i = 0; i < VECTOR_LANES; i++) {
                store_bytes(bs_lanes_codes(&out, first + i, row), transpose_codes(lanes[i]));
            }
        }
    }
    bs_pack_lane_scales(m, &out, rows);
}

void bs_pack_sign_lanes(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const bs_lanes_block out = bs_lanes_as(m, block, true);
    for (unsigned row = 0; row < TILE_ROWS; row += VECTOR_LANES) {
        bytes16 lanes[VECTOR_LANES];
        lanes_across(rows + row, 0, lanes);
        BS_UNROLL
        for (unsigned i = 0; i < VECTOR_LANES; i++) {
            store_bytes(bs_lanes_codes(&out, 2 * i, row), lanes[i]);
        }
    }
    bs_pack_lane_scales(m, &out, rows);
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
