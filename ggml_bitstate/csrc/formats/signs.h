// The coding of Q1_0: weight j is bit j % 8 of byte j / 8, which is set for +1 and clear for -1.
#pragma once

#include "format.h"

static inline void signs(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) first;
    for (int i = 0; i < count / 8; i++) {
        uint16_t spread = (uint16_t) ((stored[i] | stored[i] << 4) & 0x0f0f);
        spread = (uint16_t) ((spread | spread << 2) & 0x3333);
        spread = (uint16_t) ((spread << 1 | spread << 2) & 0xaaaa);  // bit j is now the high bit of code j
        memcpy(codes + 2 * i, &spread, sizeof spread);
    }
}
