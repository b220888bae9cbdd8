#include "fusion.h"

#include "ggml-cpu-impl.h"
#include "ggml-impl.h"
#include "products.h"
#include "tally.h"

#include <initializer_list>

namespace bitstate {

ggml_tensor * graph_walk::at(int node) const { return node < graph->n_nodes ? graph->nodes[node] : nullptr; }

int graph_walk::after(int node) const {
    const auto is_idle = [](const ggml_tensor * t) {
        return t->op == GGML_OP_NONE || t->op == GGML_OP_VIEW || t->op == GGML_OP_RESHAPE || t->op == GGML_OP_PERMUTE ||
               t->op == GGML_OP_TRANSPOSE || !(t->flags & GGML_TENSOR_FLAG_COMPUTE) || ggml_is_empty(t);
    };
    do {
        node++;
    } while (at(node) && is_idle(at(node)));
    return node;
}

// The number by which `op` multiplies `product` in place, if that is what it does.
static const float * factor_of(const ggml_tensor * op, const ggml_tensor * product) {
    if (!op || op->op != GGML_OP_MUL || op->src[0] != product || op->data != product->data) {
        return nullptr;
    }
    const ggml_tensor * factor = op->src[1];
    return factor->op == GGML_OP_NONE && is_plain(factor) && ggml_nelements(factor) == 1 ? (const float *) factor->data
                                                                                         : nullptr;
}

// Matmuls with one input, which is then encoded and wired once, each with its tensor's scale if it has one.
int fuse_products(const graph_walk & walk, int first) {
    const ggml_tensor * x = walk.at(first)->src[1];
    const ggml_tensor * ops[BS_MOST_PRODUCTS];
    bs_product products[BS_MOST_PRODUCTS];
    int count = 0, last = NOT_FUSED;
    for (int node = first; count < BS_MOST_PRODUCTS; node = walk.after(last)) {
        const ggml_tensor * op = walk.at(node);
        const bs_matrix * m = matrix_of(op);
        if (!m || op->src[1] != x || (count && !bs_share_states(products[0].m, m))) {
            break;
        }
        ops[count] = op;
        const float * factor = factor_of(walk.at(walk.after(node)), op);
        products[count++] = { m, (float *) op->data, op->nb[1] / sizeof(float), factor };
        last = factor ? walk.after(node) : node;
    }
    if (last <= first) {
        return NOT_FUSED;
    }
    const bs_team team = team_of(walk.params);
    for (int i = 0; team.ith == 0 && i < count; i++) {
        tally_op(ops[i], &products[i].m->config);
    }
    bs_matmuls(products, count, (const float *) x->data, x->nb[1] / sizeof(float), ggml_nrows(x),
               aligned(walk.params->wdata), &team, team.ith == 0 ? tally_probe() : nullptr);
    return last;
}

}  // namespace bitstate

int ggml_bitstate_fuse(const ggml_cgraph * graph, int node, ggml_compute_params * params,
                       ggml_bitstate_compute compute) {
    using namespace bitstate;
    const graph_walk walk = { graph, params, compute };
    for (const auto fuse : { fuse_products, fuse_row_ops, fuse_convolution }) {
        if (const int last = fuse(walk, node); last != NOT_FUSED) {
            return last - node;
        }
    }
    return 0;
}
