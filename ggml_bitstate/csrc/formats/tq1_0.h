// The coding of TQ1_0: 256 weights in 52 bytes. It is base_3.h with runs twice as long.
#pragma once

#include "base_3.h"

static inline void tq1_0(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) count;
    bytes16 fractions[2 * GROUP_VECTORS];
    run_of(load_bytes(stored), 5, 2, fractions);
    run_of(load_bytes(stored + 16), 5, 2, fractions + 1);
    run_of(load_bytes(stored + 32), 5, 1, fractions + 10);
    uint32_t four;
    memcpy(&four, stored + 48, sizeof four);
    const bytes16 last = (bytes16) (lanes4) { four, four, four, four };
    fractions[15] = last * (bytes16) { 1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27 };
    pack_leading_digits(fractions + first / sizeof *fractions, codes);
}
