// The GGUF blocks of the three ternary types. `d` is an fp16 scale, and a weight is (code - 1) * d.
#pragma once

#include <stdint.h>

// Weight j is in byte j / 4, at bit 2 * (j % 4). Code 3 is +2.
typedef struct { uint16_t d; uint8_t codes[16]; } bs_q2_0;
typedef struct { uint16_t d; uint8_t codes[32]; } bs_pq2_0;

// A byte is a base-3 fraction: multiplying by 3 lifts its next digit into the byte above.
typedef struct { uint8_t five[24], four[2]; uint16_t d; } bs_ptq1_0;

static inline void bs_ptq1_0_digits(const uint8_t * bytes, int width, int digits, uint8_t * codes) {
    static const uint8_t POWER[5] = { 1, 3, 9, 27, 81 };
    for (int n = 0; n < digits; n++) {
        for (int m = 0; m < width; m++) {
            const uint8_t fraction = (uint8_t) (bytes[m] * POWER[n]);
            codes[width * n + m] = (uint8_t) ((fraction > 85) + (fraction > 170));
        }
    }
}

static inline void bs_ptq1_0_codes(const bs_ptq1_0 * __restrict block, uint8_t * __restrict codes) {
    bs_ptq1_0_digits(block->five, 16, 5, codes);
    bs_ptq1_0_digits(block->five + 16, 8, 5, codes + 80);
    bs_ptq1_0_digits(block->four, 2, 4, codes + 120);
}
