// The primitives of simd.h in AVX2, and with BS_SIMD_DOT, in AVX-VNNI.
#pragma once

#if defined(__x86_64__)

#define VECTOR_BYTES 32
#define REGISTERS 16
#include "vector.h"
#include "plain_logic.h"
#include "x86.h"

#define M(v) ((__m256i) (v))

BS_INLINE vint zip_low8(vint a, vint b) { return (vint) _mm256_unpacklo_epi8(M(a), M(b)); }
BS_INLINE vint zip_high8(vint a, vint b) { return (vint) _mm256_unpackhi_epi8(M(a), M(b)); }
BS_INLINE vint zip_low16(vint a, vint b) { return (vint) _mm256_unpacklo_epi16(M(a), M(b)); }
BS_INLINE vint zip_high16(vint a, vint b) { return (vint) _mm256_unpackhi_epi16(M(a), M(b)); }
BS_INLINE vint zip_low32(vint a, vint b) { return (vint) _mm256_unpacklo_epi32(M(a), M(b)); }
BS_INLINE vint zip_high32(vint a, vint b) { return (vint) _mm256_unpackhi_epi32(M(a), M(b)); }

#if defined(BS_SIMD_DOT)
BS_INLINE vint madd16(vint sum, vint a, vint b) { return (vint) _mm256_dpwssd_epi32(M(sum), M(a), M(b)); }
BS_INLINE vint dot4(vint sum, vint codes, vint x) { return (vint) _mm256_dpbusd_epi32(M(sum), M(codes), M(x)); }
BS_INLINE vint dot4_total(vint sum) { return sum; }

enum { WIDE_BIAS = 128 };
BS_INLINE vint wide_operand(vint bytes, vint x) {
    (void) x;
    return bytes ^ splat_bytes(WIDE_BIAS);
}
BS_INLINE vint wide_dot4(vint sum, vint operand, vint x) { return dot4(sum, operand, x); }
#else
BS_INLINE vint madd16(vint sum, vint a, vint b) { return sum + (vint) _mm256_madd_epi16(M(a), M(b)); }
BS_INLINE vint dot4(vint sum, vint codes, vint x) {
    return in_order((vint) _mm256_add_epi16(M(sum), _mm256_maddubs_epi16(M(codes), M(x))));
}
BS_INLINE vint dot4_total(vint sum) { return (vint) _mm256_madd_epi16(M(sum), _mm256_set1_epi16(1)); }

// With the sign of x moved to the bytes, a pair of products cannot saturate.
enum { WIDE_BIAS = 0 };
BS_INLINE vint wide_operand(vint bytes, vint x) { return (vint) _mm256_sign_epi8(M(bytes), M(x)); }
BS_INLINE vint wide_dot4(vint sum, vint operand, vint x) {
    return in_order(sum + dot4_total((vint) _mm256_maddubs_epi16(_mm256_abs_epi8(M(x)), M(operand))));
}
#endif

BS_INLINE __m128i load16(const void * p) { return _mm_loadu_si128((const __m128i *) p); }
BS_INLINE vint lookup16(const uint8_t * table, vint i) {
    return (vint) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load16(table)), M(i));
}
BS_INLINE vint load_rows(const char * p, size_t stride) {
    return (vint) _mm256_inserti128_si256(_mm256_castsi128_si256(load16(p)), load16(p + stride), 1);
}
BS_INLINE vint load_widened(const int8_t * p) { return (vint) _mm256_cvtepi8_epi16(load16(p)); }
BS_INLINE vlong load_shorts(const int16_t * p) {
    return (vlong) _mm256_cvtepi16_epi64(_mm_loadl_epi64((const __m128i *) p));
}
BS_INLINE vint load_int8s(const int8_t * p) {
    return (vint) _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *) p));
}
BS_INLINE vint load_uint16s(const uint16_t * p) { return (vint) _mm256_cvtepu16_epi32(load16(p)); }
BS_INLINE vfloat load_halves(const uint16_t * p) { return (vfloat) _mm256_cvtph_ps(load16(p)); }
BS_INLINE vfloat splat_half(const uint16_t * p) { return (vfloat) _mm256_cvtph_ps(_mm_set1_epi16((int16_t) *p)); }
BS_INLINE vfloat larger(vfloat a, vfloat b) { return (vfloat) _mm256_max_ps(a, b); }
BS_INLINE vint gather(const void * table, vint i) {
    return (vint) _mm256_i32gather_epi32((const int *) table, M(i), 4);
}

BS_INLINE vint ones_where(uint64_t bits) {
    const __m256i spread = _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
    const __m256i own = _mm256_shuffle_epi8(_mm256_set1_epi32((int32_t) bits), spread);
    return (vint) _mm256_min_epu8(_mm256_and_si256(own, _mm256_set1_epi64x((int64_t) BIT_J_OF_BYTE_J)),
                                  _mm256_set1_epi8(1));
}

BS_INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return (vfloat) _mm256_fmadd_ps(a, b, c); }

BS_INLINE vdouble add_exact_product(vdouble sum, vint a, int half, double factor) {
    const __m128i own = half ? _mm256_extracti128_si256(M(a), 1) : _mm256_castsi256_si128(M(a));
    return (vdouble) _mm256_fmadd_pd(_mm256_cvtepi32_pd(own), _mm256_set1_pd(factor), sum);
}
BS_INLINE float sum_floats(vfloat v) {
    __m128 sum = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
    return sum[0] + sum[1];
}

BS_INLINE float largest_float(vfloat v) {
    __m128 top = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    top = _mm_max_ps(top, _mm_movehl_ps(top, top));
    return _mm_cvtss_f32(_mm_max_ss(top, _mm_movehdup_ps(top)));
}

BS_INLINE int32_t sum_lanes(vint v) {
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(M(v)), _mm256_extracti128_si256(M(v), 1));
    sum = _mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_srli_epi64(sum, 32)));
}

BS_INLINE uint64_t bit_mask(const uint8_t * bytes, int bit) {
    const uint64_t low = (uint32_t) _mm256_movemask_epi8(M(shift_up(load(bytes), 7 - bit)));
    return low | (uint64_t) (uint32_t) _mm256_movemask_epi8(M(shift_up(load(bytes + 32), 7 - bit))) << 32;
}

#endif
