// A block with a byte for each code, for a batch.
#pragma once

#include "int8_state.h"

enum { MOST_UNPACKED_VECTORS = BASE_3_ROWS / LANES };

// Of a block of `rows` rows: codes[step * rows / LANES + vector].
typedef struct {
    vint codes[GROUP_STEPS * MOST_UNPACKED_VECTORS];
    vfloat scale[2][MOST_UNPACKED_VECTORS];
} unpacked_block;

BS_INLINE void put_codes(unpacked_block * w, int rows, int step, int vector, vint codes) {
    w->codes[step * (rows / LANES) + vector] = codes;
}

BS_INLINE void unpack_chunk(unpacked_block * w, int rows, vint packed, int chunk, int vector) {
    BS_UNROLL
    for (int step = 0; step < CHUNK_STEPS; step++) {
        put_codes(w, rows, CHUNK_STEPS * chunk + step, vector, shift_down(packed, 2 * step) & splat_bytes(3));
    }
}

BS_INLINE void unpack_lanes(const bs_lanes_block * block, int scales, unpacked_block * w) {
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        fetch_eighth(block, chunk, scales);
        for (int v = 0; v < ROW_VECTORS; v++) {
            const vint lanes = load(bs_lanes_codes(block, chunk, v * LANES));
            unpack_chunk(w, TILE_ROWS, codes_in(block, lanes, chunk), chunk, v);
            if (chunk < scales) {
                w->scale[chunk][v] = load_halves(block->scale + chunk * TILE_ROWS + v * LANES);
            }
        }
    }
}
