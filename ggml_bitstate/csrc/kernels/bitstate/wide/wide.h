// The wide form of `bitstate`, for a matrix with one scale a row. The eight integers are formed once for a run of up to
// 3584 columns, as the brief's section 3.1 intends, so nearly all of the work is counting: about nine two-input logic
// operations for a column of a tile, or four with vpternlog. A column whose activation is zero costs nothing.
//
// Contract: it reads wide BS_SLICED. Its integers are exact for any codes. Its sums are those of A[p] * F_FIXED[p], as
// doubles, which hold them exactly.
#pragma once

#include "../../rows.h"
#include "../encode.h"
#include "../materialise.h"
#include "../reduce.h"
#include "count.h"

typedef double two_vectors_of_doubles __attribute__((vector_size(2 * VECTOR_BYTES), may_alias, aligned(VECTOR_BYTES)));

// Ripples the digits that were left into one phase's bits, and turns those into a byte for each row. The top byte goes
// last in `bytes`, so that the sign is in place whatever the integer's length.
BS_INLINE void ripple(const wide_wiring * w, const wide_scratch * s, int phase, int part, vint bytes[][BYTE_BITS]) {
    const int unused = (int) sizeof(int32_t) - w->bytes[phase];
    int cell = w->low_band[phase] * PHASES + phase;
    signed_digit carry = { { 0 }, { 0 } };
    for (int byte = 0; byte < (int) sizeof(int32_t); byte++) {
        vint bit[BYTE_BITS] = { { 0 } };
        if (byte < unused) {
            BS_UNROLL
            for (int i = 0; i < BYTE_BITS; i++) {
                bytes[byte][i] = bit[i];
            }
            continue;
        }
        BS_UNROLL
        for (int i = 0; i < BYTE_BITS; i++, cell += PHASES) {
            bit[i] = s->bit[cell][part];
            carry = add_digits(bit + i, s->digit[w->left[cell]][part], carry);
        }
        transpose(bit, BYTE_BITS, bytes[byte]);
    }
}

BS_INLINE void materialise_wide(const wide_wiring * w, const wide_scratch * s, int phase, int part, double * sums,
                                int32_t * integers) {
    vint bytes[sizeof(int32_t)][BYTE_BITS];
    ripple(w, s, phase, part, bytes);
    const int unused_bits = INTEGER_BITS - BYTE_BITS * w->bytes[phase];
    const double factor = (double) (F_FIXED[phase] << w->low_band[phase]) / (1 << unused_bits);
    for (int bit = 0; bit < BYTE_BITS; bit++) {
        const vint low[2] = { zip_low8(bytes[0][bit], bytes[1][bit]), zip_high8(bytes[0][bit], bytes[1][bit]) };
        const vint high[2] = { zip_low8(bytes[2][bit], bytes[3][bit]), zip_high8(bytes[2][bit], bytes[3][bit]) };
        BS_UNROLL
        for (int k = 0; k < QUARTERS; k++) {
            const vint a = k % 2 ? zip_high16(low[k / 2], high[k / 2]) : zip_low16(low[k / 2], high[k / 2]);
            const int row = PLANE_BYTES * bit + LANES * part + QUARTER_STEP * k;
            *(two_vectors_of_doubles *) (sums + row) += __builtin_convertvector(a, two_vectors_of_doubles) * factor;
            add_integers(integers, phase * SLICED_ROWS + row, shift_up(a >> unused_bits, w->low_band[phase]));
        }
    }
}

BS_INLINE void wide_bitstate(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const wide_wiring * w = (const wide_wiring *) (call->states + (size_t) token * call->state_bytes);
    const char * run = (const char *) wide_at(call->m, call->index);
    wide_scratch * s = call->scratch;
    assert(call->blocks <= MOST_RUN_GROUPS && w->counters <= MOST_COUNTERS);
    if (probe) {
        probe->adders += (uint64_t) (w->counters * (COUNTER_COLUMNS - 1) + w->adders);
    }
    clear_cells(w, s);
    run_counters(w, run, token ? 0 : (size_t) call->blocks * sizeof(wide_block), s);
    bs_lap(probe, BS_ROUTE);
    run_pair_adders(w, s);
    bs_lap(probe, BS_REDUCE);
    for (int phase = 0; phase < PHASES; phase++) {
        for (int part = 0; w->bytes[phase] && part < PARTS; part++) {
            materialise_wide(w, s, phase, part, (double *) call->y + token * SLICED_ROWS, integers);
        }
    }
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(wide_bitstate)

static void add_wide_sums(void * restrict sums, const void * restrict terms, int count) {
    for (int i = 0; i < count; i++) {
        ((double *) sums)[i] += ((const double *) terms)[i];
    }
}

static void finish_wide(const void * restrict sums, const float * restrict scales, float peak, int rows,
                        float * restrict y) {
    const double unit = (double) peak * GAIN_OF_PEAK / (PAYLOAD_OF_ONE * F_ONE);
    for (int row = 0; row < rows; row++) {
        y[row] = (float) (((const double *) sums)[row] * scales[row] * unit);
    }
}

static const bs_functions wide_bitstate_kernel = {
    .scratch_bytes = sizeof(wide_scratch),
    .run = run_wide_bitstate,
    .inspect = inspect_wide_bitstate,
    .sum_bytes = sizeof(double),
    .add = add_wide_sums,
    .finish = finish_wide,
    .build_run = build_wide_wiring,
    .run_state_bytes = wide_wiring_bytes,
};
