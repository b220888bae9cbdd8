// simd.h's gather for instruction sets that have none.
#pragma once

#include "vector.h"

BS_INLINE vint gather(const void * table, vint index) {
    int32_t out[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        memcpy(out + lane, (const char *) table + 4 * index[lane], 4);
    }
    return load(out);
}
