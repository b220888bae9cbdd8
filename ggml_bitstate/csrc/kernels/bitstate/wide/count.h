// Route and reduce for the wide form: runs the wiring's counters and adders on one tile.
//
// Everything is one step: a cell's bit takes two signed digits, and gives one signed digit to the cell a band up.
#pragma once

#include "../planes.h"
#include "wiring.h"

typedef struct {
    vint plus, minus;
} signed_digit;

typedef struct {
    vint bit[WIDE_CELLS][PARTS];  // of each cell: together with the digits, A[phase] in two's complement
    signed_digit digit[MOST_COUNTERS + 1][PARTS];
} wide_scratch;

// bit + a + b = new bit + 2 carry.
BS_INLINE signed_digit add_digits(vint * bit, signed_digit a, signed_digit b) {
    const bit_sum up = add_bits(a.plus, *bit, a.minus);
    const bit_sum down = add_bits(b.minus, up.owed, b.plus);
    *bit = down.owed;
    return (signed_digit) { .plus = up.carry, .minus = down.carry };
}

// The same for two columns. No weight is both plus and minus, which saves two-input logic a fifth of its operations.
BS_INLINE signed_digit add_columns(vint * bit, signed_digit a, signed_digit b) {
    if (HAS_SELECT) {
        return add_digits(bit, a, b);
    }
    const vint up = a.plus | (*bit & ~a.minus), owed = *bit ^ (a.plus | a.minus);
    const vint down = b.minus | (owed & ~b.plus);
    *bit = owed ^ (b.plus | b.minus);
    return (signed_digit) { .plus = up, .minus = down };
}

BS_INLINE signed_digit column_at(const char * run, size_t ref, int part) {
    const size_t other = ref ^ (PLANE_BYTES / REF_BYTES);
    return (signed_digit) {
        .plus = in_order(((const vint *) (run + ref * REF_BYTES))[part]),
        .minus = in_order(((const vint *) (run + other * REF_BYTES))[part]),
    };
}

BS_INLINE void run_counter(const char * run, const counter * c, vint (*bit)[PARTS], signed_digit * out) {
    BS_UNROLL
    for (int part = 0; part < PARTS; part++) {
        vint ones = bit[0][part], twos = bit[PHASES][part], fours = bit[2 * PHASES][part];
        signed_digit four[2];
        BS_UNROLL
        for (int half = 0; half < 2; half++) {
            const uint16_t * ref = c->column + 4 * half;
            const signed_digit first = add_columns(&ones, column_at(run, ref[0], part), column_at(run, ref[1], part));
            const signed_digit second = add_columns(&ones, column_at(run, ref[2], part), column_at(run, ref[3], part));
            four[half] = add_digits(&twos, first, second);
        }
        out[part] = add_digits(&fours, four[0], four[1]);
        bit[0][part] = ones;
        bit[PHASES][part] = twos;
        bit[2 * PHASES][part] = fours;
    }
}

BS_INLINE void clear_cells(const wide_wiring * w, wide_scratch * s) {
    for (int part = 0; part < PARTS; part++) {
        s->digit[NO_DIGIT][part] = (signed_digit) { { 0 }, { 0 } };
        for (int phase = 0; phase < PHASES; phase++) {
            for (int byte = 0; byte < w->bytes[phase]; byte++) {
                vint(*bit)[PARTS] = s->bit + (w->low_band[phase] + BYTE_BITS * byte) * PHASES + phase;
                BS_UNROLL
                for (int i = 0; i < BYTE_BITS; i++) {
                    bit[i * PHASES][part] = splat(0);
                }
            }
        }
    }
}

// While the counters run, as many bytes are fetched as the run has, at an even pace and this far ahead.
#ifndef LOOK
#define LOOK 32768
#endif
#ifndef STEP
#define STEP 2
#endif
BS_INLINE void run_counters(const wide_wiring * w, const char * run, size_t fetched_bytes, wide_scratch * s) {
    enum { STEP_LINES = STEP, STEP_BYTES = STEP_LINES * CACHE_LINE };
    const uint16_t * state = counter_states(w);
    const size_t counters = w->counters, pace = BS_CEIL(fetched_bytes, BS_MAX(counters, 1) * STEP_BYTES);
    const char *next = run + LOOK, *end = next + fetched_bytes;
    for (size_t i = 0; i < counters; i++) {
        for (size_t step = next < end ? 0 : pace; step < pace; step++) {
            fetch_pages_ahead(next, STEP_LINES);
            next += STEP_BYTES;
        }
        run_counter(run, w->counter + i, s->bit + state[i], s->digit[i + 1]);
    }
}

BS_INLINE void run_pair_adders(const wide_wiring * w, wide_scratch * s) {
    const pair_adder *adder = pair_adders(w), *end = adder + w->adders;
    for (; adder < end; adder++) {
        signed_digit *first = s->digit[adder->first], *second = s->digit[adder->second];
        vint * bit = s->bit[adder->cell];
        BS_UNROLL
        for (int part = 0; part < PARTS; part++) {
            first[part] = add_digits(bit + part, first[part], second[part]);
        }
    }
}
