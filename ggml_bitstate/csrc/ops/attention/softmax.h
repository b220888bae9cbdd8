// The exponential of a softmax, and the joining of its partials.
#pragma once

#include "../../simd/simd.h"
#include "jobs.h"

// For x <= 0, to within 2e-7. It keeps a NaN, and gives 0 under 2^-60, so that no later product is subnormal and slow.
BS_INLINE vfloat two_to(vfloat x) {
    static const float MINIMAX[] = { 0.00132647273f, 0.00967151305f, 0.0555073375f, 0.240222421f, 0.693146978f, 1 };
    const vfloat exponent = x + (ROUND_INTO_LOW_BITS + FLOAT_BIAS);
    const vfloat fraction = x - (exponent - (ROUND_INTO_LOW_BITS + FLOAT_BIAS));
    vfloat power = splat_float(MINIMAX[0]);
    BS_UNROLL
    for (int i = 1; i < (int) BS_COUNT(MINIMAX); i++) {
        power = multiply_add(power, fraction, splat_float(MINIMAX[i]));
    }
    power *= (vfloat) shift_up((vint) exponent, FLOAT_MANTISSA_BITS);
    return (vfloat) ((vint) power & ~(x < -60.0f));
}

// One row's output, from partials that each have a total. They are brought to a common largest score as they are added.
static void join_partials(const float * const * partials, int count, int size, float * y) {
    float largest = NO_SCORE, total = 0;
    for (int i = 0; i < count; i++) {
        largest = BS_MAX(largest, partials[i][PARTIAL_LARGEST]);
    }
    vfloat sum[MOST_HEAD_SIZE / LANES];
    const int vectors = BS_CEIL(size, LANES);
    memset(sum, 0, (size_t) vectors * sizeof *sum);
    for (int i = 0; i < count; i++) {
        const vfloat factor = two_to(splat_float(partials[i][PARTIAL_LARGEST] - largest));
        total += partials[i][PARTIAL_TOTAL] * factor[0];
        for (int v = 0; v < vectors; v++) {
            sum[v] = multiply_add((vfloat) load(partials[i] + PARTIAL_VALUES + v * LANES), factor, sum[v]);
        }
    }
    for (int v = 0; count && v < vectors; v++) {
        sum[v] *= 1 / total;
    }
    memcpy(y, sum, (size_t) size * sizeof *y);
}
