// The tables of the brief's section 5.2. A logarithm is in fixed point: a state times 2^bits.
#pragma once

#include "../lns8.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { HALF_MANTISSA_BITS = 10, HALF_FRACTIONS = 1 << HALF_MANTISSA_BITS };

typedef struct {
    int bits;
    int reach;                            // kappa rounds to zero from this difference on
    int32_t fold[BS_GROUP + 1];           // 8 log2(n)
    int32_t of_fraction[HALF_FRACTIONS];  // 8 log2(1 + f) for each fraction that an fp16 has
    const int32_t * kappa;                // [2 * difference + whether the signs differ]
    const float * linear;                 // 2^(lambda / 8) over one band
} lns_tables;

static lns_tables * make_lns_tables(int bits) {
    enum { SPARE_BANDS = 5 };  // kappa is about 11.5 states * 2^-bands, so this many past `bits` put it under a half
    const int band = PHASES << bits, reach = band * (bits + SPARE_BANDS);
    lns_tables * t = malloc(sizeof *t + 2 * (size_t) (reach + 1) * sizeof(int32_t) + (size_t) band * sizeof(float));
    if (!t) {
        return NULL;
    }
    int32_t * kappa = (int32_t *) (t + 1);
    float * linear = (float *) (kappa + 2 * (reach + 1));
    *t = (lns_tables) { .bits = bits, .reach = reach, .kappa = kappa, .linear = linear };
    for (int n = 1; n <= BS_GROUP; n++) {
        t->fold[n] = (int32_t) lrint(band * log2(n));
    }
    for (int f = 0; f < HALF_FRACTIONS; f++) {
        t->of_fraction[f] = (int32_t) lrint(band * log2(1 + (double) f / HALF_FRACTIONS));
    }
    for (int diff = 0; diff <= reach; diff++) {
        const double ratio = exp2(-(double) diff / band);
        kappa[2 * diff] = (int32_t) lrint(band * log2(1 + ratio));
        kappa[2 * diff + 1] = diff ? (int32_t) lrint(band * log2(1 - ratio)) : 0;
    }
    for (int i = 0; i < band; i++) {
        linear[i] = (float) exp2((double) i / band);
    }
    return t;
}

// Made once for each precision, by whichever thread is first.
static const void * shared_lns_tables(int bits) {
    static _Atomic(lns_tables *) made[16];
    assert(bits >= 0 && (size_t) bits < BS_COUNT(made));
    if (!made[bits]) {
        lns_tables * none = NULL;
        lns_tables * fresh = make_lns_tables(bits);
        if (!atomic_compare_exchange_strong(&made[bits], &none, fresh)) {
            free(fresh);
        }
    }
    return made[bits];
}
