// Vector types, and what GCC's and Clang's vector extensions can do on any CPU. An instruction set defines VECTOR_BYTES
// first.
#pragma once

#include "../core/floats.h"

#if !defined(VECTOR_BYTES)
#define VECTOR_BYTES 16
#endif

#define LANES (VECTOR_BYTES / 4)
#define ONE_IN_EACH_BYTE 0x01010101u
#define BIT_J_OF_BYTE_J 0x8040201008040201
#define VECTOR __attribute__((vector_size(VECTOR_BYTES), may_alias))

typedef int32_t vint VECTOR;
typedef uint32_t vuint VECTOR;
typedef int64_t vlong VECTOR;
typedef uint16_t vword VECTOR;
typedef uint8_t vbyte VECTOR;
typedef int8_t vchar VECTOR;
typedef int16_t vshort VECTOR;
typedef float vfloat VECTOR;
typedef double vdouble VECTOR;

// Has `v` computed here. GCC otherwise regroups an unrolled sum into a tree and spills its terms, or puts off the
// arithmetic between prefetches until they form a burst.
BS_INLINE vint in_order(vint v) {
#if defined(__AVX2__) && !defined(BS_SIMDE)
    __asm__ volatile("" : "+v"(v));
#endif
    return v;
}

// The same, on Arm too. There it keeps GCC from sharing a load among its uses, so most kernels are better without it.
BS_INLINE vint always_in_order(vint v) {
#if defined(__aarch64__) && !defined(__clang__)
    __asm__ volatile("" : "+w"(v));
#endif
    return in_order(v);
}

BS_INLINE vint load(const void * p) {
    vint v;
    memcpy(&v, p, sizeof v);
    return v;
}
BS_INLINE void store(void * p, vint v) { memcpy(p, &v, sizeof v); }
BS_INLINE vint splat(int32_t x) { return x - (vint) { 0 }; }
BS_INLINE vfloat splat_float(float x) { return x - (vfloat) { 0 }; }
BS_INLINE vint splat_bytes(uint8_t x) { return splat((int32_t) (x * ONE_IN_EACH_BYTE)); }
BS_INLINE vint splat_from(const void * p) {
    int32_t x;
    memcpy(&x, p, 4);
    return splat(x);
}
BS_INLINE vint shift_down(vint v, int n) { return (vint) ((vuint) v >> n); }
BS_INLINE vint shift_up(vint v, int n) { return (vint) ((vuint) v << n); }
BS_INLINE vint choose(vint mask, vint yes, vint no) { return (mask & yes) | (~mask & no); }
BS_INLINE vfloat to_float(vint v) { return __builtin_convertvector(v, vfloat); }

#if defined(BS_SIMD_DOT)
#define HAS_DOT 1
BS_INLINE vint dot4_merge(vint ones, vint fours) { return ones + (fours >> 2); }
#else
#define HAS_DOT 0
BS_INLINE vint dot4_merge(vint ones, vint fours) { return (vint) ((vshort) ones + ((vshort) fours >> 2)); }
#endif
