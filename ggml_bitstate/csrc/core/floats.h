// Floats by their bits, so that every instruction set gives the same results.
#pragma once

#include "common.h"

#include <math.h>

enum {
    FLOAT_MANTISSA_BITS = 23,
    FLOAT_BIAS = 127,
    FLOAT_MANTISSA = 0x007fffff,
    FLOAT_MAGNITUDE = 0x7fffffff,
    FLOAT_INFINITY = 0x7f800000,
};

// Adding this to a float under 2^22 rounds it to an integer, and leaves that in the low bits of the sum.
#define ROUND_INTO_LOW_BITS 0x1.8p23f

BS_INLINE uint32_t bits_of(float f) {
    uint32_t u;
    memcpy(&u, &f, sizeof u);
    return u;
}
BS_INLINE float float_of(uint32_t u) {
    float f;
    memcpy(&f, &u, sizeof f);
    return f;
}

// Moves the exponent and the mantissa into a float's places, and multiplies to change the bias, which suits subnormals
// too.
BS_INLINE float bs_half_to_float(uint16_t h) {
    enum { SIGN = 0x8000, MAGNITUDE = 0x7fff, EXPONENT = 0x7c00, MANTISSA_BITS = 10 };
    const float rebias = 0x1p112f;  // 2^(127 - 15)
    const uint32_t magnitude =
        bits_of(float_of((uint32_t) (h & MAGNITUDE) << (FLOAT_MANTISSA_BITS - MANTISSA_BITS)) * rebias);
    const uint32_t not_finite = (h & EXPONENT) == EXPONENT ? FLOAT_INFINITY : 0;
    return float_of(magnitude | not_finite | (uint32_t) (h & SIGN) << 16);
}

// The largest magnitude; NaN if any value is not finite. Magnitudes are in the same order as their bits.
BS_INLINE float peak_of(const float * x, int64_t n) {
    int32_t peak = 0;
    for (int64_t j = 0; j < n; j++) {
        const int32_t magnitude = (int32_t) (bits_of(x[j]) & FLOAT_MAGNITUDE);
        peak = BS_MAX(peak, magnitude);
    }
    return peak < FLOAT_INFINITY ? float_of((uint32_t) peak) : NAN;
}
