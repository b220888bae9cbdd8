// `tile64`: two Tile64 blocks, with a row to a lane. L3 makes the phase selector masks, E4 the payload, and S1 XOR
// W_negative the sign. It is bound by two bit tests and two masked adds for each LANES weights.
//
// Contract: it reads BS_MASKS, so weights are -1, 0 or +1 with one scale a group. Its integers are exact for any 128
// codes.
#pragma once

#include "../../layouts/masks.h"
#include "../rows.h"
#include "state_sets.h"

typedef struct {
    selectors masks;
    int32_t payload[BS_GROUP];  // unsigned
} tile64_state;

static void build_tile64(const bs_codes * codes, void * state) {
    tile64_state * s = state;
    build_selectors(codes, &s->masks);
    for (int j = 0; j < BS_GROUP; j++) {
        s->payload[j] = 1 << band_of(codes->code[j]);
    }
}

BS_INLINE void tile64(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    enum { WORD_BITS = 32, WORDS = BS_GROUP / WORD_BITS };
    const tile64_state * s = (const tile64_state *) call->states + token;
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    uint32_t plus[WORDS][TILE_ROWS], minus[WORDS][TILE_ROWS];  // the products by sign, a word of columns to a lane
    for (int half = 0; half < 2; half++) {
        for (int row = 0; row < TILE_ROWS; row++) {
            const uint64_t negative = block->negative[half][row] ^ s->masks.sign[half];
            const uint64_t nonzero = block->nonzero[half][row];
            BS_UNROLL
            for (int word = 0; word < 2; word++) {
                plus[2 * half + word][row] = (uint32_t) ((nonzero & ~negative) >> WORD_BITS * word);
                minus[2 * half + word][row] = (uint32_t) ((nonzero & negative) >> WORD_BITS * word);
            }
        }
    }
    bs_lap(probe, BS_ROUTE);

    int32_t a[PHASES][TILE_ROWS];
    int longest = 0;
    for (int p = 0; p < PHASES; p++) {
        const uint64_t * selector = s->masks.phase[p];
        vint sum[ROW_VECTORS] = { { 0 } };
        fetch_part_ahead(block, sizeof *block, p, PHASES);
        for (int half = 0; half < 2; half++) {
            for (uint64_t left = selector[half]; left; left = without_lowest_bit(left)) {
                const int column = HALF_GROUP * half + __builtin_ctzll(left);
                const vint bit = splat((int32_t) (1u << column % WORD_BITS));
                const vint payload = splat(s->payload[column]);
                BS_UNROLL
                for (int v = 0; v < ROW_VECTORS; v++) {
                    sum[v] += payload & ((load(plus[column / WORD_BITS] + v * LANES) & bit) == bit);
                    sum[v] -= payload & ((load(minus[column / WORD_BITS] + v * LANES) & bit) == bit);
                }
            }
        }
        BS_UNROLL
        for (int v = 0; v < ROW_VECTORS; v++) {
            store(a[p] + v * LANES, sum[v]);
        }
        if (probe) {
            longest = BS_MAX(longest, __builtin_popcountll(selector[0]) + __builtin_popcountll(selector[1]));
        }
    }
    if (probe) {
        probe->depth += (uint64_t) longest;
    }
    bs_lap(probe, BS_REDUCE);
    materialise_phases(a, block->scale, s->masks.gain, sums_of(call, token), integers);
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(tile64)

static const bs_functions tile64_kernel = {
    .state_bytes = sizeof(tile64_state),
    .build = build_tile64,
    .run = run_tile64,
    .inspect = inspect_tile64,
};
