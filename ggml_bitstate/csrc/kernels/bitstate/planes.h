// What the stages that run for each block share: their scratch, the full adder, and the prefetching of the next block.
#pragma once

#include "../../core/fetch.h"
#include "../../layouts/sliced.h"
#include "wiring.h"

enum { BYTE_BITS = 8, NIBBLE_BITS = 4 };

// The bits of one window's A[phase], and what is added to it so that it is never negative.
BS_INLINE int sum_bits(grid g) { return g.window + 2; }
BS_INLINE int32_t sum_offset(grid g) { return 1 << (sum_bits(g) - 1); }

// The planes that hold the bits above the low byte: a nibble's worth if that is enough.
BS_INLINE int high_planes(grid g) { return sum_bits(g) <= BYTE_BITS + NIBBLE_BITS ? NIBBLE_BITS : BYTE_BITS; }

typedef struct {
    digit digit[CARRIES + MAX_ADDERS];   // by ref
    vint low[PARTS][PHASES][BYTE_BITS];  // the low byte of each row's A[phase]
    vint high[PARTS]
             [PHASES * NIBBLE_BITS];  // [phase][plane]: its high byte, or its high nibble with two rows to a byte
    uintptr_t plane[MAX_REFS];        // the address of each ref's plus plane
    int64_t flip[MAX_REFS];           // for signs: all ones if the ref is negated
} sliced_scratch;

BS_INLINE vint plus_of(uintptr_t plane, int part) { return ((const vint *) plane)[part]; }
BS_INLINE vint minus_of(uintptr_t plane, int part) { return ((const vint *) (plane ^ PLANE_BYTES))[part]; }

// Of the ref at that place in the wiring.
BS_INLINE vint sign_of(const sliced_scratch * s, int place, int part) {
    return plus_of(s->plane[place], part) ^ splat_from(s->flip + place);
}

// a + b - c = 2 carry - owed, bit by bit.
typedef struct {
    vint carry, owed;
} bit_sum;

BS_INLINE bit_sum add_bits(vint a, vint b, vint c) {
    const vint owed = xor3(a, b, c);
    return (bit_sum) { .carry = majority(a, b, owed), .owed = owed };
}

// The next block is fetched a digit's worth at a time, at an even pace through all stages. In bursts, memory and
// arithmetic would take turns. Reducing and materialising fetch a fixed number of pieces, and routing fetches the rest.
enum { REDUCE_PIECES_A_PHASE = 6, MATERIALISE_PIECES_A_PHASE = 4 };

BS_INLINE int digit_bytes(grid g) { return g.planes * PLANE_BYTES; }

BS_INLINE int route_pieces(grid g) {
    return (int) sliced_bytes(g.planes) / digit_bytes(g) -
           g.phases * (REDUCE_PIECES_A_PHASE + MATERIALISE_PIECES_A_PHASE);
}

// A busy core drops prefetches, and a dropped line would stall routing, which reads the block out of order. So with
// AVX-512 each line is asked for twice, first from memory in several streams. With AVX2, which arithmetic bounds, that
// does not pay.
BS_INLINE void fetch_piece(grid g, const char ** next) {
    const int lines = BS_CEIL(digit_bytes(g), CACHE_LINE);
    if (VECTOR_BYTES == 64) {
        fetch_pages_ahead(*next, lines);
    }
    fetch_lines(*next, lines);
    *next += digit_bytes(g);
}
