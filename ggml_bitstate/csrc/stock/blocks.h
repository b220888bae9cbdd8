// The two blocks that patch 0001 adds to ggml. `d` is an fp16 scale.
#pragma once

#include "../formats/base_3.h"
#include "../formats/two_bits.h"

typedef struct {
    uint16_t d;
    uint8_t codes[32];
} bs_pq2_0;

// Bytes of five digits, then of four.
typedef struct {
    uint8_t five[24], four[2];
    uint16_t d;
} bs_ptq1_0;

static inline void bs_ptq1_0_codes(const bs_ptq1_0 * block, uint8_t * codes) {
    base_3_digits((const uint8_t *) block, codes);
}
