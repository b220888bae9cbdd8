// The passes of a Hadamard transform, several at a time in registers.
//
// A pass turns each pair of values a and b that are `distance` apart into (a + b) * factor and (a - b) * factor. Every
// value meets the distances in ascending order, so every instruction set gives the same bits.
#pragma once

#include "../simd/simd.h"

// The distances within a vector, from `least` on.
BS_INLINE vfloat butterflies_within(vfloat v, int least, float factor) {
    BS_UNROLL
    for (int distance = least; distance < LANES; distance *= 2) {
        vfloat partner = v;
        vuint sign;
        BS_UNROLL
        for (int i = 0; i < LANES; i++) {
            partner[i] = v[i ^ distance];
            sign[i] = i & distance ? ~(uint32_t) FLOAT_MAGNITUDE : 0;
        }
        v = (partner + (vfloat) ((vuint) v ^ sign)) * factor;
    }
    return v;
}

// `passes` passes over `count` floats, from `distance` on. Any distance within a vector from `least` on comes first.
BS_INLINE void butterfly_passes(float * x, int64_t count, int least, int64_t distance, int passes, float factor) {
    const int vectors = 1 << passes;
    for (float * run = x; run < x + count; run += distance * vectors) {
        for (float * first = run; first < run + distance; first += LANES) {
            vfloat v[8];
            BS_UNROLL
            for (int i = 0; i < vectors; i++) {
                v[i] = butterflies_within((vfloat) load(first + i * distance), least, factor);
            }
            BS_UNROLL
            for (int apart = 1; apart < vectors; apart *= 2) {
                BS_UNROLL
                for (int i = 0; i < vectors; i++) {
                    if (!(i & apart)) {
                        const vfloat sum = v[i] + v[i + apart];
                        v[i + apart] = (v[i] - v[i + apart]) * factor;
                        v[i] = sum * factor;
                    }
                }
            }
            BS_UNROLL
            for (int i = 0; i < vectors; i++) {
                store(first + i * distance, (vint) v[i]);
            }
        }
    }
}

// Every distance from `distance` on that is under `count`.
BS_INLINE void remaining_passes(float * x, int64_t count, int64_t distance, float factor) {
    for (; 8 * distance <= count; distance *= 8) {
        butterfly_passes(x, count, LANES, distance, 3, factor);
    }
    if (4 * distance == count) {
        butterfly_passes(x, count, LANES, distance, 2, factor);
    } else if (2 * distance == count) {
        butterfly_passes(x, count, LANES, distance, 1, factor);
    }
}

// Every distance from `least` on. Both are powers of two, `least` is at most LANES, and `count` is four vectors or
// more.
BS_INLINE void butterflies(float * x, int64_t count, int least, float factor) {
    const int64_t cached = BS_MIN(count, 256 * LANES);  // floats that go through their first passes together
    for (float * part = x; part < x + count; part += cached) {
        butterfly_passes(part, cached, least, LANES, 2, factor);
        remaining_passes(part, cached, 4 * LANES, factor);
    }
    remaining_passes(x, count, cached, factor);
}

static void hadamard_of(const float * x, float * y, int64_t width) {
    const float scale = 1 / sqrtf((float) width);
    for (int64_t i = 0; i < width; i += LANES) {
        store(y + i, (vint) ((vfloat) load(x + i) * scale));
    }
    butterflies(y, width, 1, 1);
}
