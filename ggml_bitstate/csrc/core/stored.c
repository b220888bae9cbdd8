// Reads the blocks of a format: to survey them, and to fill the blocks of a layout.
#include "all_codings.h"  // written by CMake from formats.def
#include "catalog.h"
#include "floats.h"

enum { FOUR_ZERO_WEIGHTS = 0x55 };  // as a byte of codes
#define LOW_BIT_OF_EACH_CODE 0x5555555555555555

#define BS_FORMAT(symbol, id, ...) static const bs_format symbol = { .type_id = id, __VA_ARGS__ };
#include "../formats.def"
#undef BS_FORMAT

static const bs_format * const FORMATS[] = {
#define BS_FORMAT(symbol, ...) &symbol,
#include "../formats.def"
#undef BS_FORMAT
};

const bs_format * bs_format_at(int index) {
    return index >= 0 && (size_t) index < BS_COUNT(FORMATS) ? FORMATS[index] : NULL;
}

const bs_format * bs_format_of(int type) {
    for (size_t i = 0; i < BS_COUNT(FORMATS); i++) {
        if (FORMATS[i]->type_id == type) {
            return FORMATS[i];
        }
    }
    return NULL;
}

int bs_type_of(int id, int64_t weights, size_t bytes) {
    for (size_t i = 0; bs_format_of(id) && i < BS_COUNT(FORMATS); i++) {
        if (FORMATS[i]->weights == weights && (size_t) FORMATS[i]->bytes == bytes) {
            return FORMATS[i]->type_id;
        }
    }
    return -1;
}

// The functions below are compiled once for each format, so that its fields are constants.

BS_INLINE uint16_t stored_scale(const bs_format * f, const uint8_t * block) {
    uint16_t scale;
    memcpy(&scale, block + f->scale_at, sizeof scale);
    return scale;
}

// A last half group is padded with zero weights.
BS_INLINE void read_group(const bs_format * f, bool keeps_signs, const uint8_t * row, size_t group, int64_t cols,
                          bs_group * out) {
    const size_t weights = (size_t) f->weights, first = BS_GROUP * group;
    const uint8_t * block = row + first / weights * (size_t) f->bytes;
    if (keeps_signs) {
        memcpy(out->codes, block + f->codes_at, BS_GROUP / 8);
    } else {
        f->coding(block + f->codes_at, (int) (first % weights), BS_MIN(f->weights, BS_GROUP), out->codes);
    }
    out->scale[0] = out->scale[1] = stored_scale(f, block);
    if (can_split_scales(f) && first + HALF_GROUP < (size_t) cols) {
        f->coding(block + f->bytes + f->codes_at, 0, HALF_GROUP, out->codes + GROUP_CODE_BYTES / 2);
        out->scale[1] = stored_scale(f, block + f->bytes);
    } else if (can_split_scales(f)) {
        memset(out->codes + GROUP_CODE_BYTES / 2, FOUR_ZERO_WEIGHTS, GROUP_CODE_BYTES / 2);
    }
}

static bool is_empty(const uint8_t * codes, int bytes) {
    return codes[0] == FOUR_ZERO_WEIGHTS && !memcmp(codes, codes + 1, (size_t) bytes - 1);
}

// Finds the scale that a row's weights share, if they do. Quantisers give a block of zeros a scale of its own.
BS_INLINE bool find_row_scale(const bs_format * f, const uint8_t * row, int64_t cols, uint16_t * scale) {
    const uint8_t *block = row, *end = row + bs_row_bytes(f, cols);
    *scale = stored_scale(f, block);
    while (block < end && stored_scale(f, block) == *scale) {
        block += f->bytes;
    }
    bool seen = false;
    for (size_t group = 0; block < end && group < (size_t) cols / BS_GROUP; group++) {
        bs_group in;
        read_group(f, false, row, group, cols, &in);
        for (int half = 0; half < 2; half++) {
            if (is_empty(in.codes + half * GROUP_CODE_BYTES / 2, GROUP_CODE_BYTES / 2)) {
                continue;
            }
            if (seen && in.scale[half] != *scale) {
                return false;
            }
            seen = true;
            *scale = in.scale[half];
        }
    }
    return true;
}

