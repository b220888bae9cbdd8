// Reduce: for each phase, a window of bands with two digits each ripples into an integer of 12 to 14 bits without
// leaving registers. Bit transposes then turn its planes into bytes or nibbles for each row. It is bound by logic and
// shifts.
#pragma once

#include "planes.h"

// Four planes become nibbles, out[i] with the rows of bits i and i + 4; eight become bytes, out[i] with those of bit i.
// Each pass exchanges bits between planes that are 1, 2 or 4 apart.
BS_INLINE void transpose(vint * x, int planes, vint * out) {
    BS_UNROLL
    for (int i = 0; i < planes / 2; i++) {
        swap_bits(x + 2 * i, x + 2 * i + 1, 1, EVEN_BITS);
    }
    BS_UNROLL
    for (int i = 0; i < planes / 2; i++) {
        const int first = i + (i & 2);  // 0, 1, 4, 5
        swap_bits(x + first, x + first + 2, 2, EVEN_PAIRS);
    }
    BS_UNROLL
    for (int i = 0; i < planes - 4; i++) {
        swap_bits(x + i, x + i + 4, 4, LOW_NIBBLE);
    }
    BS_UNROLL
    for (int i = 0; i < planes; i++) {
        out[i] = x[i];
    }
}

BS_INLINE void fetch_in_band(grid g, int band, const char ** next) {
    if (band > 0 && band < LEAST_WINDOW && band % (2 * PARTS) == 0) {
        fetch_piece(g, next);
    }
}

// A[phase] + sum_offset. A band has two plus bits and two minus bits, and gets one carry up and two down from the band
// below.
BS_INLINE void ripple_digits(grid g, const uintptr_t * plane, int part, vint * bit, const char ** next) {
    vint up = { 0 }, down = { 0 }, borrow = { 0 };
    BS_UNROLL
    for (int band = 0; band < g.window; band++) {
        fetch_in_band(g, band, next);
        const uintptr_t a = plane[band_refs(g) * band], b = plane[band_refs(g) * band + 1];
        const bit_sum first = add_bits(plus_of(a, part), plus_of(b, part), minus_of(a, part));  // counts up
        const bit_sum second = add_bits(first.owed, minus_of(b, part), up);                     // counts down
        const bit_sum third = add_bits(down, borrow, second.owed);                              // counts down
        up = first.carry;
        down = second.carry;
        borrow = in_order(third.carry);
        bit[band] = third.owed;
    }
    const bit_sum top = add_bits(down, borrow, up);
    bit[g.window] = top.owed;
    bit[g.window + 1] = ~top.carry;  // inverting the sign bit adds sum_offset
}

// Twice the sum of the set bits, which is A[phase] + the wiring's count of signs.
BS_INLINE void ripple_signs(grid g, const sliced_scratch * s, int place, int part, vint * bit, const char ** next) {
    vint carry = { 0 };
    BS_UNROLL
    for (int band = 0; band < g.window; band++, place += band_refs(g)) {
        fetch_in_band(g, band, next);
        const vint a = sign_of(s, place, part), b = sign_of(s, place + 1, part);
        bit[band + 1] = xor3(a, b, carry);
        carry = in_order(majority(a, b, carry));
    }
    bit[g.window + 1] = carry;
}

BS_INLINE void reduce_phase(grid g, sliced_scratch * s, int window, int phase, int part, const char ** next) {
    const int place = window * window_refs(g) + 2 * phase;
    vint bit[2 * BYTE_BITS] = { { 0 } };
    if (g.planes == 1) {
        ripple_signs(g, s, place, part, bit, next);
    } else {
        ripple_digits(g, s->plane + place, part, bit, next);
    }
    fetch_piece(g, next);
    transpose(bit, BYTE_BITS, s->low[part][phase]);
    in_order(s->low[part][phase][BYTE_BITS - 1]);
    if (PARTS == 1) {
        fetch_piece(g, next);
    }
    transpose(bit + BYTE_BITS, high_planes(g), s->high[part] + phase * high_planes(g));
}

BS_INLINE void reduce(grid g, int window, sliced_scratch * s, const char ** next) {
    for (int phase = 0; phase < g.phases; phase++) {
        for (int part = 0; part < PARTS; part++) {
            reduce_phase(g, s, window, phase, part, next);
        }
    }
}
