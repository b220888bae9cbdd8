// The coding of TQ1_0: 256 weights in 52 bytes. It is base_3.h with runs twice as long.
#pragma once

#include "base_3.h"

static inline void tq1_0(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) count;
    uint8_t digits[2 * BS_GROUP];
    base_3_run(stored, 32, 5, digits);
    if (first) {
        base_3_run(stored + 32, 16, 5, digits + 32 * 5);
        base_3_run(stored + 48, 4, 4, digits + 48 * 5);
    }
    pack_digits(digits + first, codes);
}
