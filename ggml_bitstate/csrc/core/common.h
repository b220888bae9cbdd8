// Macros that every file uses.
#pragma once

#include "../include/bitstate.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

#define BS_INLINE static inline __attribute__((always_inline))
#define BS_APART static __attribute__((noinline))  // a large body that its callers should not pay to enter
#if defined(BS_SIMDE)
#define BS_UNROLL  // emulated intrinsics take minutes to compile when unrolled
#elif defined(__clang__)
#define BS_UNROLL _Pragma("clang loop unroll(full)")  // given a count, Clang unrolls before it knows the bounds
#else
#define BS_UNROLL _Pragma("GCC unroll 16")
#endif
#define BS_UNROLL_4 _Pragma("GCC unroll 4")

#define BS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define BS_CEIL(a, b) (((a) + (b) - 1) / (b))
#define BS_PAD(n) (BS_CEIL(n, BS_ALIGN) * BS_ALIGN)
#define BS_COUNT(array) (sizeof(array) / sizeof *(array))
#define BS_IS_ALIGNED(pointer, bytes) ((uintptr_t) (pointer) % (bytes) == 0)

enum {
    CACHE_LINE = 64,
    HALF_GROUP = BS_GROUP / 2,  // the brief's Tile64
};

// The masks of a bit transpose, within a byte.
enum { EVEN_BITS = 0x55, EVEN_PAIRS = 0x33, LOW_NIBBLE = 0x0f };

BS_INLINE uint64_t without_lowest_bit(uint64_t bits) { return bits & (bits - 1); }

// The next `bytes` of a buffer of which `*used` are taken. With no `base`, it only counts.
BS_INLINE void * bs_take(void * base, size_t * used, size_t bytes) {
    void * at = base ? (char *) base + *used : NULL;
    *used += BS_PAD(bytes);
    return at;
}

BS_INLINE void bs_barrier(const bs_team * team) {
    if (team->nth > 1) {
        team->barrier(team->context);
    }
}

// Charges the time since the last lap to `stage`.
BS_INLINE void bs_lap(bs_probe * probe, int stage) {
    if (probe) {
        const uint64_t now = bs_ticks();
        probe->ticks[stage] += now - probe->mark;
        probe->mark = now;
    }
}
