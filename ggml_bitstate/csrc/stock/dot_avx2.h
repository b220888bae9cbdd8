// dot.c's primitives in AVX2, with VNNI where the compiler's flags allow it.
#pragma once

#if defined(__x86_64__)

#include "../core/floats.h"
#include "blocks.h"

#include <immintrin.h>

typedef __m256 lanes;
typedef __m256i codes32;

BS_INLINE lanes no_lanes(void) { return _mm256_setzero_ps(); }
BS_INLINE float half(uint16_t h) { return _cvtsh_ss(h); }
BS_INLINE __m256i load32(const void * p) { return _mm256_loadu_si256((const __m256i *) p); }
BS_INLINE __m256i widen(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

BS_INLINE lanes add_block(lanes sum, float scale, const uint8_t * codes, const int8_t * x) {
    const __m256i packed = load32(codes);
    __m256i dot = _mm256_setzero_si256();
#if (defined(__AVX512VNNI__) && defined(__AVX512VL__)) || defined(__AVXVNNI__)
    BS_UNROLL
    for (int s = 0; s < 4; s++) {
        dot = _mm256_dpbusd_epi32(dot, _mm256_and_si256(_mm256_srli_epi16(packed, 2 * s), _mm256_set1_epi8(3)),
                                  load32(x + 32 * s));
    }
#else
    BS_UNROLL
    for (int s = 0; s < 4; s++) {
        const __m256i code = _mm256_and_si256(_mm256_srli_epi16(packed, 2 * s), _mm256_set1_epi8(3));
        dot = _mm256_add_epi16(dot, _mm256_maddubs_epi16(code, load32(x + 32 * s)));
    }
    dot = widen(dot);
#endif
    return _mm256_fmadd_ps(_mm256_set1_ps(scale), _mm256_cvtepi32_ps(dot), sum);
}

BS_INLINE lanes add_product(lanes sum, float scale, codes32 codes, const int8_t * x) {
    const __m256i q = load32(x);
    const __m256i dot =
        widen(_mm256_sub_epi16(_mm256_maddubs_epi16(codes, q), _mm256_maddubs_epi16(_mm256_set1_epi8(1), q)));
    return _mm256_fmadd_ps(_mm256_set1_ps(scale), _mm256_cvtepi32_ps(dot), sum);
}

// The leading digit of each byte times its power of 3. Neighbouring bytes share a power, given for each 16 bits.
BS_INLINE __m256i leading_digits(__m256i bytes, __m256i power) {
    const __m256i odd = _mm256_set1_epi16((int16_t) 0xff00);
    const __m256i low =
        _mm256_mulhi_epu16(_mm256_mullo_epi16(bytes, _mm256_slli_epi16(power, 8)), _mm256_set1_epi16(3));
    const __m256i high =
        _mm256_mulhi_epu16(_mm256_mullo_epi16(_mm256_and_si256(bytes, odd), power), _mm256_set1_epi16(3));
    return _mm256_or_si256(low, _mm256_slli_epi16(high, 8));
}

BS_INLINE __m256i powers(int16_t a, int16_t b, int16_t c, int16_t d) {
    return _mm256_setr_epi16(a, a, a, a, b, b, b, b, c, c, c, c, d, d, d, d);
}

BS_INLINE void ptq1_0_codes(const bs_ptq1_0 * block, codes32 codes[4]) {
    int64_t eight;
    int16_t two;
    memcpy(&eight, block->five + 16, 8);
    memcpy(&two, block->four, 2);
    const __m256i wide = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *) block->five));
    const __m256i narrow = _mm256_set1_epi64x(eight);
    codes[0] = leading_digits(wide, powers(1, 1, 3, 3));
    codes[1] = leading_digits(wide, powers(9, 9, 27, 27));
    codes[2] = leading_digits(_mm256_blend_epi32(wide, narrow, 0xf0), powers(81, 81, 1, 3));
    codes[3] = leading_digits(_mm256_blend_epi32(narrow, _mm256_set1_epi16(two), 0xc0),
                              _mm256_setr_epi16(9, 9, 9, 9, 27, 27, 27, 27, 81, 81, 81, 81, 1, 3, 9, 27));
}

#endif
