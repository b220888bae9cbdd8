// The vector primitives of the instruction set that is being compiled for. Kernels include this, and no file beside it.
// portable.h is the definition that the others must match.
//
//   xor3(a, b, c)          a ^ b ^ c
//   majority(a, b, c)      of each bit; with HAS_SELECT, it is one operation after xor3
//   swap_bits(a, b, s, m)  exchanges the bits m << s of *a with the bits m of *b, in every byte
//   zip_low8, zip_high8, and so for 16 and 32 bits     interleave, within each 16 bytes
//   lookup16(table, i)     table[i] for each byte i, which is under 16
//   madd16(sum, a, b)      sum + the products of each lane's two int16 pairs
//   dot4(sum, codes, x)    sum + the products of each lane's four codes and int8s, in a form of its own that
//   dot4_total(sum)        ... this turns into int32, if the steps times the largest code is at most 96
//   dot4_by(sum, codes, p, i)      dot4 with int8s 4 i to 4 i + 3 of the 16 at p in every lane, for a constant i
//   dot4_merge(a, b)       a + b / 4, for two sums in that form of which b is a multiple of 4
//   wide_operand(b, x)     signed bytes b, of which none is -128, as wide_dot4 wants them; tripling either is the same
//   wide_dot4(sum, o, x)   sum + the products of each lane's four (b + WIDE_BIAS) and int8s, as int32
//   dot8_pairs(sum, a, b)  only with BS_SIMD_PAIRS: in lane 2 i + j, sum + the products of half i of a and half j of b
//   load_rows(p, stride)   16 bytes from each of p, p + stride, and so on
//   load_widened(p)        2 LANES int8 values as int16
//   load_shorts(p)         LANES / 2 int16 values as int64
//   load_int8s(p)          LANES int8 values as int32
//   load_uint16s(p)        LANES uint16 values as int32
//   load_halves(p)         LANES fp16 values as floats
//   splat_half(p)          one fp16 value as a float in every lane
//   larger(a, b)           of each lane's two floats; either, if one is NaN
//   gather(table, i)       the 32 bits at table[i], for each lane
//   ones_where(bits)       1 in byte j where bit j is set, else 0
//   multiply_add(a, b, c)  a * b + c in floats, fused or not, and so for a kernel only if a * b is exact
//   multiply_add_by(a, p, i, c)    the same with float i of the four at p for b, for a constant i
//   add_exact_product(sum, a, half, f)     sum + f times that half of a's lanes, as doubles that need no rounding
//   sum_floats(v)          the sum of the lanes, in any order: the same holds
//   largest_float(v)       the largest of the lanes; any, if one is NaN
//   sum_lanes(v)           the sum of the lanes
//   bit_mask(bytes, bit)   that bit of each of 64 bytes
#pragma once

#if defined(BS_SIMD_AVX512)
#include "avx512.h"
#elif defined(BS_SIMD_AVX2)
#include "avx2.h"
#elif defined(BS_SIMD_NEON)
#include "neon.h"
#else
#include "portable.h"
#endif

#if !defined(BS_SIMD_NEON)
BS_INLINE vfloat multiply_add_by(vfloat a, const void * p, int i, vfloat c) {
    return multiply_add(a, (vfloat) splat_from((const float *) p + i), c);
}
#endif

#if !defined(HAS_DOT_BY_LANE)
BS_INLINE vint dot4_by(vint sum, vint codes, const int8_t * p, int i) {
    return dot4(sum, codes, splat_from(p + 4 * i));
}
#endif
