// `lns`: the populations, folded to logarithms and summed by kappa tables in balanced trees: first the bands of each
// phase, then 8 -> 4 -> 2 -> 1. A row has a lane. It is bound by one table gather for each fold and add.
//
// Contract: it reads BS_MASKS, so weights are -1, 0 or +1 with one scale a group. Its sum is that of
// reference/fractional.py. The sum leaves the log domain before it meets the row's scale; lns_whole.h goes on.
#pragma once

#include "lns_tables.h"
#include "populations.h"

// A value is 2 * lambda, plus 1 if it is negative. Zero is far below any other.
enum { LNS_ZERO = -(1 << 29) };

BS_INLINE vint lns_add(const lns_tables * t, vint a, vint b) {
    const vint a_larger = a > b;
    const vint large = choose(a_larger, a, b), small = choose(a_larger, b, a);
    const vint signs_differ = (a ^ b) & 1;
    const vint diff = (large >> 1) - (small >> 1);
    const vint index = 2 * choose(diff < t->reach, diff, splat(t->reach)) + signs_differ;
    const vint cancels = index == 1;  // equal, and opposite
    return choose(cancels | (large == LNS_ZERO), splat(LNS_ZERO), large + 2 * gather(t->kappa, index));
}

// Count-to-log folding, in place: lambda = state + 8 log2 |population|.
BS_INLINE void lns_fold(const lns_tables * t, int state, int32_t * counts) {
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        const vint count = load(counts + row);
        const vint negative = count < 0;  // -1 where true
        const vint magnitude = (count ^ negative) - negative;
        const vint lambda = gather(t->fold, magnitude) + (state << t->bits);
        store(counts + row, choose(count == 0, splat(LNS_ZERO), 2 * lambda - negative));
    }
}

// Sums values[0..n) into values[0], neighbours first. Returns the depth.
BS_INLINE int lns_tree(const lns_tables * t, int32_t (*values)[TILE_ROWS], int n, bs_probe * probe) {
    int depth = 0;
    for (int step = 1; step < n; step *= 2, depth++) {
        for (int i = 0; i + step < n; i += 2 * step) {
            for (int row = 0; row < TILE_ROWS; row += LANES) {
                store(values[i] + row, lns_add(t, load(values[i] + row), load(values[i + step] + row)));
            }
            if (probe) {
                probe->lookups += TILE_ROWS;
            }
        }
    }
    return depth;
}

// The table gives the value within a band, and whole bands are added to its exponent.
BS_INLINE vfloat lns_to_float(const lns_tables * t, vint value) {
    const vint lambda = (value >> 1) - (STATE_OF_ONE << t->bits);
    const vint band = lambda >> (t->bits + PHASE_BITS);
    const vint within_band = lambda & ((PHASES << t->bits) - 1);
    const vuint magnitude = (vuint) gather(t->linear, within_band) + (vuint) shift_up(band, FLOAT_MANTISSA_BITS);
    const vint sign = shift_up(value, 31);
    return (vfloat) (((vint) magnitude | sign) & (band > -FLOAT_BIAS));
}

// Leaves each row's sum in phases[0].
BS_INLINE void lns_group(const bs_call * call, const sparse_state * s, int32_t (*phases)[TILE_ROWS], bs_probe * probe) {
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    const lns_tables * t = call->m->config.tables;
    assert(t && t->bits == call->m->config.dial);
    populations * h = call->scratch;
    count_states(block, s, h, probe);

    int deepest = 0, begin = 0;
    for (int p = 0; p < PHASES; p++) {
        const int end = s->list.end[p];
        for (int i = begin; i < end; i++) {
            lns_fold(t, s->list.state[i], h->count[i]);
        }
        const int depth = lns_tree(t, h->count + begin, end - begin, probe);
        deepest = BS_MAX(deepest, depth);
        for (int row = 0; row < TILE_ROWS; row++) {
            phases[p][row] = begin < end ? h->count[begin][row] : LNS_ZERO;
        }
        begin = end;
    }
    deepest += lns_tree(t, phases, PHASES, probe);
    if (probe) {
        probe->depth += (uint64_t) deepest;
        probe->lookups += (s->list.end[PHASES - 1] + 1u) * TILE_ROWS;  // the folds, and the way back to a float
    }
    bs_lap(probe, BS_REDUCE);
}

BS_INLINE void lns(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    (void) integers;
    const sparse_state * s = (const sparse_state *) call->states + token;
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    const lns_tables * t = call->m->config.tables;
    int32_t phases[PHASES][TILE_ROWS];
    lns_group(call, s, phases, probe);
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        add_scaled(sums_of(call, token) + row, lns_to_float(t, load(phases[0] + row)), block->scale + row, s->gain);
    }
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(lns)

static const bs_functions lns_kernel = {
    .state_bytes = sizeof(sparse_state),
    .scratch_bytes = sizeof(populations),
    .build = build_sparse,
    .run = run_lns,
    .inspect = inspect_lns,
    .tables = shared_lns_tables,
};
