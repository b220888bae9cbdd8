// The primitives of simd.h in AVX-512 (F, BW, DQ, VL), and with BS_SIMD_DOT, with VNNI too.
#pragma once

#if defined(__x86_64__)

#define VECTOR_BYTES 64
#define REGISTERS 32
#include "vector.h"
#include "x86.h"

#define M(v) ((__m512i) (v))

enum { HAS_SELECT = 1 };

// Truth tables of three inputs, for vpternlog.
enum { XOR_OF_ALL = 0x96, MAJORITY = 0xe8, THIRD_CHOOSES_FIRST = 0xe4 };

// Each overwrites an operand that its caller no longer needs, which saves a copy.
BS_INLINE vint xor3(vint a, vint b, vint c) { return (vint) _mm512_ternarylogic_epi32(M(c), M(a), M(b), XOR_OF_ALL); }
BS_INLINE vint majority(vint a, vint b, vint c) { return (vint) _mm512_ternarylogic_epi32(M(a), M(b), M(c), MAJORITY); }

BS_INLINE void swap_bits(vint * a, vint * b, int shift, uint8_t mask) {
    const __m512i up = M(shift_up(*b, shift)), down = M(shift_down(*a, shift)), m = M(splat_bytes(mask));
    *a = (vint) _mm512_ternarylogic_epi32(M(*a), up, m, THIRD_CHOOSES_FIRST);
    *b = (vint) _mm512_ternarylogic_epi32(down, M(*b), m, THIRD_CHOOSES_FIRST);
}

BS_INLINE vint zip_low8(vint a, vint b) { return (vint) _mm512_unpacklo_epi8(M(a), M(b)); }
BS_INLINE vint zip_high8(vint a, vint b) { return (vint) _mm512_unpackhi_epi8(M(a), M(b)); }
BS_INLINE vint zip_low16(vint a, vint b) { return (vint) _mm512_unpacklo_epi16(M(a), M(b)); }
BS_INLINE vint zip_high16(vint a, vint b) { return (vint) _mm512_unpackhi_epi16(M(a), M(b)); }
BS_INLINE vint zip_low32(vint a, vint b) { return (vint) _mm512_unpacklo_epi32(M(a), M(b)); }
BS_INLINE vint zip_high32(vint a, vint b) { return (vint) _mm512_unpackhi_epi32(M(a), M(b)); }

#if defined(BS_SIMD_DOT)
BS_INLINE vint madd16(vint sum, vint a, vint b) { return (vint) _mm512_dpwssd_epi32(M(sum), M(a), M(b)); }
BS_INLINE vint dot4(vint sum, vint codes, vint x) { return (vint) _mm512_dpbusd_epi32(M(sum), M(codes), M(x)); }
BS_INLINE vint dot4_total(vint sum) { return sum; }

enum { WIDE_BIAS = 128 };
BS_INLINE vint wide_operand(vint bytes, vint x) {
    (void) x;
    return bytes ^ splat_bytes(WIDE_BIAS);
}
BS_INLINE vint wide_dot4(vint sum, vint operand, vint x) { return dot4(sum, operand, x); }
#else
BS_INLINE vint madd16(vint sum, vint a, vint b) { return sum + (vint) _mm512_madd_epi16(M(a), M(b)); }
BS_INLINE vint dot4(vint sum, vint codes, vint x) {
    return in_order((vint) _mm512_add_epi16(M(sum), _mm512_maddubs_epi16(M(codes), M(x))));
}
BS_INLINE vint dot4_total(vint sum) { return (vint) _mm512_madd_epi16(M(sum), _mm512_set1_epi16(1)); }

// With the sign of x moved to the bytes, a pair of products cannot saturate.
enum { WIDE_BIAS = 0 };
BS_INLINE vint wide_operand(vint bytes, vint x) {
    return (vint) _mm512_mask_sub_epi8(M(bytes), _mm512_movepi8_mask(M(x)), _mm512_setzero_si512(), M(bytes));
}
BS_INLINE vint wide_dot4(vint sum, vint operand, vint x) {
    return in_order(sum + dot4_total((vint) _mm512_maddubs_epi16(_mm512_abs_epi8(M(x)), M(operand))));
}
#endif

BS_INLINE __m128i load16(const void * p) { return _mm_loadu_si128((const __m128i *) p); }
BS_INLINE vint lookup16(const uint8_t * table, vint i) {
    return (vint) _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load16(table)), M(i));
}

BS_INLINE __m256i load32(const void * p) { return _mm256_loadu_si256((const __m256i *) p); }
BS_INLINE vint load_rows(const char * p, size_t stride) {
    __m512i rows = _mm512_castsi128_si512(load16(p));
    rows = _mm512_inserti32x4(rows, load16(p + stride), 1);
    rows = _mm512_inserti32x4(rows, load16(p + 2 * stride), 2);
    return (vint) _mm512_inserti32x4(rows, load16(p + 3 * stride), 3);
}
BS_INLINE vint load_widened(const int8_t * p) { return (vint) _mm512_cvtepi8_epi16(load32(p)); }
BS_INLINE vlong load_shorts(const int16_t * p) { return (vlong) _mm512_cvtepi16_epi64(load16(p)); }
BS_INLINE vint load_int8s(const int8_t * p) { return (vint) _mm512_cvtepi8_epi32(load16(p)); }
BS_INLINE vint load_uint16s(const uint16_t * p) { return (vint) _mm512_cvtepu16_epi32(load32(p)); }
BS_INLINE vfloat load_halves(const uint16_t * p) { return (vfloat) _mm512_cvtph_ps(load32(p)); }
BS_INLINE vfloat splat_half(const uint16_t * p) { return (vfloat) _mm512_cvtph_ps(_mm256_set1_epi16((int16_t) *p)); }
BS_INLINE vfloat larger(vfloat a, vfloat b) { return (vfloat) _mm512_max_ps(a, b); }
BS_INLINE vint gather(const void * table, vint i) { return (vint) _mm512_i32gather_epi32(M(i), table, 4); }
BS_INLINE vint ones_where(uint64_t bits) { return (vint) _mm512_maskz_mov_epi8(bits, _mm512_set1_epi8(1)); }
BS_INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return (vfloat) _mm512_fmadd_ps(a, b, c); }
BS_INLINE vdouble add_exact_product(vdouble sum, vint a, int half, double factor) {
    const __m256i own = half ? _mm512_extracti64x4_epi64(M(a), 1) : _mm512_castsi512_si256(M(a));
    return (vdouble) _mm512_fmadd_pd(_mm512_cvtepi32_pd(own), _mm512_set1_pd(factor), sum);
}
BS_INLINE float sum_floats(vfloat v) { return _mm512_reduce_add_ps(v); }
BS_INLINE float largest_float(vfloat v) { return _mm512_reduce_max_ps(v); }
BS_INLINE int32_t sum_lanes(vint v) { return _mm512_reduce_add_epi32(M(v)); }
BS_INLINE uint64_t bit_mask(const uint8_t * bytes, int bit) {
    return _mm512_movepi8_mask(M(shift_up(load(bytes), 7 - bit)));
}

#endif
