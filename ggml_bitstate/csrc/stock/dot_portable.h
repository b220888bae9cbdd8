// dot.c's primitives in plain C.
#pragma once

#include "../core/floats.h"
#include "blocks.h"

typedef struct {
    float lane[8];
} lanes;
typedef struct {
    uint8_t code[32];
} codes32;

BS_INLINE lanes no_lanes(void) { return (lanes) { { 0 } }; }
BS_INLINE float half(uint16_t h) { return bs_half_to_float(h); }
BS_INLINE void ptq1_0_codes(const bs_ptq1_0 * block, codes32 codes[4]) { bs_ptq1_0_codes(block, (uint8_t *) codes); }

BS_INLINE lanes add_block(lanes sum, float scale, const uint8_t * codes, const int8_t * x) {
    int32_t dot[8] = { 0 };
    for (int j = 0; j < 128; j++) {
        dot[j % 32 / 4] += (codes[j % 32] >> j / 32 * 2 & 3) * x[j];
    }
    for (int i = 0; i < 8; i++) {
        sum.lane[i] = fmaf(scale, (float) dot[i], sum.lane[i]);
    }
    return sum;
}

BS_INLINE lanes add_product(lanes sum, float scale, codes32 codes, const int8_t * x) {
    int32_t dot[8] = { 0 };
    for (int j = 0; j < 32; j++) {
        dot[j / 4] += (codes.code[j] - 1) * x[j];
    }
    for (int i = 0; i < 8; i++) {
        sum.lane[i] = fmaf(scale, (float) dot[i], sum.lane[i]);
    }
    return sum;
}
