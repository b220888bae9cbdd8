// Row lookup for PQ2_0 and PTQ1_0.
#include "stock.h"

#include "../core/floats.h"
#include "blocks.h"

void bs_dequantize_pq2_0(const void * blocks, float * y, int64_t n) {
    for (const bs_pq2_0 * b = blocks; n > 0; n -= 128, b++, y += 128) {
        const float d = bs_half_to_float(b->d);
        for (int j = 0; j < 128; j++) {
            y[j] = (float) (two_bit_code(b->codes, j) - 1) * d;
        }
    }
}

void bs_dequantize_ptq1_0(const void * blocks, float * y, int64_t n) {
    for (const bs_ptq1_0 * b = blocks; n > 0; n -= 128, b++, y += 128) {
        const float d = bs_half_to_float(b->d);
        uint8_t codes[128];
        bs_ptq1_0_codes(b, codes);
        for (int j = 0; j < 128; j++) {
            y[j] = (float) (codes[j] - 1) * d;
        }
    }
}
