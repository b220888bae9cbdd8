// Materialise: the brief's sum of A[p] * F[p] for each row, by 16-bit multiply-add, times the row's scale.
#pragma once

#include "planes.h"

enum {
    QUARTERS = 4,                           // a vector of bytes widens into this many of 32-bit lanes
    QUARTER_STEP = PLANE_BYTES / QUARTERS,  // rows between them
};

// The high byte of A[phase], for the rows of one bit of the planes.
BS_INLINE vint high_bytes(grid g, const sliced_scratch * s, int part, int phase, int bit) {
    const vint * high = s->high[part] + phase * high_planes(g);
    if (high_planes(g) == BYTE_BITS) {
        return high[bit];
    }
    return shift_down(high[bit % NIBBLE_BITS], bit & NIBBLE_BITS) & splat_bytes(LOW_NIBBLE);
}

// For the same rows: A[phase] in the low half of each lane, and A[phase + 1] in the high half.
BS_INLINE void widen_pair(grid g, const sliced_scratch * s, int part, int phase, int bit, vint both[QUARTERS]) {
    const vint p = s->low[part][phase][bit];
    const vint q = s->low[part][phase + 1][bit];
    const vint p_high = high_bytes(g, s, part, phase, bit);
    const vint q_high = high_bytes(g, s, part, phase + 1, bit);
    const vint p0 = zip_low8(p, p_high), p1 = zip_high8(p, p_high);
    const vint q0 = zip_low8(q, q_high), q1 = zip_high8(q, q_high);
    both[0] = zip_low16(p0, q0);
    both[1] = zip_high16(p0, q0);
    both[2] = zip_low16(p1, q1);
    both[3] = zip_high16(p1, q1);
}

// What reduce.h has added to A[phase]. `signs` are the window's.
BS_INLINE int32_t offset_of(grid g, const int16_t * signs, int phase) {
    return g.planes == 1 ? signs[phase] : sum_offset(g);
}

// Adds a pair of phases from the window that starts at `band` to integers[phase][row], for the tests.
BS_INLINE void show_pair(grid g, int32_t * integers, const int16_t * signs, int phase, vint both, int band) {
    for (int half = 0; half < 2; half++) {
        int32_t * to = integers + brief_phase(g, phase + half) * SLICED_ROWS;
        const vint a = (shift_down(both, 16 * half) & UINT16_MAX) - offset_of(g, signs, phase + half);
        store(to, (vint) ((vuint) load(to) + (vuint) shift_up(a, band)));
    }
}

BS_INLINE void materialise(grid g, const sliced_scratch * s, const int16_t * signs, const uint16_t * scale, float unit,
                           float * y, int32_t * integers, int band, const char ** next) {
    int32_t offset = 0;
    int16_t factor[PHASES];
    BS_UNROLL
    for (int p = 0; p < g.phases; p++) {
        factor[p] = F_FIXED[brief_phase(g, p)];
        offset -= offset_of(g, signs, p) * factor[p];
    }
    for (int bit = 0; bit < BYTE_BITS; bit++) {
        for (int part = 0; part < PARTS; part++) {
            const int row = PLANE_BYTES * bit + LANES * part;
            vint sum[QUARTERS] = { splat(offset), splat(offset), splat(offset), splat(offset) };
            BS_UNROLL
            for (int phase = 0; phase < g.phases; phase += 2) {
                if (phase / 2 % PARTS == 0) {
                    fetch_piece(g, next);
                }
                vint both[QUARTERS];
                widen_pair(g, s, part, phase, bit, both);
                BS_UNROLL
                for (int k = 0; k < QUARTERS; k++) {
                    sum[k] = in_order(madd16(sum[k], both[k], splat_from(factor + phase)));
                    if (integers) {
                        show_pair(g, integers + row + QUARTER_STEP * k, signs, phase, both[k], band);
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
