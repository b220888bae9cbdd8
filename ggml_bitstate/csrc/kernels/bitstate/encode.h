// Encode: 128 activations to LNS8 codes and one gain. No operation here rounds differently on another instruction set.
//
// The gain puts the group's peak on the top state, so nothing saturates. reference/lns8.py has the same in numpy.
#pragma once

#include "../../simd/simd.h"
#include "../lns8.h"

enum {
    FLOOR_STATE = 64,  // 1/245 of the peak; anything smaller becomes zero
    ABOVE_ANY_ERROR_STATE =
        96,  // a rounding error is at most 4.4% of the peak, which is state 91, in the band under this
};

#define GAIN_OF_PEAK 0x1.4bfdaep-7f  // 2^((STATE_OF_ONE - TOP_STATE) / 8)

// TOP_STATE + round(8 log2 |v|). The exponent gives whole bands, and the mantissa is compared with each boundary
// between two phases. `rounded` gets the value of that state, with the sign of v.
BS_INLINE vint nearest_state(vfloat v, vfloat * rounded) {
    // The mantissas of 2^((p + 1/2) / 8), and of 2^(p / 8), where the last carries into the exponent.
    static const int32_t BOUNDARY[PHASES] = { 0x05aac3, 0x11c3d3, 0x1ef532, 0x2d583e,
                                              0x3d08a3, 0x4e248c, 0x60ccde, 0x75257d };
    static const int32_t VALUE[PHASES + 1] = { 0,        0x0b95c2, 0x1837f0, 0x25fed7, 0x3504f3,
                                               0x45672a, 0x5744fd, 0x6ac0c7, 0x800000 };
    const vint bits = (vint) v;
    const vint mantissa = bits & FLOAT_MANTISSA;
    const vint exponent = (shift_down(bits, FLOAT_MANTISSA_BITS) & UINT8_MAX) - FLOAT_BIAS;
    vint state = exponent * PHASES + TOP_STATE;
    vint value = bits ^ mantissa;
    BS_UNROLL
    for (int p = 0; p < PHASES; p++) {
        const vint above = mantissa > BOUNDARY[p];  // -1 where true
        state -= above;
        value += above & (VALUE[p + 1] - VALUE[p]);
    }
    *rounded = (vfloat) value;
    return state;
}

// With the sign of v, or zero if the state is under `floor`.
BS_INLINE vint signed_code(vint state, vfloat v, int floor) {
    const vint sign = shift_down((vint) v, 31 - SIGN_BIT) & CODE_SIGN;
    return (state | sign) & (state >= floor);
}

// Rounding errors in the top `bands` bands that one can reach get a second term.
BS_INLINE void encode_terms(const float * x, int bands, bs_codes * out) {
    const float peak = peak_of(x, BS_GROUP);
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
        const vint first = signed_code(nearest_state(v, &rounded), v, FLOOR_STATE);
        store(wide + j, first);
        lost -= (first == 0) & (input != 0);
        if (bands) {
            const vfloat error = v - rounded;
            const int floor = BS_MAX(FLOOR_STATE, ABOVE_ANY_ERROR_STATE - PHASES * bands);
            store(wide + BS_GROUP + j, signed_code(nearest_state(error, &rounded), error, floor));
        }
    }
    for (int j = 0; j < (bands ? 2 : 1) * BS_GROUP; j++) {
        out->code[j] = (uint8_t) wide[j];
    }
    for (int lane = 0; lane < LANES; lane++) {
        out->underflows += lost[lane];
    }
}

static void encode_lns8(const float * x, int dial, bs_codes * out) {
    (void) dial;
    encode_terms(x, 0, out);
}

static void encode_two_terms(const float * x, int bands, bs_codes * out) { encode_terms(x, bands, out); }
