// `histogram`: the population of each sparse (state, mask) pair, then the brief's dyadic path (section 5.1) to A[0..7].
//
// Contract: it reads BS_MASKS, so weights are -1, 0 or +1 with one scale a group. Its integers are exact for any 128
// codes.
#pragma once

#include "populations.h"

// A[p] = sum over bands of H[p][band] << band, from the populations in the scratch, and on to the output.
BS_INLINE void dyadic_tail(const bs_call * call, int token, const state_list * list, float gain, int32_t * integers,
                           bs_probe * probe) {
    const populations * h = call->scratch;
    int32_t a[PHASES][TILE_ROWS];
    int longest = 0, begin = 0;
    for (int p = 0; p < PHASES; p++) {
        vint sum[ROW_VECTORS] = { { 0 } };
        for (int i = begin; i < list->end[p]; i++) {
            BS_UNROLL
            for (int v = 0; v < ROW_VECTORS; v++) {
                sum[v] += shift_up(load(h->count[i] + v * LANES), band_of(list->state[i]));
            }
        }
        BS_UNROLL
        for (int v = 0; v < ROW_VECTORS; v++) {
            store(a[p] + v * LANES, sum[v]);
        }
        longest = BS_MAX(longest, list->end[p] - begin);
        begin = list->end[p];
    }
    if (probe) {
        probe->depth += (uint64_t) longest;
    }
    bs_lap(probe, BS_REDUCE);
    materialise_phases(a, bs_masks_at(call->m, call->index)->scale, gain, sums_of(call, token), integers);
    bs_lap(probe, BS_MATERIALISE);
}

BS_INLINE void histogram(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const sparse_state * s = (const sparse_state *) call->states + token;
    count_states(bs_masks_at(call->m, call->index), s, call->scratch, probe);
    dyadic_tail(call, token, &s->list, s->gain, integers, probe);
}

BS_COMPILE_BY_TOKEN(histogram)

static const bs_functions histogram_kernel = {
    .state_bytes = sizeof(sparse_state),
    .scratch_bytes = sizeof(populations),
    .build = build_sparse,
    .run = run_histogram,
    .inspect = inspect_histogram,
};
