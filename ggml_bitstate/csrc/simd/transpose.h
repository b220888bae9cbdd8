// Transposing, for any instruction set.
#pragma once

#include "simd.h"

// Four values from each of LANES rows, which are `stride` bytes apart, become four vectors with a lane for each row.
BS_INLINE void load_transposed(const void * first, size_t stride, vint out[4]) {
    vint in[4];
    BS_UNROLL
    for (size_t i = 0; i < 4; i++) {
        in[i] = load_rows((const char *) first + i * stride, 4 * stride);
    }
    const vint low[2] = { zip_low32(in[0], in[2]), zip_low32(in[1], in[3]) };
    const vint high[2] = { zip_high32(in[0], in[2]), zip_high32(in[1], in[3]) };
    out[0] = zip_low32(low[0], low[1]);
    out[1] = zip_high32(low[0], low[1]);
    out[2] = zip_low32(high[0], high[1]);
    out[3] = zip_high32(high[0], high[1]);
}
