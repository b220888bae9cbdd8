// dot.c's primitives in AArch64 NEON, with SDOT where the compiler's flags allow it.
#pragma once

#if defined(__aarch64__)

#include "../core/floats.h"
#include "blocks.h"

#include <arm_neon.h>

typedef float32x4x2_t lanes;
typedef uint8x16x2_t codes32;

BS_INLINE lanes no_lanes(void) { return (lanes) { { vdupq_n_f32(0), vdupq_n_f32(0) } }; }
BS_INLINE float half(uint16_t h) {
    __fp16 f;
    memcpy(&f, &h, 2);
    return (float) f;
}

BS_INLINE int32x4_t dot4(int32x4_t sum, int8x16_t w, int8x16_t x) {
#if defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, w, x);
#else
    return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)));
#endif
}

BS_INLINE lanes add_block(lanes sum, float scale, const uint8_t * codes, const int8_t * x) {
    BS_UNROLL
    for (int h = 0; h < 2; h++) {
        uint8x16_t packed = vld1q_u8(codes + 16 * h);
        int32x4_t dot = vdupq_n_s32(0);
        BS_UNROLL
        for (int s = 0; s < 4; s++, packed = vshrq_n_u8(packed, 2)) {
            dot = dot4(dot, vreinterpretq_s8_u8(vandq_u8(packed, vdupq_n_u8(3))), vld1q_s8(x + 32 * s + 16 * h));
        }
        sum.val[h] = vfmaq_n_f32(sum.val[h], vcvtq_f32_s32(dot), scale);
    }
    return sum;
}

BS_INLINE lanes add_product(lanes sum, float scale, codes32 codes, const int8_t * x) {
    BS_UNROLL
    for (int h = 0; h < 2; h++) {
        const int8x16_t w = vsubq_s8(vreinterpretq_s8_u8(codes.val[h]), vdupq_n_s8(1));
        sum.val[h] = vfmaq_n_f32(sum.val[h], vcvtq_f32_s32(dot4(vdupq_n_s32(0), w, vld1q_s8(x + 16 * h))), scale);
    }
    return sum;
}

// The leading digit of each byte times its power of 3: (3 * fraction) >> 8, without leaving 8 bits.
BS_INLINE uint8x16_t leading_digits(uint8x16_t bytes, uint8x16_t power) {
    const uint8x16_t fraction = vmulq_u8(bytes, power);
    return vshrq_n_u8(vhaddq_u8(fraction, vshrq_n_u8(fraction, 1)), 6);
}

BS_INLINE void ptq1_0_codes(const bs_ptq1_0 * block, codes32 codes[4]) {
    static const uint8_t LAST[16] = { 81, 81, 81, 81, 81, 81, 81, 81, 1, 1, 3, 3, 9, 9, 27, 27 };
    uint16_t two;
    memcpy(&two, block->four, 2);
    const uint8x16_t wide = vld1q_u8(block->five);
    const uint8x8_t eight = vld1_u8(block->five + 16);
    uint8_t power = 1;
    BS_UNROLL
    for (int n = 0; n < 5; n++, power *= 3) {
        codes[n / 2].val[n % 2] = leading_digits(wide, vdupq_n_u8(power));
    }
    codes[2].val[1] = leading_digits(vcombine_u8(eight, eight), vcombine_u8(vdup_n_u8(1), vdup_n_u8(3)));
    codes[3].val[0] = leading_digits(vcombine_u8(eight, eight), vcombine_u8(vdup_n_u8(9), vdup_n_u8(27)));
    codes[3].val[1] = leading_digits(vcombine_u8(eight, vreinterpret_u8_u16(vdup_n_u16(two))), vld1q_u8(LAST));
}

#endif
