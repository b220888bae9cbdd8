// The logic primitives of simd.h for instruction sets that have two-input logic alone.
#pragma once

#include "vector.h"

enum { HAS_SELECT = 0 };

BS_INLINE vint xor3(vint a, vint b, vint c) { return (a ^ b) ^ c; }
BS_INLINE vint majority(vint a, vint b, vint c) { return (a & b) | ((a ^ b) & c); }

BS_INLINE void swap_bits(vint * a, vint * b, int shift, uint8_t mask) {
    const vint swap = (shift_down(*a, shift) ^ *b) & splat_bytes(mask);
    *b ^= swap;
    *a ^= shift_up(swap, shift);
}
