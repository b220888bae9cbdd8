// int8 for a batch: a block is unpacked once, to a byte for each code, and then multiplied for every token. It is bound
// by dot4.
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

// One span of a block of `rows` rows, for at most BATCH_TOKENS tokens.
BS_INLINE void multiply_span(const unpacked_block * w, int rows, const int8_state * s, int tokens, int span, int scales,
                             float * y) {
    enum { MOST_VECTORS = 5 };
    const int spans = spans_of(scales), all = rows / LANES;
    const int vectors = all % BATCH_VECTORS ? all : BATCH_VECTORS;
    const int first_step = span * GROUP_STEPS / 2;
    const int end_step = first_step + GROUP_STEPS / spans;
    assert(vectors <= MOST_VECTORS);
    for (int first = 0; first < all; first += vectors) {
        vint sum[BATCH_TOKENS][MOST_VECTORS];
        BS_UNROLL
        for (int t = 0; t < tokens; t++) {
            BS_UNROLL
            for (int v = 0; v < vectors; v++) {
                sum[t][v] = begin_span(s + t, span, spans);
            }
        }
        BS_UNROLL_4
        for (int step = first_step; step < end_step; step++) {
            BS_UNROLL
            for (int t = 0; t < tokens; t++) {
                const vint x = step_inputs(s + t, step);
                BS_UNROLL
                for (int v = 0; v < vectors; v++) {
                    sum[t][v] = dot4(sum[t][v], w->codes[step * all + first + v], x);
                }
            }
        }
        BS_UNROLL
        for (int t = 0; t < tokens; t++) {
            BS_UNROLL
            for (int v = 0; v < vectors; v++) {
                add_total(y + t * rows + (first + v) * LANES, end_span(sum[t][v], s + t, span, spans), scales,
                          scales == BY_ROW ? (vfloat) { 0 } : w->scale[span][first + v], s + t);
            }
        }
    }
}

// All the call's tokens, by the block in its scratch.
BS_INLINE void multiply_unpacked(const bs_call * call, int rows, int scales) {
    const int spans = spans_of(scales);
    const int8_state * s = (const int8_state *) call->states;
    int token = 0;
    for (; token + BATCH_TOKENS <= call->tokens; token += BATCH_TOKENS) {
        for (int span = 0; span < spans; span++) {
            multiply_span(call->scratch, rows, s + token, BATCH_TOKENS, span, scales, call->y + token * rows);
        }
    }
    for (; token < call->tokens; token++) {
        for (int span = 0; span < spans; span++) {
            multiply_span(call->scratch, rows, s + token, 1, span, scales, call->y + token * rows);
        }
    }
}
