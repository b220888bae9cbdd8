// `lns`: histogram.h's populations, folded to logarithms and summed by kappa tables in balanced trees: first the bands of
// each phase, then 8 -> 4 -> 2 -> 1. Reads bs_masks_block, a row to a lane. Bound by one table gather for each fold and add.
//
// A value is 2 * lambda + sign. The group's sum leaves the log domain before it meets the row's scale, which may be zero
// or negative.
#pragma once

#define LNS_ZERO (-(1 << 29))

BS_INLINE vint lns_add(const bs_lns_tables * t, vint a, vint b) {
    const vint a_larger = a > b, large = choose(a_larger, a, b), small = choose(a_larger, b, a);
    const vint differ = (a ^ b) & 1, diff = (large >> 1) - (small >> 1);
    const vint index = 2 * choose(diff < t->reach, diff, splat(t->reach)) + differ;
    return choose((index == 1) | (large == LNS_ZERO), splat(LNS_ZERO), large + 2 * gather(t->kappa, index));
}

// Sums values[0..n) into values[0], neighbours first. Returns the depth.
BS_INLINE int lns_tree(const bs_lns_tables * t, int32_t (*values)[TILE_ROWS], int n, bs_probe * probe) {
    int depth = 0;
    for (int step = 1; step < n; step *= 2, depth++) {
        for (int i = 0; i + step < n; i += 2 * step) {
            for (int row = 0; row < TILE_ROWS; row += LANES) {
                store(values[i] + row, lns_add(t, load(values[i] + row), load(values[i + step] + row)));
            }
            if (probe) probe->lookups += TILE_ROWS;
        }
    }
    return depth;
}

BS_INLINE void lns(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    (void) integers;
    const sparse_state * s = (const sparse_state *) call->states + token;
    const bs_lns_tables * t = call->m->config.tables;
    populations * h = call->scratch;
    count_states(call, s, h, probe);

    int32_t phases[8][TILE_ROWS];
    int deepest = 0;
    for (int p = 0, begin = 0; p < 8; begin = s->end[p++]) {
        for (int i = begin; i < s->end[p]; i++) {
            for (int row = 0; row < TILE_ROWS; row += LANES) {
                const vint count = load(h->count[i] + row), negative = count < 0;
                const vint lambda = gather(t->fold, (count ^ negative) - negative) + (s->state[i] << t->bits);
                store(h->count[i] + row, choose(count == 0, splat(LNS_ZERO), 2 * lambda - negative));
            }
        }
        const int depth = lns_tree(t, h->count + begin, s->end[p] - begin, probe);
        deepest = BS_MAX(deepest, depth);
        for (int row = 0; row < TILE_ROWS; row++) phases[p][row] = begin < s->end[p] ? h->count[begin][row] : LNS_ZERO;
    }
    deepest += lns_tree(t, phases, 8, probe);
    if (probe) {
        probe->depth += (uint64_t) deepest;
        probe->lookups += (s->end[7] + 1u) * TILE_ROWS;
    }
    bs_lap(probe, BS_REDUCE);

    for (int row = 0; row < TILE_ROWS; row += LANES) {
        const vint sum = load(phases[0] + row), lambda = (sum >> 1) - (74 << t->bits), band = lambda >> (t->bits + 3);
        const vuint linear = (vuint) gather(t->linear, lambda & ((8 << t->bits) - 1)) + (vuint) shift_up(band, 23);
        const vint value = ((vint) linear | shift_up(sum, 31)) & (band > -127);
        add_scaled(call->y + token * TILE_ROWS + row, (vfloat) value, ((const bs_masks_block *) call->block)->scale + row, s->gain);
    }
    bs_lap(probe, BS_MATERIALISE);
}
