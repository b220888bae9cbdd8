// The Hadamard transform, of which a rotated model has four a layer, and a quantised cache four more. ggml takes the
// butterflies that are narrower than a register one at a time, and makes a pass over memory for each of the others.
#include "../../include/bitstate.h"
#include "../dispatch.h"

namespace bitstate {

void hadamard(walk & w) {
    const ggml_tensor *op = w.at(w.first), *input = op->src[1];
    const int64_t width = op->ne[0];
    const bool is_power_of_two = (width & (width - 1)) == 0;
    if (!is_hadamard(op) || !has_only(op, 2, 2) || width < BS_LEAST_HADAMARD || !is_power_of_two ||
        !has_float_rows(input) || !has_float_rows(op) || !ggml_are_same_shape(input, op)) {
        return;
    }
    w.claim(w.first);
    static const int isa = bs_best_isa();
    for (auto [row, end] = w.share_of(ggml_nrows(op)); row < end; row++) {
        bs_hadamard(isa, row_of(input, row), row_of(op, row), width);
    }
}

}  // namespace bitstate
