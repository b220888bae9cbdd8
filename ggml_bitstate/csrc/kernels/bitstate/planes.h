// What the stages that run for each block share: their scratch, the full adder, and the prefetching of the next block.
#pragma once

#include "../../core/fetch.h"
#include "../../layouts/sliced.h"
#include "wiring.h"

enum {
    SUM_BITS = WINDOW + 2,             // of one window's A[phase]
    SUM_OFFSET = 1 << (SUM_BITS - 1),  // is added to it, so that it is never negative
    LOW_BITS = 8,
    HIGH_BITS = SUM_BITS - LOW_BITS,
};

typedef struct {
    digit digit[CARRIES + MAX_ADDERS];    // by ref
    vint low[PARTS][PHASES][LOW_BITS];    // the low byte of each row's A[phase]
    vint high[PARTS][PHASES][HIGH_BITS];  // its high nibble, two rows to a byte
    uintptr_t plane[MAX_REFS];            // the address of each ref's plus plane
} sliced_scratch;

BS_INLINE vint plus_of(uintptr_t plane, int part) { return ((const vint *) plane)[part]; }
BS_INLINE vint minus_of(uintptr_t plane, int part) { return ((const vint *) (plane ^ PLANE_BYTES))[part]; }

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
enum {
    BLOCK_PIECES = sizeof(sliced_block) / sizeof(digit),
    REDUCE_PIECES = 6 * PHASES,
    MATERIALISE_PIECES = 4 * LOW_BITS,
    ROUTE_PIECES = BLOCK_PIECES - REDUCE_PIECES - MATERIALISE_PIECES,
};

// A busy core drops prefetches, and a dropped line would stall routing, which reads the block out of order. So with
// AVX-512 each line is asked for twice, which pays on Zen 4. On Zen 3 it does not.
BS_INLINE void fetch_piece(const char ** next) {
    enum { LINES = sizeof(digit) / CACHE_LINE };
    if (VECTOR_BYTES == 64) {
        fetch_ahead(*next, LINES);
    }
    fetch_lines(*next, LINES);
    *next += sizeof(digit);
}
