// int8 for a batch: a block is unpacked once, to a byte for each code, and then multiplied for every token. It is bound
// by dot4.
#pragma once

#include "int8_pairs.h"
#include "unpacked_block.h"

#if !defined(BS_SIMD_PAIRS)

// One span of a block of `rows` rows, for at most BATCH_TOKENS tokens.
BS_INLINE void multiply_span(const unpacked_block * w, int rows, const int8_state * s, int tokens, int span, int scales,
                             float * y) {
    enum { MOST_VECTORS = 5 };
    const int spans = spans_of(scales), all = rows / LANES;
    const int vectors = all % BATCH_VECTORS ? all : BATCH_VECTORS;
    const int first_chunk = span * CHUNKS / 2, end_chunk = first_chunk + CHUNKS / spans;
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
        for (int chunk = first_chunk; chunk < end_chunk; chunk++) {
            BS_UNROLL
            for (int step = 0; step < CHUNK_STEPS; step++) {
                const vint * codes = w->codes + (CHUNK_STEPS * chunk + step) * all + first;
                BS_UNROLL
                for (int t = 0; t < tokens; t++) {
                    BS_UNROLL
                    for (int v = 0; v < vectors; v++) {
                        sum[t][v] = dot_step(sum[t][v], codes[v], s + t, chunk, step);
                    }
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

#endif
