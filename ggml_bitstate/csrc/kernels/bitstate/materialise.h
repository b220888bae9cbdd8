// Materialise: the brief's sum of A[p] * F[p] for each row, by 16-bit multiply-add, times the row's scale.
#pragma once

#include "planes.h"

enum {
    QUARTERS = 4,                           // a vector of bytes widens into this many of 32-bit lanes
    QUARTER_STEP = PLANE_BYTES / QUARTERS,  // rows between them
};

// For the rows of one bit of the planes: A[phase] in the low half of each lane, and A[phase + 1] in the high half.
BS_INLINE void widen_pair(const sliced_scratch * s, int part, int phase, int bit, vint both[QUARTERS]) {
    const int nibble = bit & HIGH_BITS;
    const vint p = s->low[part][phase][bit];
    const vint q = s->low[part][phase + 1][bit];
    const vint p_high = shift_down(s->high[part][phase][bit % HIGH_BITS], nibble) & splat_bytes(LOW_NIBBLE);
    const vint q_high = shift_down(s->high[part][phase + 1][bit % HIGH_BITS], nibble) & splat_bytes(LOW_NIBBLE);
    const vint p0 = zip_low8(p, p_high), p1 = zip_high8(p, p_high);
    const vint q0 = zip_low8(q, q_high), q1 = zip_high8(q, q_high);
    both[0] = zip_low16(p0, q0);
    both[1] = zip_high16(p0, q0);
    both[2] = zip_low16(p1, q1);
    both[3] = zip_high16(p1, q1);
}

// Adds a pair of phases from the window that starts at `band` to integers[phase][row], for the tests.
BS_INLINE void show_pair(int32_t * integers, vint both, int band) {
    for (int half = 0; half < 2; half++) {
        int32_t * to = integers + half * SLICED_ROWS;
        const vint a = (shift_down(both, 16 * half) & UINT16_MAX) - SUM_OFFSET;
        store(to, (vint) ((vuint) load(to) + (vuint) shift_up(a, band)));
    }
}

BS_INLINE void materialise(const sliced_scratch * s, const uint16_t * scale, float unit, float * y, int32_t * integers,
                           int band, const char ** next) {
    int32_t offset = 0;
    for (int p = 0; p < PHASES; p++) {
        offset -= SUM_OFFSET * F_FIXED[p];
    }
    for (int bit = 0; bit < LOW_BITS; bit++) {
        for (int part = 0; part < PARTS; part++) {
            const int row = PLANE_BYTES * bit + LANES * part;
            vint sum[QUARTERS] = { splat(offset), splat(offset), splat(offset), splat(offset) };
            BS_UNROLL
            for (int phase = 0; phase < PHASES; phase += 2) {
                if (phase / 2 % PARTS == 0) {
                    fetch_piece(next);
                }
                vint both[QUARTERS];
                widen_pair(s, part, phase, bit, both);
                BS_UNROLL
                for (int k = 0; k < QUARTERS; k++) {
                    sum[k] = in_order(madd16(sum[k], both[k], splat_from(F_FIXED + phase)));
                    if (integers) {
                        show_pair(integers + phase * SLICED_ROWS + row + QUARTER_STEP * k, both[k], band);
                    }
                }
            }
            BS_UNROLL
            for (int k = 0; k < QUARTERS; k++) {
                const int at = row + QUARTER_STEP * k;
                *(vfloat *) (y + at) += to_float(sum[k]) * (load_halves(scale + at) * unit);
            }
        }
    }
}
