// The coding of PQ2_0 and Q2_0: weight j is in byte j / 4, at bit 2 * (j % 4).
#pragma once

#include "format.h"

BS_INLINE int two_bit_code(const uint8_t * codes, int j) {
    return codes[j / CODES_PER_BYTE] >> j % CODES_PER_BYTE * 2 & 3;
}

static inline void two_bits(const uint8_t * stored, int first, int count, uint8_t * codes) {
    memcpy(codes, stored + first / CODES_PER_BYTE, (size_t) count / CODES_PER_BYTE);
}
