// Counts what ran, so that no report has to trust the name it asked for.
#pragma once

#include "../include/bitstate.h"
#include "../formats/blocks.h"
#include "ggml.h"

#include <cstring>

namespace bitstate {

// The bs_type of a tensor's blocks, or -1. The tree is asked for their size, because type 42 has groups of 128 in
// PrismML's fork before August 2026, and of 64 everywhere else.
inline int format_of(const ggml_tensor * t) {
    const int id = t->type;
    if (id != BS_Q2_0 && id != BS_PQ2_0 && id != BS_PTQ1_0) return -1;
    const int64_t weights = ggml_blck_size(t->type);
    const size_t bytes = ggml_type_size(t->type);
    if (weights == 64 && bytes == sizeof(bs_q2_0)) return BS_Q2_0;
    if (weights == 128 && bytes == sizeof(bs_pq2_0)) return BS_PQ2_0;
    if (weights == 128 && bytes == sizeof(bs_ptq1_0)) return BS_PTQ1_0;
    return -1;
}

inline bool is_ternary(const ggml_tensor * t) { return format_of(t) >= 0; }

inline bool is_head(const ggml_tensor * t) { return !strcmp(t->name, "output.weight") || !strcmp(t->name, "token_embd.weight"); }

// Thread 0 calls these. `ran` is null for the tree's own path.
void tally_op(const ggml_tensor * op, const bs_config * ran);
void tally_head(int64_t rescored, bool cut);
bs_probe * tally_probe();

}
