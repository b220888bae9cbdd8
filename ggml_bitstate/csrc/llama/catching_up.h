// For patch 0023: an MTP layer is shown every token, but drafts need only the keys and values that it stores of them.
#pragma once

#include "ggml.h"

#include <set>

namespace bitstate {

// Turns off each node that no store into the cache depends on. The graph keeps its shape and its inputs.
inline void compute_only_what_is_stored(ggml_cgraph * graph) {
    std::set<const ggml_tensor *> needed;
    for (int i = ggml_graph_n_nodes(graph) - 1; i >= 0; i--) {
        ggml_tensor * node = ggml_graph_node(graph, i);
        const bool is_in_a_cache = node->view_src && node->view_src->buffer;  // the graph has no memory yet
        if (is_in_a_cache || needed.count(node)) {
            needed.insert(node->src, node->src + GGML_MAX_SRC);
        } else {
            node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
        }
    }
}

}  // namespace bitstate
