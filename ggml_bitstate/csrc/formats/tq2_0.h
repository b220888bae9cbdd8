// The coding of TQ2_0: each 128 weights have 32 bytes, and weight j of them is in byte j % 32, at bit 2 * (j / 32).
#pragma once

#include "format.h"

static inline void tq2_0(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) count;
    enum { WORDS = GROUP_CODE_BYTES / sizeof(uint32_t), LOW_CODE_OF_EACH_BYTE = 0x03030303 };
    uint32_t words[WORDS];
    memcpy(words, stored + first / CODES_PER_BYTE, sizeof words);
    BS_UNROLL
    for (int quarter = 0; quarter < CODES_PER_BYTE; quarter++) {
        for (int i = 0; i < WORDS; i++) {
            codes[WORDS * quarter + i] = byte_of_codes(words[i] >> 2 * quarter & LOW_CODE_OF_EACH_BYTE);
        }
    }
}
