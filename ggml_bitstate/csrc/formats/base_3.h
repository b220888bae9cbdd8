// The coding of PTQ1_0: 128 weights in 26 bytes. A byte is a base-3 fraction of 256, so multiplying it by 3 drops its
// leading digit. The bytes form three runs, and weight `width * n + m` of a run is digit n of its byte m.
#pragma once

#include "format.h"

static inline void base_3_run(const uint8_t * bytes, int width, int digits, uint8_t * codes) {
    enum { ONE_THIRD = 85, TWO_THIRDS = 170 };
    static const uint8_t POWER[5] = { 1, 3, 9, 27, 81 };
    for (int n = 0; n < digits; n++) {
        for (int m = 0; m < width; m++) {
            const uint8_t fraction = (uint8_t) (bytes[m] * POWER[n]);
            codes[width * n + m] = (uint8_t) ((fraction > ONE_THIRD) + (fraction > TWO_THIRDS));
        }
    }
}

// One code to a byte.
static inline void base_3_digits(const uint8_t * restrict stored, uint8_t * restrict digits) {
    base_3_run(stored, 16, 5, digits);
    base_3_run(stored + 16, 8, 5, digits + 16 * 5);
    base_3_run(stored + 24, 2, 4, digits + 24 * 5);
}

static inline void pack_digits(const uint8_t * digits, uint8_t * codes) {
    uint32_t four[GROUP_CODE_BYTES];
    memcpy(four, digits, sizeof four);
    for (int i = 0; i < GROUP_CODE_BYTES; i++) {
        codes[i] = byte_of_codes(four[i]);
    }
}

static inline void base_3(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) first;
    (void) count;
    assert(first == 0 && count == BS_GROUP);
    uint8_t digits[BS_GROUP];
    base_3_digits(stored, digits);
    pack_digits(digits, codes);
}
