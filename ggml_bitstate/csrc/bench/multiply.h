// The probe of arithmetic: int8 multiply-adds as fast as this instruction set does them, with nothing else to do.
#pragma once

#include "../simd/simd.h"

// Returns how many it did.
static uint64_t multiply_add_for(uint64_t rounds) {
    enum { VECTORS = REGISTERS >= 32 ? 4 : HAS_DOT ? 3 : 2, TOKENS = 4 };  // as many sums as the registers hold
    vint codes[VECTORS] = { { 0 } }, x[TOKENS] = { { 0 } }, sum[TOKENS][VECTORS] = { { { 0 } } }, all = { 0 };
    for (uint64_t round = 0; round < rounds; round++) {
        __asm__ volatile("" : "+m"(codes), "+m"(x));  // so that no product can be kept from the last round
        BS_UNROLL
        for (int t = 0; t < TOKENS; t++) {
            BS_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                sum[t][v] = dot4(sum[t][v], codes[v], x[t]);
            }
        }
    }
    BS_UNROLL
    for (int i = 0; i < TOKENS * VECTORS; i++) {
        all += sum[i / VECTORS][i % VECTORS];
    }
    return rounds * TOKENS * VECTORS * VECTOR_BYTES + (uint64_t) sum_lanes(all);  // the sums are zero
}
