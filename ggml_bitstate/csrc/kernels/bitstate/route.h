// Route: runs the wiring's adders on one block. It is bound by stores: six loads, two full adders and four stores each.
#pragma once

#include "planes.h"

// Turns each ref into an address. A ref that is not negative counts planes from the start of the scratch. A column's
// ref is its plane's number plus INT16_MIN, so it counts from an origin that far above the block. A sign has no
// other plane to be swapped with, so it is negated as it is read.
BS_INLINE void locate_planes(grid g, const wiring * w, const char * block, sliced_scratch * s, const char ** next) {
    const int64_t scratch_origin = (int64_t) s->digit;
    const int step = digit_bytes(g) / 2;
    const int64_t column_origin = (int64_t) block - INT16_MIN * step;
    const int count = ref_count(g, w);
    for (int first = 0; first < count; first += REFS_AT_ONCE) {
        fetch_piece(g, next);
        BS_UNROLL
        for (int i = first; i < first + REFS_AT_ONCE; i += LANES / 2) {
            const vlong ref = load_shorts(w->refs + i);
            const vlong is_column = ref < 0;
            const vlong origin = scratch_origin + (is_column & (column_origin - scratch_origin));
            if (g.planes == 1) {
                store(s->flip + i, (vint) - (ref & 1));
            }
            store(s->plane + i, (vint) ((ref & (g.planes == 1 ? ~1 : ~0)) * step + origin));
        }
    }
}

// Three signed digits are three plus bits and three minus bits. One full adder takes two of the plus bits and a minus
// bit, and another takes the rest. Each gives half of the sum and half of the carry.
BS_INLINE void run_adders(grid g, const wiring * w, sliced_scratch * s, const char ** next) {
    const uintptr_t * in = s->plane + first_pair_ref(g, w);
    const int adders = w->adders;
    for (int i = 0; i < adders; i++) {
        const uintptr_t a = in[2 * i], b = in[2 * i + 1], c = in[2 * adders + i];
        fetch_piece(g, next);
        BS_UNROLL
        for (int part = 0; part < PARTS; part++) {
            const bit_sum up = add_bits(plus_of(a, part), plus_of(b, part), minus_of(c, part));
            const bit_sum down = add_bits(minus_of(a, part), minus_of(b, part), plus_of(c, part));
            ((vint *) s->digit[SUMS + i].plus)[part] = down.owed;
            ((vint *) s->digit[SUMS + i].minus)[part] = up.owed;
            ((vint *) s->digit[CARRIES + i].plus)[part] = up.carry;
            ((vint *) s->digit[CARRIES + i].minus)[part] = down.carry;
        }
    }
}

BS_INLINE void run_sign_adders(grid g, const wiring * w, sliced_scratch * s, const char ** next) {
    const int pairs = first_pair_ref(g, w), thirds = first_third_ref(g, w), adders = w->adders;
    vint(*out)[PARTS] = (vint(*)[PARTS]) s->digit;
    for (int i = 0; i < adders; i++) {
        vint a[PARTS], b[PARTS], c[PARTS];
        fetch_piece(g, next);
        BS_UNROLL
        for (int part = 0; part < PARTS; part++) {
            a[part] = sign_of(s, pairs + 2 * i, part);
            b[part] = sign_of(s, pairs + 2 * i + 1, part);
            c[part] = sign_of(s, thirds + i, part);
        }
        BS_UNROLL
        for (int part = 0; part < PARTS; part++) {
            out[SUMS + i][part] = xor3(a[part], b[part], c[part]);
            out[CARRIES + i][part] = majority(a[part], b[part], c[part]);
        }
    }
}

BS_INLINE void route(grid g, const wiring * w, const char * block, sliced_scratch * s, const char ** next) {
    const char * end = *next + route_pieces(g) * digit_bytes(g);
    BS_UNROLL
    for (int i = 0; i < 2 * PARTS; i++) {
        ((vint *) &s->digit[ZERO_REF])[i] = splat(0);
    }
    locate_planes(g, w, block, s, next);
    if (g.planes == 1) {
        run_sign_adders(g, w, s, next);
    } else {
        run_adders(g, w, s, next);
    }
    while (*next < end) {
        fetch_piece(g, next);
    }
    *next = end;
}
