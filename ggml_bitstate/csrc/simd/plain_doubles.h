// simd.h's arithmetic on doubles, lane by lane.
#pragma once

#include "vector.h"

BS_INLINE vdouble add_exact_product(vdouble sum, vint a, int half, double factor) {
    for (int lane = 0; lane < LANES / 2; lane++) {
        sum[lane] += a[half * LANES / 2 + lane] * factor;
    }
    return sum;
}
