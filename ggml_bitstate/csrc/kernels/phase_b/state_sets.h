// The brief's activation state sets: lane masks, built once per activation group by byte-lane extraction.
#pragma once

#include "../../simd/simd.h"
#include "../lns8.h"

// The last index is the Tile64 half. A zero code is in no phase and no band.
typedef struct {
    uint64_t sign[2], phase[PHASES][2], band[CODE_BANDS][2];
    float gain;
} selectors;

// The lanes among `lanes` in which the `count` bit planes spell `value`.
BS_INLINE uint64_t lanes_that_spell(uint64_t lanes, const uint64_t * planes, int count, int value) {
    BS_UNROLL
    for (int b = 0; b < count; b++) {
        lanes &= value >> b & 1 ? planes[b] : ~planes[b];
    }
    return lanes;
}

static void build_selectors(const bs_codes * codes, selectors * s) {
    s->gain = codes->gain;
    for (int half = 0; half < 2; half++) {
        const uint8_t * code = codes->code + HALF_GROUP * half;
        uint64_t planes[SIGN_BIT], nonzero = 0;
        for (int b = 0; b < SIGN_BIT; b++) {
            planes[b] = bit_mask(code, b);
            nonzero |= planes[b];
        }
        s->sign[half] = bit_mask(code, SIGN_BIT);
        BS_UNROLL
        for (int p = 0; p < PHASES; p++) {
            s->phase[p][half] = lanes_that_spell(nonzero, planes, PHASE_BITS, p);
        }
        BS_UNROLL
        for (int band = 0; band < CODE_BANDS; band++) {
            s->band[band][half] = lanes_that_spell(nonzero, planes + PHASE_BITS, BAND_BITS, band);
        }
    }
}
