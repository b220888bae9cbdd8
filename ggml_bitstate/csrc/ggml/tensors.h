// What kind of weight or op a ggml tensor is.
#pragma once

#include "../include/bitstate.h"
#include "ggml.h"

#include <cstring>

namespace bitstate {

// The bs_type of a tensor's blocks, or -1. The tree is asked for their size, because type 42 has groups of 128 in
// PrismML's fork before August 2026, and of 64 everywhere else.
inline int format_of(const ggml_tensor * t) {
    return bs_type_of(t->type, ggml_blck_size(t->type), ggml_type_size(t->type));
}

inline bool is_ternary(const ggml_tensor * t) { return format_of(t) >= 0; }

inline bool is_head(const ggml_tensor * t) {
    return !strcmp(t->name, "output.weight") || !strcmp(t->name, "token_embd.weight");
}

inline bool is_stack(const ggml_tensor * t) { return strstr(t->name, "_exps."); }  // of experts

inline bool is_product(const ggml_tensor * op) { return op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID; }

}  // namespace bitstate
