// Materialise for the wide form: the eight integers leave their bit planes, and A[p] * F_FIXED[p] is added to each
// row's sum. Doubles hold those exactly.
#pragma once

#include "../../rows.h"
#include "../materialise.h"
#include "../reduce.h"
#include "count.h"

enum { INTEGER_BYTES = sizeof(int32_t), BEATS_A_BYTE = 2, BEATS_A_BIT = 3 };

// One phase's integer as a byte of each row at a time. Its top byte is last, so the sign is in place whatever its
// length.
typedef struct {
    vint byte[INTEGER_BYTES][BYTE_BITS];
} phase_integer;

BS_INLINE int unused_bits(const wide_wiring * w, int phase) { return INTEGER_BITS - BYTE_BITS * w->bytes[phase]; }

// Ripples the digits that were left into one phase's bits, and transposes those.
BS_INLINE void ripple(const wide_wiring * w, wide_scratch * s, int phase, int part, phase_integer * a, pacer * p) {
    const int unused = INTEGER_BYTES - w->bytes[phase];
    for (int byte = 0; byte < unused; byte++) {
        BS_UNROLL
        for (int i = 0; i < BYTE_BITS; i++) {
            a->byte[byte][i] = in_order(splat(0));
        }
    }
    size_t cell = (size_t) (w->low_band[phase] * PHASES + phase);
    signed_digit carry = { { 0 }, { 0 } };
    for (int byte = unused; byte < INTEGER_BYTES; byte++) {
        vint bit[BYTE_BITS];
        beat(p, BEATS_A_BYTE);
        BS_UNROLL
        for (int i = 0; i < BYTE_BITS; i++, cell += PHASES) {
            bit[i] = s->bit[cell][part];
            carry = add_digits(bit + i, digit_at(s, w->left[cell])[part], carry);
        }
        transpose(bit, BYTE_BITS, a->byte[byte]);
    }
}

// The integers of the rows of one bit of the planes.
BS_INLINE void widen_integer(const phase_integer * a, int bit, vint rows[QUARTERS]) {
    const vint low[2] = { zip_low8(a->byte[0][bit], a->byte[1][bit]), zip_high8(a->byte[0][bit], a->byte[1][bit]) };
    const vint high[2] = { zip_low8(a->byte[2][bit], a->byte[3][bit]), zip_high8(a->byte[2][bit], a->byte[3][bit]) };
    BS_UNROLL
    for (int half = 0; half < 2; half++) {
        rows[2 * half] = zip_low16(low[half], high[half]);
        rows[2 * half + 1] = zip_high16(low[half], high[half]);
    }
}

BS_INLINE void materialise_wide(const wide_wiring * w, wide_scratch * s, int part, double * sums, int32_t * integers,
                                pacer * p) {
    phase_integer a[PHASES];
    double factor[PHASES];
    for (int phase = 0; phase < PHASES; phase++) {
        ripple(w, s, phase, part, a + phase, p);
        factor[phase] = (double) (F_FIXED[phase] << w->low_band[phase]) / (double) (1LL << unused_bits(w, phase));
    }
    for (int bit = 0; bit < BYTE_BITS; bit++) {
        const int row = PLANE_BYTES * bit + LANES * part;
        vdouble sum[QUARTERS][2] = { { { 0 } } };
        beat(p, BEATS_A_BIT);
        for (int phase = 0; phase < PHASES; phase++) {
            vint rows[QUARTERS];
            widen_integer(a + phase, bit, rows);
            BS_UNROLL
            for (int k = 0; k < QUARTERS; k++) {
                sum[k][0] = add_exact_product(sum[k][0], rows[k], 0, factor[phase]);
                sum[k][1] = add_exact_product(sum[k][1], rows[k], 1, factor[phase]);
                if (integers && w->bytes[phase]) {
                    const vint own = shift_up(rows[k] >> unused_bits(w, phase), w->low_band[phase]);
                    add_integers(integers, phase * SLICED_ROWS + row + QUARTER_STEP * k, own);
                }
            }
        }
        BS_UNROLL
        for (int k = 0; k < QUARTERS; k++) {
            vdouble * own = (vdouble *) (sums + row + QUARTER_STEP * k);
            own[0] += sum[k][0];
            own[1] += sum[k][1];
        }
    }
}

BS_INLINE size_t materialise_beats(const wide_wiring * w) {
    size_t beats = BYTE_BITS * BEATS_A_BIT;
    for (int phase = 0; phase < PHASES; phase++) {
        beats += w->bytes[phase] * (size_t) BEATS_A_BYTE;
    }
    return PARTS * beats;
}
