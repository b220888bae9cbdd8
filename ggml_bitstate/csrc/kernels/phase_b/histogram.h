// `histogram`: the signed population of every state by popcount, then shifts and adds into A[0..7].
// Reads bs_masks_block. Bound by four popcounts for each row and state: POPCNT, or VPOPCNTQ over eight rows.
//
// `histogram` walks sparse (state, mask) pairs; `histogram-local` forms phase mask AND band mask as it goes.
#pragma once

typedef struct {
    uint64_t mask[BS_GROUP][2], sign[2];
    uint8_t state[BS_GROUP], end[8];   // the states that occur, by phase and then band
    float gain;
} sparse_state;

typedef struct { int32_t count[BS_GROUP][TILE_ROWS]; } populations;

static void build_sparse(const bs_codes * codes, void * state) {
    sparse_state * s = state;
    selectors masks;
    build_selectors(codes, &masks);
    memcpy(s->sign, masks.sign, sizeof s->sign);
    s->gain = codes->gain;
    int n = 0;
    for (int p = 0; p < 8; p++) {
        for (int band = 0; band < 16; band++) {
            for (int half = 0; half < 2; half++) s->mask[n][half] = masks.phase[p][half] & masks.band[band][half];
            s->state[n] = (uint8_t) (8 * band + p);
            n += (s->mask[n][0] | s->mask[n][1]) != 0;
        }
        s->end[p] = (uint8_t) n;
    }
}

static void build_local(const bs_codes * codes, void * state) { build_selectors(codes, state); }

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
    if (probe) probe->popcounts += 4 * TILE_ROWS;
}

BS_INLINE void count_states(const bs_call * call, const sparse_state * s, populations * h, bs_probe * probe) {
    for (int i = 0; i < s->end[7]; i++) {
        fetch_ahead(call->block + 64 * i, 1);
        signed_population((const bs_masks_block *) call->block, s->mask[i], s->sign, h->count[i], probe);
    }
    bs_lap(probe, BS_ROUTE);
}

// A[p] = sum over bands of H[p][band] << band, and on to the output.
BS_INLINE void dyadic_tail(const bs_call * call, int token, const uint8_t * state, const uint8_t end[8], float gain,
                           int32_t * integers, bs_probe * probe) {
    const populations * h = call->scratch;
    int32_t a[8][TILE_ROWS];
    int longest = 0;
    for (int p = 0, begin = 0; p < 8; begin = end[p++]) {
        vint sum[ROW_VECTORS] = { { 0 } };
        for (int i = begin; i < end[p]; i++) {
            BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) sum[v] += shift_up(load(h->count[i] + v * LANES), state[i] >> 3);
        }
        BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) store(a[p] + v * LANES, sum[v]);
        longest = BS_MAX(longest, end[p] - begin);
    }
    if (probe) probe->depth += (uint64_t) longest;
    bs_lap(probe, BS_REDUCE);
    materialise_phases(a, ((const bs_masks_block *) call->block)->scale, gain, call->y + token * TILE_ROWS, integers);
    bs_lap(probe, BS_MATERIALISE);
}

BS_INLINE void histogram(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const sparse_state * s = (const sparse_state *) call->states + token;
    count_states(call, s, call->scratch, probe);
    dyadic_tail(call, token, s->state, s->end, s->gain, integers, probe);
}

BS_INLINE void histogram_local(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const selectors * s = (const selectors *) call->states + token;
    populations * h = call->scratch;
    uint8_t state[BS_GROUP], end[8];
    int n = 0;
    for (int p = 0; p < 8; end[p++] = (uint8_t) n) {
        fetch_ahead(call->block + 272 * p, 5);
        for (int band = 0; band < 16; band++) {
            const uint64_t lanes[2] = { s->phase[p][0] & s->band[band][0], s->phase[p][1] & s->band[band][1] };
            if (!(lanes[0] | lanes[1])) continue;
            signed_population((const bs_masks_block *) call->block, lanes, s->sign, h->count[n], probe);
            state[n++] = (uint8_t) (8 * band + p);
        }
    }
    bs_lap(probe, BS_ROUTE);
    dyadic_tail(call, token, state, end, s->gain, integers, probe);
}
