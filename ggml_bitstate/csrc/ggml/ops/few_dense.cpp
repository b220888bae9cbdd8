// A few tokens by dense weights, such as a router's. For two or more, ggml turns to tiles that add in another order.
// The next product rounds its input to 8 bits, and so makes more of that difference. Here each token gets the dot
// product that it would get alone, so that drafts change no logit. Nothing rounds after a head, which keeps its tiles.
#include "../dispatch.h"
#include "../tensors.h"
#include "ggml-cpu.h"

namespace bitstate {

void few_dense(walk & w) {
    const ggml_tensor *op = w.at(w.first), *weights = op->src[0], *x = op->src[1];
    const int64_t tokens = ggml_nrows(x), width = x->ne[0];
    const bool is_as_stored = weights->op == GGML_OP_NONE && !weights->extra && ggml_is_matrix(weights);
    if (tokens < 2 || tokens > BS_FEW_TOKENS || !has_only(op, 2, 1) || !is_as_stored || is_ternary(weights) ||
        is_head(weights) || !has_float_rows(x) || !is_plain(op)) {
        return;
    }
    w.claim(w.first);
    const ggml_type_traits_cpu * traits = ggml_get_type_traits_cpu(weights->type);
    const void * inputs[BS_FEW_TOKENS];
    for (int64_t t = 0; t < tokens; t++) {
        inputs[t] = row_of(x, t);
    }
    if (traits->vec_dot_type != GGML_TYPE_F32) {
        for (int64_t t = 0; t < tokens; t++) {
            char * converted = (char *) w.params->wdata + t * ggml_row_size(traits->vec_dot_type, width);
            if (t % w.params->nth == w.params->ith) {
                ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float(row_of(x, t), converted, width);
            }
            inputs[t] = converted;
        }
        ggml_barrier(w.params->threadpool);
    }
    for (auto [row, end] = w.share_of(op->ne[0]); row < end; row++) {
        for (int64_t t = 0; t < tokens; t++) {
            traits->vec_dot(int(width), row_of(op, t) + row, 0, floats_at(weights, row), 0, inputs[t], 0, 1);
        }
    }
}

}  // namespace bitstate
