// The coding of Q1_0: weight j is bit j % 8 of byte j / 8, which is set for +1 and clear for -1.
#pragma once

#include "format.h"

static inline void signs(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) first;
    (void) count;
    const bytes16 bits = load_bytes(stored), low = bits & LOW_NIBBLE, high = bits_at(bits, 4, LOW_NIBBLE);
    const bytes16 nibbles[2] = { ZIP_LOW8(low, high), ZIP_HIGH8(low, high) };
    for (size_t half = 0; half < 2; half++) {
        const words8 pairs = ((words8) nibbles[half] | (words8) nibbles[half] << 2) & 0x3333;
        store_bytes(codes + half * sizeof bits,
                    (bytes16) ((pairs << 1 | pairs << 2) & 0xaaaa));  // each code's high bit
    }
}
