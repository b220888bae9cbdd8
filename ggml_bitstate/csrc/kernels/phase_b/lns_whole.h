// `lns-whole`: the whole pure path of the brief's section 5.2. A group's sum stays a logarithm, gains those of the gain
// and the scale, and joins the row's sum by the same kappa tables. Only the last is rounded, to a whole state.
//
// Contract: as for `lns`, with one group after another. Between groups y holds each sum XOR LNS_ZERO, so that it starts
// at zero. The last state is not held to 1..127, since the next product's gain takes up the range.
#pragma once

#include "lns.h"

enum { LNS_NAN = 1 << 29 };  // far above any value, and positive, so that no addition brings it back

BS_INLINE vint lns_of_scales(const lns_tables * t, vint bits) {
    const vint exponent = shift_down(bits & FLOAT_MAGNITUDE, FLOAT_MANTISSA_BITS) - FLOAT_BIAS;
    const vint fraction = shift_down(bits & FLOAT_MANTISSA, FLOAT_MANTISSA_BITS - HALF_MANTISSA_BITS);
    return 2 * (exponent * (PHASES << t->bits) + gather(t->of_fraction, fraction));
}

static float rounded_to_a_state(const lns_tables * t, int32_t value) {
    if (value < LNS_ZERO / 2 || value > LNS_NAN / 2) {
        return value < 0 ? 0 : NAN;
    }
    const int32_t state = (((value >> 1) + (1 << t->bits >> 1)) >> t->bits) - STATE_OF_ONE;
    const float magnitude = ldexpf(t->linear[(state & (PHASES - 1)) << t->bits], state >> PHASE_BITS);
    return value & 1 ? -magnitude : magnitude;
}

BS_INLINE void lns_whole(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    (void) integers;
    const sparse_state * s = (const sparse_state *) call->states + token;
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    const lns_tables * t = call->m->config.tables;
    int32_t phases[PHASES][TILE_ROWS];
    lns_group(call, s, phases, probe);

    const int band = PHASES << t->bits;
    const int32_t gain = s->gain > 0 ? 2 * ((int32_t) lrint(band * log2(s->gain)) - band * call->shift) : 0;
    float * y = sums_of(call, token);
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        const vint sum = load(phases[0] + row), scale = (vint) load_halves(block->scale + row);
        const vint size = scale & FLOAT_MAGNITUDE;
        vint term = (sum + gain + lns_of_scales(t, scale)) ^ shift_down(scale, 31);
        term = choose((sum == LNS_ZERO) | (size == 0), splat(LNS_ZERO), term);
        term = choose((size >= FLOAT_INFINITY) | splat(isnan(s->gain) ? -1 : 0), splat(LNS_NAN), term);
        store(y + row, lns_add(t, load(y + row) ^ LNS_ZERO, term) ^ LNS_ZERO);
    }
    const bool is_last = (call->index + 1) % call->m->groups == 0;
    for (int row = 0; is_last && row < TILE_ROWS; row++) {
        y[row] = rounded_to_a_state(t, (int32_t) bits_of(y[row]) ^ LNS_ZERO);
    }
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(lns_whole)

static const bs_functions lns_whole_kernel = {
    .state_bytes = sizeof(sparse_state),
    .scratch_bytes = sizeof(populations),
    .takes_whole_rows = true,
    .build = build_sparse,
    .run = run_lns_whole,
    .inspect = inspect_lns_whole,
    .tables = shared_lns_tables,
};
