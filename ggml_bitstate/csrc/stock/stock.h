// The stock path for PQ2_0 and PTQ1_0 that patch 0001 puts in ggml's type tables: row lookup, and one dot product per
// row of the file's own layout. The signatures are ggml's. As in ggml, the compiler's flags choose the instruction set.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// PQ2_0's activations: int8, permuted so that q[32 s + i] meets the code at bit 2 s of byte i.
typedef struct {
    int8_t q[128];
    float d, sum;  // the scale, and d times the sum of q
} bs_q8_128;

void bs_dequantize_pq2_0(const void * blocks, float * y, int64_t n);
void bs_dequantize_ptq1_0(const void * blocks, float * y, int64_t n);

void bs_quantize_q8_128(const float * x, void * blocks, int64_t n);
void bs_dot_pq2_0_q8_128(int n, float * s, size_t bs, const void * w, size_t bw, const void * x, size_t bx, int nrc);
void bs_dot_ptq1_0_q8_0(int n, float * s, size_t bs, const void * w, size_t bw, const void * x, size_t bx, int nrc);

#ifdef __cplusplus
}
#endif
