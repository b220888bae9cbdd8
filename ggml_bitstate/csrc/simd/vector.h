// The vector types of one instruction set. Its file in ../isa defines VECTOR_BYTES, includes this, defines the
// primitives below, and includes tier.h, which compiles every kernel against them.
//
//   xor3(a, b, c)          a ^ b ^ c
//   majority(a, b, c)      of each bit
//   swap_bits(a, b, s, m)  exchanges the bits m << s of *a with the bits m of *b, in every byte
//   zip_low8, zip_high8, zip_low16, zip_high16     interleave, within each 16 bytes
//   lookup16(table, i)     table[i] for each byte i, which is under 16
//   madd16(sum, a, b)      sum + the products of each lane's two int16 pairs
//   dot4(sum, codes, x)    sum + the products of each lane's four codes and int8s, in a form of its own that
//   dot4_total(sum)        ... this turns into int32, if the steps times the largest code is at most 96
//   load_widened(p)        2 LANES int8 values as int16
//   load_shorts(p)         LANES / 2 int16 values as int64
//   load_halves(p)         LANES fp16 values as floats
//   gather(table, i)       the 32 bits at table[i], for each lane
//   ones_where(bits)       1 in byte j where bit j is set, else 0
//   sum_lanes(v)           the sum of the lanes
//   bit_mask(bytes, bit)   that bit of each of 64 bytes
#pragma once

#include "../core/internal.h"

#define LANES (VECTOR_BYTES / 4)
#define VECTOR __attribute__((vector_size(VECTOR_BYTES), may_alias))

typedef int32_t vint VECTOR;
typedef uint32_t vuint VECTOR;
typedef int64_t vlong VECTOR;
typedef uint16_t vword VECTOR;
typedef uint8_t vbyte VECTOR;
typedef float vfloat VECTOR;

// Has `v` computed here. GCC otherwise regroups an unrolled sum into a tree and spills its terms, or puts off the
// arithmetic between prefetches until they form a burst.
BS_INLINE vint in_order(vint v) {
#if defined(__AVX2__) && !defined(BS_SIMDE)
    __asm__ volatile("" : "+v"(v));
#endif
    return v;
}

BS_INLINE vint load(const void * p) { vint v; memcpy(&v, p, sizeof v); return v; }
BS_INLINE void store(void * p, vint v) { memcpy(p, &v, sizeof v); }
BS_INLINE vint splat(int32_t x) { return x - (vint) { 0 }; }
BS_INLINE vint splat_bytes(uint8_t x) { return splat((int32_t) (x * 0x01010101u)); }
BS_INLINE vint splat_from(const void * p) { int32_t x; memcpy(&x, p, 4); return splat(x); }
BS_INLINE vint shift_down(vint v, int n) { return (vint) ((vuint) v >> n); }
BS_INLINE vint shift_up(vint v, int n) { return (vint) ((vuint) v << n); }
BS_INLINE vint choose(vint mask, vint yes, vint no) { return (mask & yes) | (~mask & no); }
BS_INLINE vfloat to_float(vint v) { return __builtin_convertvector(v, vfloat); }
