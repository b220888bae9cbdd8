// The coding of PTQ1_0: 128 weights in 26 bytes. A byte is a base-3 fraction of 256, so multiplying it by 3 drops its
// leading digit. The bytes form three runs, and weight `width * n + m` of a run is digit n of its byte m.
#pragma once

#include "format.h"

enum { GROUP_VECTORS = BS_GROUP / sizeof(bytes16) };

BS_INLINE bytes16 codes_of_fractions(bytes16 fractions) {
    enum { ONE_THIRD = 85, TWO_THIRDS = 170 };
    return (bytes16) (-(fractions > ONE_THIRD) - (fractions > TWO_THIRDS));  // a comparison gives -1 where it holds
}

BS_INLINE bytes16 without_leading_digits(bytes16 fractions) { return fractions + fractions + fractions; }

// Drops no digit, one, and so on, in a run of `count` vectors that are `stride` apart.
BS_INLINE void run_of(bytes16 fractions, int count, int stride, bytes16 * run) {
    BS_UNROLL
    for (int n = 0; n < count; n++, fractions = without_leading_digits(fractions)) {
        run[n * stride] = fractions;
    }
}

// Takes the leading digit of each weight's fraction, and puts four in a byte.
BS_INLINE void pack_leading_digits(const bytes16 fractions[GROUP_VECTORS], uint8_t * codes) {
    BS_UNROLL
    for (int half = 0; half < 2; half++) {
        bytes16 x[CODES_PER_BYTE];
        BS_UNROLL
        for (int i = 0; i < CODES_PER_BYTE; i++) {
            x[i] = codes_of_fractions(fractions[CODES_PER_BYTE * half + i]);
        }
        zip_four(x);
        zip_four(x);  // x[i] now has every fourth weight from i on
        const words8 packed = (words8) x[0] | (words8) x[1] << 2 | (words8) x[2] << 4 | (words8) x[3] << 6;
        store_bytes(codes + sizeof *x * (size_t) half, (bytes16) packed);
    }
}

// For each weight, a fraction whose leading digit is its code.
BS_INLINE void base_3_fractions(const uint8_t * stored, bytes16 fractions[GROUP_VECTORS]) {
    run_of(load_bytes(stored), 5, 1, fractions);
    uint64_t eight;
    uint16_t two;
    memcpy(&eight, stored + 16, sizeof eight);
    memcpy(&two, stored + 24, sizeof two);
    const bytes16 twice = (bytes16) (halves2) { eight, eight },
                  last = (bytes16) (halves2) { eight, two * 0x1000100010001u };
    fractions[5] = twice * (bytes16) { 1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3 };
    fractions[6] = without_leading_digits(without_leading_digits(fractions[5]));
    fractions[7] = last * (bytes16) { 81, 81, 81, 81, 81, 81, 81, 81, 1, 1, 3, 3, 9, 9, 27, 27 };
}

// One code to a byte.
static inline void base_3_digits(const uint8_t * restrict stored, uint8_t * restrict digits) {
    bytes16 fractions[GROUP_VECTORS];
    base_3_fractions(stored, fractions);
    BS_UNROLL
    for (size_t i = 0; i < GROUP_VECTORS; i++) {
        store_bytes(digits + i * sizeof *fractions, codes_of_fractions(fractions[i]));
    }
}

static inline void base_3(const uint8_t * stored, int first, int count, uint8_t * codes) {
    (void) first;
    (void) count;
    assert(first == 0 && count == BS_GROUP);
    bytes16 fractions[GROUP_VECTORS];
    base_3_fractions(stored, fractions);
    pack_leading_digits(fractions, codes);
}
