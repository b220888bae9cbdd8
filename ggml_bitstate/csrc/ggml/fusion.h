// Ways to run several nodes of a graph as one step, with one barrier after it. None changes a bit of any result.
//
// Every thread of the team calls each of them with the same node. It returns the last node that it ran, or NOT_FUSED if
// the nodes from there on are not its pattern.
#pragma once

#include "adaptor.h"
#include "ggml.h"

namespace bitstate {

constexpr int NOT_FUSED = -1;

struct graph_walk {
    const ggml_cgraph * graph;
    ggml_compute_params * params;
    ggml_bitstate_compute compute;

    ggml_tensor * at(int node) const;  // null past the last
    int after(int node) const;         // the next node that has work to do
};

int fuse_products(const graph_walk & walk, int first);     // fusion.cpp
int fuse_row_ops(const graph_walk & walk, int first);      // row_ops.cpp
int fuse_convolution(const graph_walk & walk, int first);  // convolution.cpp

inline bool is_plain(const ggml_tensor * t) { return t->type == GGML_TYPE_F32 && ggml_is_contiguous(t); }

// A tensor's bytes. ggml gives the memory of a tensor that it no longer needs to later ones, so nodes that run together
// must be checked for that.
struct extent {
    const char *begin, *end;

    extent() = default;
    extent(const ggml_tensor * t) : begin((const char *) t->data), end(begin + ggml_nbytes(t)) {}

    bool is_clear_of(extent other) const { return end <= other.begin || other.end <= begin; }
    bool is_same_or_clear_of(extent other) const {
        return (begin == other.begin && end == other.end) || is_clear_of(other);
    }
};

}  // namespace bitstate
