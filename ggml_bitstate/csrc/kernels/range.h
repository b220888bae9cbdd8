// One pass over a token, for the wide forms' encoders. reference/lns8.py has the same in numpy.
#pragma once

#include "../core/floats.h"
#include "../core/kernel.h"
#include "lns8.h"

// The top bits of a float are nearly its logarithm, in states. Their mean over the values that are not zero gives the
// token's typical state, whatever its outliers.
static bs_range range_of(const float * x, int64_t cols) {
    enum { USUAL_STATES_UNDER_PEAK = 22 };  // for a few thousand Gaussian values
    enum { TO_STATES = FLOAT_MANTISSA_BITS - PHASE_BITS };
    assert(cols <= BS_MOST_WIDE_COLS);
    int32_t peak = 0, states = 0, count = 0;
    for (int64_t j = 0; j < cols; j++) {
        const int32_t magnitude = (int32_t) (bits_of(x[j]) & FLOAT_MAGNITUDE);
        peak = BS_MAX(peak, magnitude);
        states += magnitude >> TO_STATES;
        count += magnitude != 0;
    }
    const int under_peak = (peak >> TO_STATES) - states / BS_MAX(count, 1);
    return (bs_range) {
        .peak = peak < FLOAT_INFINITY ? float_of((uint32_t) peak) : NAN,
        .floor_drop = BS_MAX(0, under_peak - USUAL_STATES_UNDER_PEAK),
    };
}
