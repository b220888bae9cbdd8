// The bandwidth probe: reads `bytes` as interleaved sequential streams, prefetching `ahead` bytes on if that is not 0.
#pragma once

static uint64_t read_streams(const char * memory, size_t bytes, int streams, size_t ahead) {
    const size_t length = bytes / (size_t) streams / 256 * 256;
    vint seen = { 0 };
    for (size_t at = 0; at < length; at += 256) {
        for (int k = 0; k < streams; k++) {
            const char * p = memory + (size_t) k * length + at;
            BS_UNROLL for (int line = 0; line < 256; line += 64) {
                if (ahead >= FETCH_AHEAD) __builtin_prefetch(p + ahead + line, 0, 2);
                else if (ahead) __builtin_prefetch(p + ahead + line, 0, 3);
                BS_UNROLL for (int i = 0; i < 64; i += VECTOR_BYTES) seen ^= load(p + line + i);
            }
        }
    }
    return (uint64_t) sum_lanes(seen & 1);
}
