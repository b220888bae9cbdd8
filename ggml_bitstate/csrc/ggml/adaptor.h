// The kernels as a ggml CPU extra buffer type. These are read when a model loads, and stay with that model:
//   GGML_BITSTATE_KERNEL   a kernel's name; unset or "stock" leaves ternary tensors alone
//   GGML_BITSTATE_ISA      an instruction set; unset picks the best
//   GGML_BITSTATE_HEAD     "sketch", "planes" or "planes:CAP" for a dense output head; unset or "dense" leaves it alone
//   GGML_BITSTATE_THREADS  how many will run the model, and so repack it; unset means up to four
// With GGML_BITSTATE_REPORT set, the process ends by saying which kernels ran.
#pragma once

#include "ggml-backend.h"

struct ggml_compute_params;

#ifdef __cplusplus
extern "C" {
#endif

ggml_backend_buffer_type_t ggml_backend_cpu_bitstate_buffer_type(void);

// For a kernel that reads weights as they are stored. A loader may point a tensor's `data` at a mapped file that
// outlives it, and then set the tensor from that address: nothing is copied, and the buffer's own pages stay untouched.
ggml_backend_buffer_type_t ggml_backend_cpu_bitstate_mapped_buffer_type(void);

// Patch 0003 calls these. The first puts the nodes of each fusion side by side, before a graph is given its memory. The
// second runs that node, perhaps with some that follow, and returns the last that it ran; or it does nothing, and
// returns -1. `compute` runs one op.
typedef void (*ggml_bitstate_compute)(struct ggml_compute_params * params, struct ggml_tensor * op);
void ggml_bitstate_order(struct ggml_cgraph * graph);
int ggml_bitstate_run(const struct ggml_cgraph * graph, int node, struct ggml_compute_params * params,
                      ggml_bitstate_compute compute);
size_t ggml_bitstate_work_size(const struct ggml_tensor * node, int threads);  // that one of our ops would need

// Models that this thread loads read `value` in place of that environment variable. Null takes the value back.
GGML_BACKEND_API void ggml_bitstate_override(const char * variable, const char * value);

// A promise that only the best `count` logits of each token are looked at, in the graphs that this thread runs from now
// on. Our heads may then leave the rest as estimates, which rank below those. 0 takes the promise back. A thread
// starts with the count in GGML_BITSTATE_HEAD_TOP, or with none.
GGML_BACKEND_API void ggml_bitstate_see_top(int64_t count);

// What has run since the last reset, as JSON that lasts until the next call. A reset with `profile` set starts timing
// thread 0; only one graph may run at a time while that is on.
GGML_BACKEND_API const char * ggml_bitstate_tally(void);
GGML_BACKEND_API void ggml_bitstate_reset(bool profile);

#ifdef __cplusplus
}
#endif
