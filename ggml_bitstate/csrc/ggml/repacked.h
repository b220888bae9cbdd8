// A tensor that one of our kernels took. buffer.cpp packs it, and product.cpp multiplies by it.
#pragma once

#include "adaptor.h"
#include "ggml-cpu-impl.h"
#include "settings.h"
#include "tally.h"
#include "traits.h"

namespace bitstate {

// Its buffer owns this and the packed memory.
struct repacked : ggml::cpu::tensor_traits {
    settings wanted;
    bs_matrix matrix = {};
    bs_matrix copy = {};  // that `matrix` may point to
    int open_percent = 0;
    bs_head head = {};      // in place of the matrix, if it has rows
    bs_sketch sketch = {};  // the same; the tensor then keeps its own data too
    char * place;           // in its buffer, even if the loader has pointed it at the file

    bool work_size(int threads, const ggml_tensor * op, size_t & size) override;
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override;

    bool run(ggml_compute_params * params, ggml_tensor * op);  // on the input as it is
    bool rounds() const { return matrix.rows && !wanted.rounding.empty(); }
};

inline bool is_ours(const ggml_tensor * t) {
    const ggml_backend_buffer_type_t type = t && t->buffer ? t->buffer->buft : nullptr;
    return type == ggml_backend_cpu_bitstate_buffer_type() || type == ggml_backend_cpu_bitstate_mapped_buffer_type();
}

// Null unless `op` is a product with such a tensor.
inline repacked * weights_of(const ggml_tensor * op) {
    return op && is_product(op) && is_ours(op->src[0]) ? (repacked *) op->src[0]->extra : nullptr;
}

// The packed matrix of a node that one call can run, or null.
const bs_matrix * matrix_of(const ggml_tensor * op);

// That call, for products that all have the input of `op`, and its choice of experts if it has one.
void multiply(const bs_product * products, int count, const ggml_tensor * op, const ggml_compute_params * params);

// What ggml is given for every other node.
ggml::cpu::tensor_traits * the_passthrough_traits();

// In rounding.cpp. Every thread calls the second, which takes the first's bytes off the work buffer in its `params`.
size_t rounded_bytes(const ggml_tensor * op);
ggml_tensor rounded_input(const std::string & path, const ggml_tensor * op, ggml_compute_params & params);

// In heads.cpp. A sampler speaks only of the logits themselves, so rows are skipped only if no node of the graph reads
// the head's result. The last returns false if every logit is wanted.
void note_readers_of_the_head(int readers);
void pack_head_rows(const settings & wanted, bs_head & head, const ggml_tensor * t, const void * raw, int64_t first,
                    int64_t rows);
void score_planes(const repacked & w, const float * x, size_t x_stride, float * y, size_t y_stride, int64_t tokens,
                  char * work, const bs_team & team);
void pack_sketch(repacked & own, const ggml_tensor * t);
bool suits_a_sketch(const ggml_tensor * op);
size_t sketch_work_bytes(const repacked & w, const ggml_tensor * op, int threads);
bool score_by_sketch(const repacked & w, ggml_compute_params * params, ggml_tensor * op);

inline char * aligned(void * p) { return (char *) GGML_PAD((uintptr_t) p, BS_ALIGN); }

inline char * work_of(const ggml_compute_params * params, size_t bytes) {
    GGML_ASSERT(aligned(params->wdata) + bytes <= (char *) params->wdata + params->wsize);
    return aligned(params->wdata);
}

inline bs_team team_of(const ggml_compute_params * params) {
    return { params->ith, params->nth, [](void * pool) { ggml_barrier((ggml_threadpool *) pool); },
             params->threadpool };
}

}  // namespace bitstate
