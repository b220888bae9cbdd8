// Runs one product or one attention between two calls of `mark`, for estimates.py to trace. The values do not matter.
//
//     counted KERNEL ISA TYPE TOKENS SIZE     where SIZE is rows, or for attention the columns of the cache
#include "bitstate.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

using product = void(int n, float * y, size_t y_stride, const void * weights, const void * x, int tokens, int rows);
extern "C" {
product ggml_gemv_q1_0_4x4_q8_0, ggml_gemv_q1_0_4x8_q8_0, ggml_gemm_q1_0_4x4_q8_0, ggml_gemm_q1_0_4x8_q8_0;
void ggml_vec_dot_tq2_0_q8_K(int n, float * y, size_t, const void * weights, size_t, const void * x, size_t, int count);

__attribute__((noinline)) void mark() { __asm__ volatile("" ::: "memory"); }
}

constexpr int WIDTH = 512, HEAD_SIZE = 128, HEADS = 2, TQ2_0 = 35;
const bs_team ALONE = { 0, 1, [](void *) {}, nullptr };

// With codes under 3, and with finite halves and floats.
char * filled(size_t bytes) {
    char * data = (char *) aligned_alloc(BS_ALIGN, (bytes / BS_ALIGN + 1) * BS_ALIGN);
    return (char *) memset(data, 0x29, bytes);
}

int main(int, char ** words) {
    const std::string kernel = words[1], isa = words[2];
    const int type = atoi(words[3]), tokens = atoi(words[4]), size = atoi(words[5]);
    char *weights = filled(size * WIDTH / 2), *x = filled(tokens * WIDTH * 4);
    float * y = (float *) filled(tokens * (size + WIDTH) * 4);
    bs_config config;
    char error[200];
    if (bs_configure(&config, kernel[0] == 'i' ? words[1] : "int8", words[2], error, sizeof error)) {
        return puts(error);
    }
    if (kernel == "ggml" && type == TQ2_0) {
        mark();
        for (int i = 0; i < tokens * size; i++) {
            ggml_vec_dot_tq2_0_q8_K(WIDTH, y + i, 0, weights, 0, x, 0, 1);
        }
    } else if (kernel == "ggml") {
        product * const by_dots = tokens > 1 ? ggml_gemm_q1_0_4x4_q8_0 : ggml_gemv_q1_0_4x4_q8_0;
        product * const by_i8mm = tokens > 1 ? ggml_gemm_q1_0_4x8_q8_0 : ggml_gemv_q1_0_4x8_q8_0;
        mark();
        (isa == "neon-i8mm" ? by_i8mm : by_dots)(WIDTH, y, size, weights, x, tokens, size);
    } else if (kernel == "attention") {
        const bs_cache cache = { weights, BS_CACHE_F16, HEAD_SIZE, 2 * HEAD_SIZE, 0, 0 };
        const bs_attention a = { (float *) x,
                                 HEADS * HEAD_SIZE,
                                 HEAD_SIZE,
                                 0,
                                 cache,
                                 cache,
                                 nullptr,
                                 0,
                                 0,
                                 nullptr,
                                 y,
                                 size,
                                 1,
                                 tokens,
                                 HEADS,
                                 1,
                                 1 };
        char * work = filled(bs_attention_work_bytes(&a, 1));
        mark();
        bs_attend(config.isa, &a, work, &ALONE);
    } else {
        bs_matrix m;
        bs_lay_out(&m, &config, type, BS_MANY_SCALES, size, WIDTH, 1,
                   filled(bs_packed_bytes(&config, type, size, WIDTH)));
        char * work = filled(bs_work_bytes(&m, tokens, 1));
        mark();
        bs_matmul(&m, (float *) x, WIDTH, y, size, tokens, work, &ALONE, nullptr);
    }
    mark();
}
