// Rows that are each multiplied by one number, as the results of experts are. ggml takes those an element at a time.
#include "../dispatch.h"

namespace bitstate {

void row_factors(walk & w) {
    const ggml_tensor *op = w.at(w.first), *input = op->src[0], *factors = op->src[1];
    if (!has_only(op, 2, 0) || !has_float_rows(input) || !has_float_rows(op) || factors->type != GGML_TYPE_F32 ||
        factors->ne[0] != 1 || ggml_nrows(factors) == 1 || ggml_nrows(factors) != ggml_nrows(op)) {
        return;
    }
    w.claim(w.first);
    const int64_t width = op->ne[0];
    for (auto [row, end] = w.share_of(ggml_nrows(op)); row < end; row++) {
        const float *x = row_of(input, row), factor = *row_of(factors, row);
        float * y = row_of(op, row);
        for (int64_t i = 0; i < width; i++) {
            y[i] = x[i] * factor;
        }
    }
}

}  // namespace bitstate