// Only formats of two-bit codes can be odd, and the order of those does not matter here.
BS_INLINE int oddities_of(const bs_format * f, const uint8_t * row, int64_t cols) {
    halves2 both_bits = { 0, 0 };
    bool split_scales = false;
    const uint8_t * block = row;
    for (int64_t col = 0; col < cols; col += f->weights, block += f->bytes) {
        fetch_to_l2(block + FETCH_AHEAD);
        BS_UNROLL
        for (int at = 0; at < f->weights / CODES_PER_BYTE; at += (int) sizeof both_bits) {
            const halves2 codes = (halves2) load_bytes(block + f->codes_at + at);
            both_bits |= codes & codes >> 1;
        }
        if (can_split_scales(f) && col % BS_GROUP) {
            split_scales |= stored_scale(f, block) != stored_scale(f, block - f->bytes);
        }
    }
    return ((both_bits[0] | both_bits[1]) & LOW_BIT_OF_EACH_CODE ? BS_PLUS_TWO : 0) |
           (split_scales ? BS_SPLIT_SCALES : 0);
}

BS_INLINE int survey(const bs_format * f, const uint8_t * raw, int64_t first, int64_t end, int64_t cols) {
    int found = 0;
    for (int64_t number = first; number < end; number++) {
        const uint8_t * row = raw + (size_t) number * bs_row_bytes(f, cols);
        uint16_t scale;
        found |= can_be_odd(f) ? oddities_of(f, row, cols) : 0;
        found |= found & BS_MANY_SCALES || !find_row_scale(f, row, cols, &scale) ? BS_MANY_SCALES : 0;
    }
    return found;
}

int bs_survey(int type, const void * raw, int64_t rows, int64_t cols, int share, int shares) {
    switch (type) {
#define BS_FORMAT(symbol, id, ...)                                                                                     \
    case id:                                                                                                           \
        return survey(&symbol, raw, rows * share / shares, rows * (share + 1) / shares, cols);
#include "../formats.def"
#undef BS_FORMAT
    }
    return 0;
}

// A group of each row is read at a time, which the hardware cannot foresee. So the next tile is fetched meanwhile.
BS_INLINE void fill_tile(const bs_format * f, const bs_matrix * m, const uint8_t * raw, int64_t tile) {
    const int64_t cols = m->cols, first = tile * m->tile_rows, rows = BS_MIN(m->tile_rows, m->rows - first);
    const size_t row_bytes = bs_row_bytes(f, cols), group_bytes = BS_CEIL(row_bytes, (size_t) m->groups);
    const uint8_t *stored = raw + (size_t) first * row_bytes, *ahead = stored + (size_t) rows * row_bytes;
    const bool keeps_signs = f->is_signs && m->layout == BS_SIGN_LANES;
    bs_group groups[MAX_TILE_ROWS];
    for (int64_t row = rows; row < m->tile_rows; row++) {
        groups[row] = (bs_group){ .scale = { 0, 0 } };
        memset(groups[row].codes, FOUR_ZERO_WEIGHTS, GROUP_CODE_BYTES);
    }
    for (int group = 0; group < m->groups; group++) {
        for (int64_t row = 0; row < rows; row++, ahead += group_bytes) {
            fetch_to_l2(ahead);
            read_group(f, keeps_signs, stored + (size_t) row * row_bytes, (size_t) group, cols, groups + row);
        }
        bs_layout_of(m)->pack(m, tile * m->groups + group, groups);
    }
    for (int64_t row = 0; m->wide && row < rows; row++) {
        uint16_t scale;
        find_row_scale(f, stored + (size_t) row * row_bytes, cols, &scale);
        bs_row_scales(m)[first + row] = bs_half_to_float(scale);
    }
}

static void fill_tile_of(int type, const bs_matrix * m, const uint8_t * raw, int64_t tile) {
    switch (type) {
#define BS_FORMAT(symbol, id, ...)                                                                                     \
    case id:                                                                                                           \
        fill_tile(&symbol, m, raw, tile);                                                                              \
        break;
#include "../formats.def"
#undef BS_FORMAT
    }
}

void bs_fill(const bs_matrix * m, int type, const void * raw, int share, int shares) {
    assert(share >= 0 && share < shares);
    const size_t stored_bytes = (size_t) m->rows * bs_row_bytes(bs_format_of(type), m->cols);
    if (!bs_layout_of(m)->pack) {
        const size_t bytes = (size_t) m->experts * stored_bytes;
        const size_t first = bytes * (size_t) share / (size_t) shares,
                     end = bytes * (size_t) (share + 1) / (size_t) shares;
        memcpy(m->data + first, (const char *) raw + first, end - first);
        return;
    }
    const int64_t tiles = m->experts * m->tiles;
    for (int64_t tile = tiles * share / shares; tile < tiles * (share + 1) / shares; tile++) {
        const int64_t expert = tile / m->tiles;
        const bs_matrix own = bs_expert_of(m, expert);
        fill_tile_of(type, &own, (const uint8_t *) raw + (size_t) expert * stored_bytes, tile % m->tiles);
    }
}
