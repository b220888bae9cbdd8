// What it takes to run a node's matmul, for adaptor.cpp and for the fusion of several.
#pragma once

#include "../include/bitstate.h"
#include "adaptor.h"

namespace bitstate {

inline char * aligned(void * p) { return (char *) GGML_PAD((uintptr_t) p, BS_ALIGN); }

bs_team team_of(const ggml_compute_params * params);

// The packed matrix of a node that one call of bs_matmul can run, or null.
const bs_matrix * matrix_of(const ggml_tensor * op);

}  // namespace bitstate
