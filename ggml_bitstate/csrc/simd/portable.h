// The primitives of simd.h in C with no intrinsics: the definition that every other instruction set must match.
#pragma once

#define VECTOR_BYTES 16
#define REGISTERS 16
#include "bytes16.h"
#include "vector.h"
#include "plain_doubles.h"
#include "plain_gather.h"
#include "plain_logic.h"

BS_INLINE vint zip_low8(vint a, vint b) { return (vint) ZIP_LOW8(a, b); }
BS_INLINE vint zip_high8(vint a, vint b) { return (vint) ZIP_HIGH8(a, b); }
BS_INLINE vint zip_low16(vint a, vint b) { return (vint) ZIP_LOW16(a, b); }
BS_INLINE vint zip_high16(vint a, vint b) { return (vint) ZIP_HIGH16(a, b); }
BS_INLINE vint zip_low32(vint a, vint b) { return (vint) { a[0], b[0], a[1], b[1] }; }
BS_INLINE vint zip_high32(vint a, vint b) { return (vint) { a[2], b[2], a[3], b[3] }; }

// The signed field of `bits` bits at `at`, in each lane.
BS_INLINE vint field(vint v, int at, int bits) { return shift_up(v, 32 - at - bits) >> (32 - bits); }

BS_INLINE vint madd16(vint sum, vint a, vint b) {
    return sum + field(a, 0, 16) * field(b, 0, 16) + field(a, 16, 16) * field(b, 16, 16);
}

BS_INLINE vint dot4(vint sum, vint codes, vint x) {
    const vshort even = (vshort) ((vword) x << 8) >> 8, odd = (vshort) x >> 8;
    return (vint) ((vshort) sum + ((vshort) codes & 255) * even + ((vshort) codes >> 8) * odd);
}

BS_INLINE vint dot4_total(vint sum) { return field(sum, 0, 16) + field(sum, 16, 16); }

enum { WIDE_BIAS = 0 };
BS_INLINE vint wide_operand(vint bytes, vint x) {
    (void) x;
    return bytes;
}

BS_INLINE vint wide_dot4(vint sum, vint operand, vint x) {
    const vshort even = ((vshort) ((vword) operand << 8) >> 8) * ((vshort) ((vword) x << 8) >> 8);
    const vshort odd = ((vshort) operand >> 8) * ((vshort) x >> 8);
    return sum + dot4_total((vint) (even + odd));
}

BS_INLINE vint load_rows(const char * p, size_t stride) {
    (void) stride;
    return load(p);
}

BS_INLINE vint load_int8s(const int8_t * p) { return (vint) { p[0], p[1], p[2], p[3] }; }
BS_INLINE vint load_uint16s(const uint16_t * p) { return (vint) { p[0], p[1], p[2], p[3] }; }
BS_INLINE vfloat splat_half(const uint16_t * p) { return splat_float(bs_half_to_float(*p)); }
BS_INLINE vfloat larger(vfloat a, vfloat b) { return (vfloat) choose(a > b, (vint) a, (vint) b); }
BS_INLINE vlong load_shorts(const int16_t * p) { return (vlong) { p[0], p[1] }; }
BS_INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return a * b + c; }
BS_INLINE float sum_floats(vfloat v) { return (v[0] + v[1]) + (v[2] + v[3]); }
BS_INLINE float largest_float(vfloat v) { return BS_MAX(BS_MAX(v[0], v[1]), BS_MAX(v[2], v[3])); }
BS_INLINE int32_t sum_lanes(vint v) { return v[0] + v[1] + v[2] + v[3]; }

static inline vint lookup16(const uint8_t * table, vint index) {
    vbyte out;
    for (int i = 0; i < 16; i++) {
        out[i] = table[((vbyte) index)[i]];
    }
    return (vint) out;
}

static inline vint load_widened(const int8_t * p) {
    int16_t wide[8];
    for (int i = 0; i < 8; i++) {
        wide[i] = p[i];
    }
    return load(wide);
}

static inline vfloat load_halves(const uint16_t * p) {
    float wide[4];
    for (int i = 0; i < 4; i++) {
        wide[i] = bs_half_to_float(p[i]);
    }
    return (vfloat) load(wide);
}

static inline vint ones_where(uint64_t bits) {
    vbyte out;
    for (int i = 0; i < 16; i++) {
        out[i] = bits >> i & 1;
    }
    return (vint) out;
}

static inline uint64_t bit_mask(const uint8_t * bytes, int bit) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i++) {
        mask |= (uint64_t) (bytes[i] >> bit & 1) << i;
    }
    return mask;
}
