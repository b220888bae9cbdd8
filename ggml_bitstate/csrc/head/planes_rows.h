// The planes head's inner loops; planes.c describes the format.
#pragma once

#include "../core/fetch.h"
#include "../simd/simd.h"

enum { HEAD_PLANES = 8, HIGH_PLANES = 5 };

// One row's eight trits, as the numbers that planes 0-4 and planes 5-7 spell. Keeping v times the scale avoids a
// division.
static void encode_planes(const float * restrict w, int64_t cols, float scale, int8_t * restrict high,
                          int8_t * restrict low) {
    const double s = scale, edge = s / 2;
    for (int64_t j = 0; j < cols; j++) {
        double v = w[j], number[2] = { 0, 0 };
        BS_UNROLL
        for (int plane = 0; plane < HEAD_PLANES; plane++) {
            const double trit = (v > edge ? 1.0 : 0.0) - (v < -edge ? 1.0 : 0.0);
            v = 3 * (v - trit * s);
            number[plane >= HIGH_PLANES] = 3 * number[plane >= HIGH_PLANES] + trit;
        }
        high[j] = (int8_t) (int32_t) number[0];
        low[j] = (int8_t) (int32_t) number[1];
    }
}

// Rows of int8 digits against int16 activations. `cols` is a multiple of 64.
static void digit_dots(const int8_t * digits, int64_t cols, int64_t rows, const int16_t * h, int64_t * dots) {
    enum { RUN = 512 };  // 121 * 32767 * RUN fits 31 bits
    assert(cols % CACHE_LINE == 0);
    for (int64_t row = 0; row < rows; row++, digits += cols) {
        int64_t total = 0;
        for (int64_t first = 0; first < cols; first += RUN) {
            vint sum[2] = { { 0 }, { 0 } };
            for (int64_t j = first; j < BS_MIN(first + RUN, cols); j += CACHE_LINE) {
                fetch_ahead(digits + j, 1);
                BS_UNROLL
                for (int k = 0; k < 2 * CACHE_LINE / VECTOR_BYTES; k++) {
                    const int64_t at = j + k * VECTOR_BYTES / 2;
                    sum[k % 2] = madd16(sum[k % 2], load_widened(digits + at), load(h + at));
                }
            }
            total += sum_lanes(sum[0] + sum[1]);
        }
        dots[row] = total;
    }
}
