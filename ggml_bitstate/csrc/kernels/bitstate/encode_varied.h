// The encoder for any bs_encoding: a fixed gain or the peak's, any floor, and 1 to 8 phases. With a gain of 1 and a
// floor of 1 it is the brief's section 3. reference/lns8.py has the same in numpy.
#pragma once

#include "encode.h"

// The codes of `v`, on a grid that has 1.0 at `state_of_one`. They saturate at the grid's highest state.
BS_INLINE vint codes_on_grid(grid g, vfloat v, int state_of_one, int floor) {
    const int highest = TOP_STATE - (TOP_STATE - state_of_one) % (1 << g.dropped_bits);
    vfloat rounded;
    const vint state = nearest_state(g, v, &rounded) + (state_of_one - TOP_STATE);
    return signed_code(choose(state > highest, splat(highest), state), v, floor);
}

BS_INLINE void encode_varied_on(grid g, const float * x, const bs_encoding * e, bs_codes * out) {
    const float peak = peak_of(x, BS_GROUP);
    const float divisor = e->gain ? e->gain : peak;
    out->gain = e->gain && !isnan(peak) ? e->gain : peak * GAIN_OF_PEAK;
    out->underflows = 0;
    memset(out->code, 0, sizeof out->code);
    if (!(peak > 0)) {
        return;
    }
    int32_t wide[BS_GROUP];
    for (int j = 0; j < BS_GROUP; j += LANES) {
        store(wide + j, codes_on_grid(g, (vfloat) load(x + j) / divisor, e->gain ? STATE_OF_ONE : TOP_STATE, e->floor));
    }
    for (int j = 0; j < BS_GROUP; j++) {
        out->code[j] = (uint8_t) wide[j];
        out->underflows += (wide[j] == 0) & (x[j] != 0);
    }
}

static void encode_varied(const float * x, const bs_config * config, const bs_range * token, bs_codes * out) {
    (void) token;  // a varied encoding has no wide form
    const bs_encoding * e = &config->encoding;
    if (e->dropped_bits == 0) {
        encode_varied_on(grid_of(0), x, e, out);
    } else if (e->dropped_bits == 1) {
        encode_varied_on(grid_of(1), x, e, out);
    } else if (e->dropped_bits == 2) {
        encode_varied_on(grid_of(2), x, e, out);
    } else {
        encode_varied_on(grid_of(3), x, e, out);
    }
}
