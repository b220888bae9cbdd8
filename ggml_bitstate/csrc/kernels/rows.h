// What the kernels that keep one row in each lane share.
#pragma once

#include "../core/kernel.h"
#include "../layouts/lanes.h"
#include "../simd/simd.h"
#include "lns8.h"

enum { ROW_VECTORS = TILE_ROWS / LANES };

BS_INLINE float * sums_of(const bs_call * call, int token) { return call->y + token * TILE_ROWS; }

// weight + 1 of a chunk's column j, for LANES rows of BS_LANES. `codes` is where row 0 has that chunk.
BS_INLINE vint column_codes(const char * codes, unsigned j, unsigned row) {
    const unsigned byte = j % 4, step = j / 4;
    return shift_down(load(codes + bs_lanes_row(row)), (int) (8 * byte + 2 * step)) & 3;
}

BS_INLINE void add_scaled(float * y, vfloat sum, const uint16_t * scale, float unit) {
    *(vfloat *) y += sum * (load_halves(scale) * unit);
}

BS_INLINE void add_integers(int32_t * integers, int row, vint sum) {
    if (integers) {
        store(integers + row, load(integers + row) + sum);
    }
}

// The brief's S = 2^-9 * sum of A[p] * F[p], times the gain and each row's scale.
BS_INLINE void materialise_phases(int32_t a[PHASES][TILE_ROWS], const uint16_t * scale, float gain, float * y,
                                  int32_t * integers) {
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        vfloat sum = { 0 };
        for (int p = 0; p < PHASES; p++) {
            sum += to_float(load(a[p] + row)) * F_FLOAT[p];
            add_integers(integers, p * TILE_ROWS + row, load(a[p] + row));
        }
        add_scaled(y + row, sum, scale + row, gain / PAYLOAD_OF_ONE);
    }
}
