// The primitives of simd.h in AArch64 NEON. BS_SIMD_DOT adds SDOT, and BS_SIMD_PAIRS adds SMMLA.
#pragma once

#if defined(__aarch64__)

#define VECTOR_BYTES 16
#define REGISTERS 32
#include "vector.h"
#include "plain_doubles.h"
#include "plain_gather.h"

#include <arm_neon.h>

#define U8(v) ((uint8x16_t) (v))
#define S8(v) ((int8x16_t) (v))
#define S16(v) ((int16x8_t) (v))
#define S32(v) ((int32x4_t) (v))

enum { HAS_SELECT = 1 };

BS_INLINE vint xor3(vint a, vint b, vint c) { return (a ^ b) ^ c; }
BS_INLINE vint majority(vint a, vint b, vint c) { return (vint) vbslq_u8(U8(a ^ b), U8(c), U8(a)); }

BS_INLINE void swap_bits(vint * a, vint * b, int shift, uint8_t mask) {
    const uint8x16_t up = U8(shift_up(*b, shift)), down = U8(shift_down(*a, shift)), m = vdupq_n_u8(mask);
    *a = (vint) vbslq_u8(m, U8(*a), up);
    *b = (vint) vbslq_u8(m, down, U8(*b));
}

BS_INLINE vint zip_low8(vint a, vint b) { return (vint) vzip1q_u8(U8(a), U8(b)); }
BS_INLINE vint zip_high8(vint a, vint b) { return (vint) vzip2q_u8(U8(a), U8(b)); }
BS_INLINE vint zip_low16(vint a, vint b) { return (vint) vzip1q_s16(S16(a), S16(b)); }
BS_INLINE vint zip_high16(vint a, vint b) { return (vint) vzip2q_s16(S16(a), S16(b)); }
BS_INLINE vint zip_low32(vint a, vint b) { return (vint) vzip1q_s32(S32(a), S32(b)); }
BS_INLINE vint zip_high32(vint a, vint b) { return (vint) vzip2q_s32(S32(a), S32(b)); }

BS_INLINE vint madd16(vint sum, vint a, vint b) {
    return sum +
           (vint) vpaddq_s32(vmull_s16(vget_low_s16(S16(a)), vget_low_s16(S16(b))), vmull_high_s16(S16(a), S16(b)));
}

#if defined(BS_SIMD_DOT)
BS_INLINE vint dot4(vint sum, vint codes, vint x) { return (vint) vdotq_s32(S32(sum), S8(codes), S8(x)); }
BS_INLINE vint dot4_total(vint sum) { return sum; }

#define HAS_DOT_BY_LANE
BS_INLINE vint dot4_by(vint sum, vint codes, const int8_t * p, int i) {
    const int8x16_t x = vld1q_s8(p);
    return (vint) (i == 0   ? vdotq_laneq_s32(S32(sum), S8(codes), x, 0)
                   : i == 1 ? vdotq_laneq_s32(S32(sum), S8(codes), x, 1)
                   : i == 2 ? vdotq_laneq_s32(S32(sum), S8(codes), x, 2)
                            : vdotq_laneq_s32(S32(sum), S8(codes), x, 3));
}
#else
BS_INLINE vint dot4(vint sum, vint codes, vint x) {
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(S8(codes)), vget_low_s8(S8(x))), vmull_high_s8(S8(codes), S8(x)));
    return (vint) vaddq_s16(S16(sum), pairs);
}
BS_INLINE vint dot4_total(vint sum) { return (vint) vpaddlq_s16(S16(sum)); }
#endif

#if defined(BS_SIMD_PAIRS)
BS_INLINE vint dot8_pairs(vint sum, vint a, vint b) { return (vint) vmmlaq_s32(S32(sum), S8(a), S8(b)); }
BS_INLINE vint zip_low64(vint a, vint b) { return (vint) vzip1q_s64((int64x2_t) a, (int64x2_t) b); }
BS_INLINE vint zip_high64(vint a, vint b) { return (vint) vzip2q_s64((int64x2_t) a, (int64x2_t) b); }
#endif

enum { WIDE_BIAS = 0 };
BS_INLINE vint wide_operand(vint bytes, vint x) {
    (void) x;
    return bytes;
}
BS_INLINE vint wide_dot4(vint sum, vint operand, vint x) {
    if (HAS_DOT) {
        return dot4(sum, operand, x);
    }
    return sum + dot4_total(dot4(splat(0), operand, x));
}

BS_INLINE vint lookup16(const uint8_t * table, vint i) { return (vint) vqtbl1q_u8(vld1q_u8(table), U8(i)); }
BS_INLINE vint load_rows(const char * p, size_t stride) {
    (void) stride;
    return load(p);
}
BS_INLINE vint load_widened(const int8_t * p) { return (vint) vmovl_s8(vld1_s8(p)); }
BS_INLINE vfloat load_halves(const uint16_t * p) { return (vfloat) vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
BS_INLINE vfloat splat_half(const uint16_t * p) { return (vfloat) vcvt_f32_f16(vreinterpret_f16_u16(vld1_dup_u16(p))); }
BS_INLINE vint load_int8s(const int8_t * p) {
    return (vint) vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8(S8(splat_from(p))))));
}
BS_INLINE vint load_uint16s(const uint16_t * p) { return (vint) vmovl_u16(vld1_u16(p)); }
BS_INLINE vfloat larger(vfloat a, vfloat b) { return (vfloat) vmaxq_f32((float32x4_t) a, (float32x4_t) b); }
BS_INLINE vlong load_shorts(const int16_t * p) { return (vlong) { p[0], p[1] }; }
BS_INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) {
    return (vfloat) vfmaq_f32((float32x4_t) c, (float32x4_t) a, (float32x4_t) b);
}
BS_INLINE vfloat multiply_add_by(vfloat a, const void * p, int i, vfloat c) {
    const float32x4_t sum = (float32x4_t) c, each = (float32x4_t) a, four = (float32x4_t) load(p);
    return (vfloat) (i == 0   ? vfmaq_laneq_f32(sum, each, four, 0)
                     : i == 1 ? vfmaq_laneq_f32(sum, each, four, 1)
                     : i == 2 ? vfmaq_laneq_f32(sum, each, four, 2)
                              : vfmaq_laneq_f32(sum, each, four, 3));
}
BS_INLINE float sum_floats(vfloat v) { return vaddvq_f32((float32x4_t) v); }
BS_INLINE float largest_float(vfloat v) { return vmaxvq_f32((float32x4_t) v); }
BS_INLINE int32_t sum_lanes(vint v) { return vaddvq_s32(S32(v)); }

BS_INLINE uint8x16_t bit_of_byte(void) { return vreinterpretq_u8_u64(vdupq_n_u64(BIT_J_OF_BYTE_J)); }

BS_INLINE vint ones_where(uint64_t bits) {
    const uint8x16_t own = vcombine_u8(vdup_n_u8((uint8_t) bits), vdup_n_u8((uint8_t) (bits >> 8)));
    return (vint) vminq_u8(vandq_u8(own, bit_of_byte()), vdupq_n_u8(1));
}

BS_INLINE uint64_t bit_mask(const uint8_t * bytes, int bit) {
    uint8x16_t set[4];
    for (int i = 0; i < 4; i++) {
        set[i] = vandq_u8(vtstq_u8(vld1q_u8(bytes + 16 * i), vdupq_n_u8((uint8_t) (1 << bit))), bit_of_byte());
    }
    const uint8x16_t pairs = vpaddq_u8(vpaddq_u8(set[0], set[1]), vpaddq_u8(set[2], set[3]));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(pairs, pairs)), 0);
}

#endif
