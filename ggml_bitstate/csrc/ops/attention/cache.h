// Reads keys and values of any type as floats, which hold all of them exactly.
#pragma once

#include "../../core/fetch.h"
#include "../../simd/simd.h"
#include "jobs.h"

// Q8_0 and Q4_0 have blocks of 32 codes, each after its fp16 scale.
enum {
    CACHE_BLOCK = 32,
    BLOCK_VECTORS = CACHE_BLOCK / LANES,
    Q8_0_BYTES = sizeof(uint16_t) + CACHE_BLOCK,
    Q4_0_BYTES = sizeof(uint16_t) + CACHE_BLOCK / 2,
};

// Runs a statement in which `TYPE` is a constant that equals `type`.
#define WITH_CONSTANT_TYPE(type, ...)                                                                                  \
    switch (type) {                                                                                                    \
        CASE_OF_TYPE(BS_CACHE_F32, __VA_ARGS__)                                                                        \
        CASE_OF_TYPE(BS_CACHE_F16, __VA_ARGS__)                                                                        \
        CASE_OF_TYPE(BS_CACHE_BF16, __VA_ARGS__)                                                                       \
        CASE_OF_TYPE(BS_CACHE_Q8_0, __VA_ARGS__)                                                                       \
        CASE_OF_TYPE(BS_CACHE_Q4_0, __VA_ARGS__)                                                                       \
    }
#define CASE_OF_TYPE(constant, ...)                                                                                    \
    case constant: {                                                                                                   \
        const int TYPE = constant;                                                                                     \
        __VA_ARGS__;                                                                                                   \
        break;                                                                                                         \
    }

BS_INLINE size_t cache_block_bytes(int type) {
    switch (type) {
    case BS_CACHE_F32:
        return CACHE_BLOCK * sizeof(float);
    case BS_CACHE_Q8_0:
        return Q8_0_BYTES;
    case BS_CACHE_Q4_0:
        return Q4_0_BYTES;
    default:
        return CACHE_BLOCK * sizeof(uint16_t);
    }
}

// Of the first `count` elements of a head.
BS_INLINE size_t cache_bytes(int type, int count) { return cache_block_bytes(type) * (size_t) count / CACHE_BLOCK; }

// Vector `v` of a block.
BS_INLINE vfloat read_cache(int type, const char * block, int v) {
    const uint16_t * halves = (const uint16_t *) block;
    const int8_t * codes = (const int8_t *) (halves + 1);
    const int at = v * LANES, half = CACHE_BLOCK / 2;
    switch (type) {
    case BS_CACHE_F32:
        return (vfloat) load((const float *) block + at);
    case BS_CACHE_F16:
        return load_halves(halves + at);
    case BS_CACHE_BF16:
        return (vfloat) shift_up(load_uint16s(halves + at), 16);
    case BS_CACHE_Q8_0:
        return to_float(load_int8s(codes + at)) * splat_half(halves);
    default:  // the first half of a block is in the low nibbles
        return to_float((load_int8s(codes + at % half) >> (at / half * 4) & LOW_NIBBLE) - 8) * splat_half(halves);
    }
}

BS_INLINE void widen_blocks(int type, const char * from, const char * next, int blocks, vfloat * to) {
    for (int b = 0; b < blocks; b++) {
        fetch_to_l2(next + (size_t) b * cache_block_bytes(type));
        BS_UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++) {
            to[b * BLOCK_VECTORS + v] = read_cache(type, from + (size_t) b * cache_block_bytes(type), v);
        }
    }
}

// The `count` elements at `from`, and then zeros up to `padded`, which is whole blocks. It reads no further.
// As many are fetched from `next`.
static void widen(int type, const char * from, const char * next, int count, int padded, vfloat * to) {
    int blocks = count / CACHE_BLOCK;
    WITH_CONSTANT_TYPE(type, widen_blocks(TYPE, from, next, blocks, to));
    if (count % CACHE_BLOCK) {
        float last[CACHE_BLOCK] = { 0 };
        memcpy(last, from + cache_bytes(type, blocks * CACHE_BLOCK), cache_bytes(type, count % CACHE_BLOCK));
        widen(type, (const char *) last, next + cache_bytes(type, count - 1), CACHE_BLOCK, CACHE_BLOCK,
              to + blocks++ * BLOCK_VECTORS);
    }
    for (int v = blocks * BLOCK_VECTORS; v < padded / LANES; v++) {
        to[v] = splat_float(0);
    }
}
