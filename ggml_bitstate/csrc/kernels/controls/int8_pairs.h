// int8 for a batch with Arm's SMMLA, which multiplies two tokens by two rows over eight columns: twice what SDOT does.
// The integers are those of int8_unpacked.h, and so are the bits.
#pragma once

#include "unpacked_block.h"

#if defined(BS_SIMD_PAIRS)

enum {
    MOST_PAIRS = 4,    // of tokens, which with ...
    PAIR_VECTORS = 2,  // ... so many vectors of rows fill half of the registers with sums
};

// x[step / 2] has both tokens' activations for an even step and the next.
typedef struct {
    vint x[GROUP_STEPS / 2];
    const int8_state * s[2];
} token_pair;

BS_INLINE void pair_tokens(token_pair * pair, const int8_state * first, const int8_state * second) {
    pair->s[0] = first;
    pair->s[1] = second;
    BS_UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const vint a = load(first->x + CHUNK_COLUMNS * chunk), b = load(second->x + CHUNK_COLUMNS * chunk);
        pair->x[2 * chunk] = zip_low64(a, b);
        pair->x[2 * chunk + 1] = zip_high64(a, b);
    }
}

// One span of a block of `rows` rows. Where the tokens are odd, the last pair has its first twice.
BS_INLINE void multiply_pairs(const unpacked_block * w, int rows, const token_pair * pair, int tokens, int span,
                              int scales, float * y) {
    const int spans = spans_of(scales), all = rows / LANES, pairs = BS_CEIL(tokens, 2);
    const int first_step = span * GROUP_STEPS / 2, end_step = first_step + GROUP_STEPS / spans;
    for (int first = 0; first < all; first += PAIR_VECTORS) {
        vint sum[MOST_PAIRS][PAIR_VECTORS][2];
        BS_UNROLL
        for (int p = 0; p < pairs; p++) {
            const vint start = zip_low64(begin_span(pair[p].s[0], span, spans), begin_span(pair[p].s[1], span, spans));
            BS_UNROLL
            for (int i = 0; i < 2 * PAIR_VECTORS; i++) {
                sum[p][i / 2][i % 2] = start;
            }
        }
        BS_UNROLL_4
        for (int step = first_step; step < end_step; step += 2) {
            BS_UNROLL
            for (int p = 0; p < pairs; p++) {
                BS_UNROLL
                for (int i = 0; i < 2 * PAIR_VECTORS; i++) {
                    const vint codes = w->codes[(step + i % 2) * all + first + i / 2];
                    sum[p][i / 2][i % 2] = dot8_pairs(sum[p][i / 2][i % 2], pair[p].x[step / 2], codes);
                }
            }
        }
        BS_UNROLL
        for (int t = 0; t < tokens; t++) {
            BS_UNROLL
            for (int v = 0; v < PAIR_VECTORS; v++) {
                const vint * both = sum[t / 2][v];
                add_total(y + t * rows + (first + v) * LANES,
                          t % 2 ? zip_high64(both[0], both[1]) : zip_low64(both[0], both[1]), scales,
                          scales == BY_ROW ? (vfloat) { 0 } : w->scale[span][first + v], pair[t / 2].s[t % 2]);
            }
        }
    }
}

// Takes the call's tokens from `token` on, `tokens` at a time, and returns the first that is left.
BS_INLINE int multiply_in_runs(const bs_call * call, int rows, int scales, int token, int tokens) {
    for (; token + tokens <= call->tokens; token += tokens) {
        const int8_state * s = (const int8_state *) call->states + token;
        token_pair pair[MOST_PAIRS];
        BS_UNROLL
        for (int t = 0; t < tokens; t += 2) {
            pair_tokens(pair + t / 2, s + t, s + BS_MIN(t + 1, tokens - 1));
        }
        for (int span = 0; span < spans_of(scales); span++) {
            multiply_pairs(call->scratch, rows, pair, tokens, span, scales, call->y + token * rows);
        }
    }
    return token;
}

// An even step gets the first two rows of each vector and the next step the other two, each with the columns of both.
BS_INLINE void pair_steps(unpacked_block * w, int rows) {
    const int all = rows / LANES;
    for (vint * even = w->codes; even < w->codes + GROUP_STEPS * all; even += 2 * all) {
        BS_UNROLL
        for (int v = 0; v < all; v++) {
            const vint first = even[v], second = even[all + v];
            even[v] = zip_low32(first, second);
            even[all + v] = zip_high32(first, second);
        }
    }
}

// All the call's tokens, by the block in its scratch.
BS_INLINE void multiply_unpacked(const bs_call * call, int rows, int scales) {
    pair_steps(call->scratch, rows);
    int token = multiply_in_runs(call, rows, scales, 0, 2 * MOST_PAIRS);
    token = multiply_in_runs(call, rows, scales, token, 4);
    token = multiply_in_runs(call, rows, scales, token, 2);
    multiply_in_runs(call, rows, scales, token, 1);
}

#endif
