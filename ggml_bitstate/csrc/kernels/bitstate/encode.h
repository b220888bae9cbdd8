// Encode: 128 activations to LNS8 codes and one gain. No operation here rounds differently on another instruction set.
//
// The gain puts the peak of the group, or in a wide form of the token, on the top state, so nothing saturates.
// reference/lns8.py has the same in numpy.
#pragma once

#include "../../core/kernel.h"
#include "../../simd/simd.h"
#include "grid.h"

enum {
    DIAL_STATE = 96
};  // the dial counts bands down from here; with eight phases no rounding error is above state 91

#define GAIN_OF_PEAK 0x1.4bfdaep-7f  // 2^((STATE_OF_ONE - TOP_STATE) / 8)

// TOP_STATE + 8 log2 |v|, rounded to the grid. The exponent gives whole bands, and the mantissa is compared with each
// boundary between two phases. `rounded` gets the value of that state, with the sign of v.
BS_INLINE vint nearest_state(grid g, vfloat v, vfloat * rounded) {
    // The mantissas just under 2^(i / 16), and those nearest 2^(p / 8), where the last carries into the exponent.
    static const int32_t BOUNDARY[2 * PHASES] = { 0,        0x05aac3, 0x0b95c1, 0x11c3d3, 0x1837f0, 0x1ef532,
                                                  0x25fed6, 0x2d583e, 0x3504f3, 0x3d08a3, 0x45672a, 0x4e248c,
                                                  0x5744fc, 0x60ccde, 0x6ac0c6, 0x75257d };
    static const int32_t VALUE[PHASES + 1] = { 0,        0x0b95c2, 0x1837f0, 0x25fed7, 0x3504f3,
                                               0x45672a, 0x5744fd, 0x6ac0c7, 0x800000 };
    const vint bits = (vint) v;
    const vint mantissa = bits & FLOAT_MANTISSA;
    const vint exponent = (shift_down(bits, FLOAT_MANTISSA_BITS) & UINT8_MAX) - FLOAT_BIAS;
    const int step = 1 << g.dropped_bits;
    vint cell = exponent * g.phases;
    vint value = bits ^ mantissa;
    BS_UNROLL
    for (int p = 0; p < PHASES; p += step) {
        const vint above = mantissa > BOUNDARY[2 * p + step];  // -1 where true
        cell -= above;
        value += above & (VALUE[p + step] - VALUE[p]);
    }
    *rounded = (vfloat) value;
    return cell * step + TOP_STATE;
}

// With the sign of v, or zero if the state is under `floor`.
BS_INLINE vint signed_code(vint state, vfloat v, int floor) {
    const vint sign = shift_down((vint) v, 31 - SIGN_BIT) & CODE_SIGN;
    return (state | sign) & (state >= floor);
}

// Rounding errors from `reach` states under DIAL_STATE upwards get a second term. With a reach of 0, none does.
BS_INLINE void encode_terms(grid g, const float * x, int reach, const bs_range * token, bs_codes * out) {
    const float peak = token ? token->peak : peak_of(x, BS_GROUP);
    const int drop = token ? token->floor_drop : 0;
    const int first_floor = BS_MAX(1, FLOOR_STATE - drop);
    const int second_floor = BS_MAX(first_floor, DIAL_STATE - reach - drop);
    out->gain = peak * GAIN_OF_PEAK;
    out->underflows = 0;
    memset(out->code, 0, sizeof out->code);
    if (!(peak > 0)) {
        return;
    }
    int32_t wide[2 * BS_GROUP];
    vint lost = { 0 };
    for (int j = 0; j < BS_GROUP; j += LANES) {
        const vfloat input = (vfloat) load(x + j);
        const vfloat v = input / peak;
        vfloat rounded;
        const vint first = signed_code(nearest_state(g, v, &rounded), v, first_floor);
        store(wide + j, first);
        lost -= (first == 0) & (input != 0);
        if (reach) {
            const vfloat error = v - rounded;
            store(wide + BS_GROUP + j, signed_code(nearest_state(g, error, &rounded), error, second_floor));
        }
    }
    for (int j = 0; j < (reach ? 2 : 1) * BS_GROUP; j++) {
        out->code[j] = (uint8_t) wide[j];
    }
    for (int lane = 0; lane < LANES; lane++) {
        out->underflows += lost[lane];
    }
}

BS_INLINE void encode_on_grid(const float * x, int dropped_bits, int reach, const bs_range * token, bs_codes * out) {
    if (dropped_bits == 0) {
        encode_terms(grid_of(0), x, reach, token, out);
    } else if (dropped_bits == 1) {
        encode_terms(grid_of(1), x, reach, token, out);
    } else {
        encode_terms(grid_of(2), x, reach, token, out);
    }
}

static void encode_lns8(const float * x, const bs_config * config, const bs_range * token, bs_codes * out) {
    encode_on_grid(x, config->dropped_bits, 0, token, out);
}

static void encode_two_terms(const float * x, const bs_config * config, const bs_range * token, bs_codes * out) {
    encode_on_grid(x, config->dropped_bits, PHASES * config->dial + PHASES / 2 * config->half_step, token, out);
}
