// The bandwidth probe: reads `bytes` as interleaved sequential streams, prefetching `ahead` bytes on if that is not 0.
#pragma once

#include "../core/fetch.h"
#include "../simd/simd.h"

static uint64_t read_streams(const char * memory, size_t bytes, int streams, size_t ahead) {
    enum { STEP = 4 * CACHE_LINE };  // of one stream, before the next has its turn
    const size_t length = bytes / (size_t) streams / STEP * STEP;
    vint seen = { 0 };
    for (size_t at = 0; at < length; at += STEP) {
        for (int k = 0; k < streams; k++) {
            const char * p = memory + (size_t) k * length + at;
            BS_UNROLL
            for (int line = 0; line < STEP; line += CACHE_LINE) {
                if (ahead >= FETCH_AHEAD) {
                    fetch_to_l2(p + ahead + line);
                } else if (ahead) {
                    fetch_to_l1(p + ahead + line);
                }
                BS_UNROLL
                for (int i = 0; i < CACHE_LINE; i += VECTOR_BYTES) {
                    seen ^= load(p + line + i);
                }
            }
        }
    }
    return (uint64_t) sum_lanes(seen & 1);
}
