// The brief's activation state sets: lane masks, built once per activation group by byte-lane extraction.
#pragma once

typedef struct {
    uint64_t sign[2], phase[8][2], band[16][2];   // the last index is the Tile64 half; zero codes are in no phase
    float gain;
} selectors;

static void build_selectors(const bs_codes * codes, selectors * s) {
    s->gain = codes->gain;
    for (int half = 0; half < 2; half++) {
        uint64_t bit[7], nonzero = 0;
        for (int b = 0; b < 7; b++) nonzero |= bit[b] = bit_mask(codes->code + 64 * half, b);
        s->sign[half] = bit_mask(codes->code + 64 * half, 7);
        BS_UNROLL for (int p = 0; p < 8; p++) {
            uint64_t mask = nonzero;
            BS_UNROLL for (int b = 0; b < 3; b++) mask &= p >> b & 1 ? bit[b] : ~bit[b];
            s->phase[p][half] = mask;
        }
        BS_UNROLL for (int band = 0; band < 16; band++) {
            uint64_t mask = nonzero;
            BS_UNROLL for (int b = 0; b < 4; b++) mask &= band >> b & 1 ? bit[3 + b] : ~bit[3 + b];
            s->band[band][half] = mask;
        }
    }
}
