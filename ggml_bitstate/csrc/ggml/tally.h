// Counts what ran, so that no report has to trust the name it asked for.
#pragma once

#include "../kernels/bitstate.h"
#include "ggml.h"

#include <cstring>

namespace bitstate {

inline bool is_ternary(const ggml_tensor * t) {
    const int type = t->type;
    return type == BS_Q2_0 || type == BS_PQ2_0 || type == BS_PTQ1_0;
}

inline bool is_head(const ggml_tensor * t) { return !strcmp(t->name, "output.weight") || !strcmp(t->name, "token_embd.weight"); }

// Thread 0 calls these. `ran` is null for the tree's own path.
void tally_op(const ggml_tensor * op, const bs_config * ran);
void tally_head(int64_t rescored, bool cut);
bs_probe * tally_probe();

}
