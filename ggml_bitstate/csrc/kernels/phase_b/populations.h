// The brief's section 4: the signed population of each state, by popcount. That is four popcounts for each row and
// state: POPCNT, or VPOPCNTQ over eight rows.
#pragma once

#include "../../layouts/masks.h"
#include "../rows.h"
#include "state_sets.h"

// The states that occur, by phase and then band.
typedef struct {
    uint8_t state[BS_GROUP];
    uint8_t end[PHASES];  // of each phase's run
} state_list;

// Sparse (state, mask) pairs.
typedef struct {
    uint64_t mask[BS_GROUP][2], sign[2];
    state_list list;
    float gain;
} sparse_state;

typedef struct {
    int32_t count[BS_GROUP][TILE_ROWS];
} populations;  // in the order of a state_list

static void build_sparse(const bs_codes * codes, void * state) {
    sparse_state * s = state;
    selectors masks;
    build_selectors(codes, &masks);
    memcpy(s->sign, masks.sign, sizeof s->sign);
    s->gain = codes->gain;
    int n = 0;
    for (int p = 0; p < PHASES; p++) {
        for (int band = 0; band < CODE_BANDS; band++) {  // each pair is written, and kept only if its state occurs
            for (int half = 0; half < 2; half++) {
                s->mask[n][half] = masks.phase[p][half] & masks.band[band][half];
            }
            s->list.state[n] = (uint8_t) (PHASES * band + p);
            n += (s->mask[n][0] | s->mask[n][1]) != 0;
        }
        s->list.end[p] = (uint8_t) n;
    }
}

// The brief's C_s = N - 2 Nneg, for every row of the block.
BS_INLINE void signed_population(const bs_masks_block * restrict block, const uint64_t lanes[2], const uint64_t sign[2],
                                 int32_t * restrict count, bs_probe * probe) {
    const uint64_t lanes0 = lanes[0], lanes1 = lanes[1], sign0 = sign[0], sign1 = sign[1];
    for (int row = 0; row < TILE_ROWS; row++) {
        const uint64_t m0 = lanes0 & block->nonzero[0][row], m1 = lanes1 & block->nonzero[1][row];
        const int64_t all = (int64_t) __builtin_popcountll(m0) + __builtin_popcountll(m1);
        const int64_t negative = (int64_t) __builtin_popcountll(m0 & (sign0 ^ block->negative[0][row])) +
                                 __builtin_popcountll(m1 & (sign1 ^ block->negative[1][row]));
        count[row] = (int32_t) (all - 2 * negative);
    }
    if (probe) {
        probe->popcounts += 4 * TILE_ROWS;
    }
}

BS_INLINE void count_states(const bs_masks_block * block, const sparse_state * s, populations * h, bs_probe * probe) {
    for (int i = 0; i < s->list.end[PHASES - 1]; i++) {
        fetch_ahead((const char *) block + CACHE_LINE * i, 1);
        signed_population(block, s->mask[i], s->sign, h->count[i], probe);
    }
    bs_lap(probe, BS_ROUTE);
}
