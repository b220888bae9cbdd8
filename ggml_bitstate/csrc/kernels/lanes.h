// What the kernels that keep one row in each lane share.
#pragma once

enum { ROW_VECTORS = TILE_ROWS / LANES };

// Fetches `lines` cache lines that this thread will reach FETCH_AHEAD bytes after `from`.
BS_INLINE void fetch_ahead(const void * from, int lines) {
    BS_UNROLL for (int l = 0; l < lines; l++) __builtin_prefetch((const char *) from + FETCH_AHEAD + 64 * l, 0, 2);
}

// weight + 1 of column 16 c + j, for LANES rows of a bs_lanes_block.
BS_INLINE vint column_codes(const bs_lanes_block * block, unsigned c, unsigned j, int row) {
    return shift_down(load(block->codes[c][row]), (int) (j % 4 * 8 + j / 4 * 2)) & 3;
}

BS_INLINE void add_scaled(float * y, vfloat sum, const uint16_t * scale, float unit) {
    *(vfloat *) y += sum * (load_halves(scale) * unit);
}

BS_INLINE void add_integers(int32_t * integers, int row, vint sum) {
    if (integers) store(integers + row, load(integers + row) + sum);
}

// The brief's S = 2^-9 * sum of A[p] * F[p], times the gain and each row's scale.
BS_INLINE void materialise_phases(int32_t a[8][TILE_ROWS], const uint16_t * scale, float gain, float * y, int32_t * integers) {
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        vfloat sum = { 0 };
        for (int p = 0; p < 8; p++) {
            sum += to_float(load(a[p] + row)) * F_FLOAT[p];
            add_integers(integers, p * TILE_ROWS + row, load(a[p] + row));
        }
        add_scaled(y + row, sum, scale + row, gain / 512);
    }
}

BS_INLINE int32_t payload_of(uint8_t code) { return code & 127 ? (code & 128 ? -1 : 1) * (1 << (code >> 3 & 15)) : 0; }
