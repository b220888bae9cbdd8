// How the entries of ops.def are offered a node.
#pragma once

#include "op_entry.h"
#include "walk.h"

namespace bitstate {

// Every thread of the team calls one with the same walk. It claims some nodes and runs them, or does nothing.
#define BS_OP(function, ...) void function(walk & w);
#include "ops.def"
#undef BS_OP

// Each moves the nodes of a fusion side by side, if those that belong with `node` are apart.
void gather_products(ggml_cgraph * graph, int node);
void gather_convolution(ggml_cgraph * graph, int node);
void gather_delta_net(ggml_cgraph * graph, int node);

size_t attention_work_bytes(const ggml_tensor * node, int threads);  // 0 for a node that it would not take

// For a node that ggml is about to run alone. Returns whether one of our ops ran it.
bool offer_alone(ggml_compute_params * params, ggml_tensor * node);

bool is_on_trial();  // whether any op is

}  // namespace bitstate
