// For patch 0022: a drafter may borrow its target's embeddings and head, and must then apply the target's rotation.
#pragma once

#include "llama-graph.h"
#include "llama-impl.h"
#include "llama-model.h"

namespace bitstate {

// That of the model which `weights` belong to. Null if it has none.
inline const llama_hadamard * rotation_for(const llm_graph_context & graph, const ggml_tensor * weights) {
    llama_context * const target = graph.cparams.ctx_other;
    const llama_hadamard * lent = target ? &llama_get_model(target)->hdmd : nullptr;
    return lent && (lent->rot.count(weights) || lent->inv.count(weights)) ? lent : graph.hdmd;
}

// ggml_get_rows, for a table that may hold its rows rotated.
inline ggml_tensor * embeddings_of(const llm_graph_context & graph, ggml_tensor * table, ggml_tensor * tokens) {
    ggml_tensor * rows = ggml_get_rows(graph.ctx0, table, tokens);
    const llama_hadamard * rotation = rotation_for(graph, table);
    if (!rotation || !rotation->inv.count(table)) {
        return rows;
    }
    const auto & inverse = rotation->inv.at(table);
    rows = llama_mul_mat_hadamard(graph.ctx0, rows, inverse.rot);
    return inverse.signs ? ggml_mul(graph.ctx0, rows, inverse.signs) : rows;
}

}  // namespace bitstate
