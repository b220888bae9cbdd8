// Sixteen-byte vectors that GCC and Clang compile for any CPU.
#pragma once

#include "../core/common.h"

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef uint16_t words8 __attribute__((vector_size(16)));
typedef uint32_t lanes4 __attribute__((vector_size(16)));
typedef uint64_t halves2 __attribute__((vector_size(16)));

#if defined(__clang__)
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector((type) (a), (type) (b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle((type) (a), (type) (b), (type) { __VA_ARGS__ })
#endif

#define ZIP_LOW8(a, b) SHUFFLE(bytes16, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
#define ZIP_HIGH8(a, b) SHUFFLE(bytes16, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
#define ZIP_LOW16(a, b) SHUFFLE(words8, a, b, 0, 8, 1, 9, 2, 10, 3, 11)
#define ZIP_HIGH16(a, b) SHUFFLE(words8, a, b, 4, 12, 5, 13, 6, 14, 7, 15)
#define ZIP_LOW32(a, b) SHUFFLE(lanes4, a, b, 0, 4, 1, 5)
#define ZIP_HIGH32(a, b) SHUFFLE(lanes4, a, b, 2, 6, 3, 7)

BS_INLINE bytes16 load_bytes(const void * p) {
    bytes16 v;
    memcpy(&v, p, sizeof v);
    return v;
}
BS_INLINE void store_bytes(void * p, bytes16 v) { memcpy(p, &v, sizeof v); }

// Each byte's bits `mask << shift`, moved down to `mask`.
BS_INLINE bytes16 bits_at(bytes16 x, int shift, uint8_t mask) { return (bytes16) ((words8) x >> shift) & mask; }

// Exchanges the bits `mask << shift` of *a with the bits `mask` of *b, in every byte.
BS_INLINE void swap_between(bytes16 * a, bytes16 * b, int shift, uint8_t mask) {
    const bytes16 differ = ((bytes16) ((words8) *a >> shift) ^ *b) & mask;
    *b ^= differ;
    *a ^= (bytes16) ((words8) differ << shift);
}

// In each byte position, the two bits at 2 j of x[i] become those at 2 i of x[j].
BS_INLINE void transpose_pairs(bytes16 x[4]) {
    swap_between(x, x + 1, 2, EVEN_PAIRS);
    swap_between(x + 2, x + 3, 2, EVEN_PAIRS);
    swap_between(x, x + 2, 4, LOW_NIBBLE);
    swap_between(x + 1, x + 3, 4, LOW_NIBBLE);
}

// Interleaves the bytes of four vectors: byte j of x[i] becomes byte 4 j + i of them all.
BS_INLINE void zip_four(bytes16 x[4]) {
    BS_UNROLL
    for (int pass = 0; pass < 2; pass++) {
        const bytes16 y[4] = { ZIP_LOW8(x[0], x[2]), ZIP_HIGH8(x[0], x[2]), ZIP_LOW8(x[1], x[3]),
                               ZIP_HIGH8(x[1], x[3]) };
        memcpy(x, y, sizeof y);
    }
}

// The 32-bit lane j of x[i] becomes lane i of x[j].
BS_INLINE void transpose_lanes(bytes16 x[4]) {
    BS_UNROLL
    for (int pass = 0; pass < 2; pass++) {
        const lanes4 y[4] = { ZIP_LOW32(x[0], x[2]), ZIP_HIGH32(x[0], x[2]), ZIP_LOW32(x[1], x[3]),
                              ZIP_HIGH32(x[1], x[3]) };
        memcpy(x, y, sizeof y);
    }
}

// Byte j of x[i] becomes byte i of x[j].
BS_INLINE void transpose_bytes(bytes16 x[16]) {
    BS_UNROLL
    for (int pass = 0; pass < 4; pass++) {
        bytes16 y[16];
        BS_UNROLL
        for (int i = 0; i < 8; i++) {
            y[2 * i] = ZIP_LOW8(x[i], x[i + 8]);
            y[2 * i + 1] = ZIP_HIGH8(x[i], x[i + 8]);
        }
        memcpy(x, y, sizeof y);
    }
}
