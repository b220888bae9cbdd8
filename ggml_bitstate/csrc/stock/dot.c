// The stock dot products. Every instruction set forms the same eight integer sums of a block (lane i takes bytes 4 i to
// 4 i + 3 of each 32) and adds them up in the same order, so their results are bit-identical.
#include "stock.h"

#include "../core/floats.h"
#include "blocks.h"

typedef struct {
    uint16_t d;
    int8_t q[32];
} q8_0;

// Each instruction set gives `lanes` (eight floats), `codes32` (32 codes), and:
//   add_block(sum, scale, codes, x)     sum + scale * (a PQ2_0 block's codes dot x), by lane
//   add_product(sum, scale, codes, x)   sum + scale * ((32 codes - 1) dot x), by lane
//   ptq1_0_codes(block, codes)          a PTQ1_0 block's 128 codes
#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include "dot_avx2.h"
#elif defined(__aarch64__) && !defined(BS_STOCK_PORTABLE)
#include "dot_neon.h"
#else
#include "dot_portable.h"
#endif

BS_INLINE float total(lanes a, lanes b) {
    float x[8], y[8];
    memcpy(x, &a, sizeof x);
    memcpy(y, &b, sizeof y);
    for (int i = 0; i < 8; i++) {
        x[i] += y[i];
    }
    for (int i = 0; i < 4; i++) {
        x[i] += x[i + 4];
    }
    return (x[0] + x[2]) + (x[1] + x[3]);
}

void bs_quantize_q8_128(const float * restrict x, void * restrict blocks, int64_t n) {
    for (bs_q8_128 * b = blocks; n > 0; n -= 128, b++, x += 128) {
        const float peak = peak_of(x, 128);
        int8_t q[128] = { 0 };
        int32_t sum = 0;
        if (peak > 0) {
            for (int j = 0; j < 128; j++) {
                q[j] = (int8_t) bits_of(fmaf(x[j] / peak, 127, ROUND_INTO_LOW_BITS));
                sum += q[j];
            }
        }
        for (int i = 0; i < 32; i++) {
            BS_UNROLL
            for (int s = 0; s < 4; s++) {
                b->q[32 * s + i] = q[4 * i + s];
            }
        }
        b->d = peak / 127;
        b->sum = b->d * (float) sum;
    }
}

void bs_dot_pq2_0_q8_128(int n, float * s, size_t bs, const void * vw, size_t bw, const void * vx, size_t bx, int nrc) {
    (void) bs;
    (void) bw;
    (void) bx;
    (void) nrc;
    const bs_pq2_0 * w = vw;
    const bs_q8_128 * x = vx;
    lanes sum[2] = { no_lanes(), no_lanes() };
    float ones[2] = { 0, 0 };  // codes are weight + 1
    for (int i = 0; i < n / 128; i += 2) {
        BS_UNROLL
        for (int k = 0; k < 2; k++) {
            if (i + k == n / 128) {
                break;
            }
            const float d = half(w[i + k].d);
            sum[k] = add_block(sum[k], d * x[i + k].d, w[i + k].codes, x[i + k].q);
            ones[k] = fmaf(d, x[i + k].sum, ones[k]);
        }
    }
    *s = total(sum[0], sum[1]) - (ones[0] + ones[1]);
}

void bs_dot_ptq1_0_q8_0(int n, float * s, size_t bs, const void * vw, size_t bw, const void * vx, size_t bx, int nrc) {
    (void) bs;
    (void) bw;
    (void) bx;
    (void) nrc;
    const q8_0 * x = vx;
    lanes sum[2] = { no_lanes(), no_lanes() };
    for (const bs_ptq1_0 * w = vw; n > 0; n -= 128, w++, x += 4) {
        const float d = half(w->d);
        codes32 codes[4];
        ptq1_0_codes(w, codes);
        BS_UNROLL
        for (int k = 0; k < 4; k++) {
            sum[k % 2] = add_product(sum[k % 2], d * half(x[k].d), codes[k], x[k].q);
        }
    }
    *s = total(sum[0], sum[1]);
}
