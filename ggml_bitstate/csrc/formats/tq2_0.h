// The coding of TQ2_0: each 128 weights have 32 bytes, and weight j of them is in byte j % 32, at bit 2 * (j / 32).
#pragma once

#include "format.h"

// Transposing a word's codes leaves a byte for each quarter of the group. Three zips then put each quarter together.
static inline void tq2_0(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) count;
    stored += first / CODES_PER_BYTE;
    bytes16 half[2] = { transpose_codes(load_bytes(stored)), transpose_codes(load_bytes(stored + sizeof *half)) };
    BS_UNROLL
    for (int pass = 0; pass < 3; pass++) {
        const bytes16 low = ZIP_LOW8(half[0], half[1]);
        half[1] = ZIP_HIGH8(half[0], half[1]);
        half[0] = low;
    }
    memcpy(codes, half, sizeof half);
}
