// Matmuls with one input, which is then encoded and wired once, each with its tensor's scale if it has one.
#include "../dispatch.h"
#include "../repacked.h"
#include "../tally.h"

#include <algorithm>

namespace bitstate {

// Whether `op` multiplies `product` by one number that the model holds.
static bool scales(const ggml_tensor * op, const ggml_tensor * product) {
    return is(op, GGML_OP_MUL) && op->src[0] == product && op->src[1]->op == GGML_OP_NONE && is_plain(op->src[1]) &&
           ggml_nelements(op->src[1]) == 1;
}

void gather_products(ggml_cgraph * graph, int node) {
    constexpr int FURTHEST = 128;  // nodes, which is more than a layer has
    ggml_tensor **product = graph->nodes + node, **end = graph->nodes + std::min(node + FURTHEST, graph->n_nodes);
    if (!matrix_of(*product)) {
        return;
    }
    const auto past = [&](ggml_tensor ** own) { return own + 1 + (own + 1 < end && scales(own[1], *own)); };
    const ggml_tensor * x = (*product)->src[1];
    for (ggml_tensor ** next = past(product); next < end; next++) {
        if (!is_idle(*next) && (*next)->view_src == owner_of(x)) {
            return;  // it changes the input
        }
        if (matrix_of(*next) && (*next)->src[1] == x && (*next)->src[0]->op == GGML_OP_NONE) {
            std::rotate(past(product), next, past(next));
            return;
        }
    }
}

// Whether all that becomes of the result of node `up` is to multiply the squared ReLU of `gate`.
static bool is_behind(const walk & w, const ggml_tensor * gate, int up) {
    const int squared = w.after(w.after(up)), joined = w.after(squared);
    const ggml_tensor *relu = w.at(w.after(up)), *square = w.at(squared), *product = w.at(joined);
    return is(relu, GGML_OP_UNARY) && ggml_get_unary_op(relu) == GGML_UNARY_OP_RELU && relu->src[0] == gate &&
           is(square, GGML_OP_SQR) && square->src[0] == relu && is(product, GGML_OP_MUL) && product->src[0] == square &&
           product->src[1] == w.at(up) && ggml_node_get_use_count(w.graph, up) == 1 &&
           !(w.at(up)->flags & GGML_TENSOR_FLAG_OUTPUT);
}

static bool can_join(const ggml_tensor * op, const ggml_tensor * first) {
    const bool routes_alike = op->src[2] == first->src[2] && (!op->src[2] || ggml_are_same_shape(op, first));
    return op->src[1] == first->src[1] && routes_alike && bs_share_states(matrix_of(first), matrix_of(op));
}

void products(walk & w) {
    const ggml_tensor *x = w.at(w.first)->src[1], *ops[BS_MOST_PRODUCTS];
    bs_product found[BS_MOST_PRODUCTS];
    int count = 0, last = w.first, before = w.first;
    for (int node = w.first; count < BS_MOST_PRODUCTS; node = w.after(last)) {
        const ggml_tensor *op = w.at(node), *next = w.at(w.after(node));
        const bs_matrix * m = matrix_of(op);
        const auto can_run_beside = [&](const ggml_tensor * other) { return extent(op).is_clear_of(other); };
        if (!m || (count && !can_join(op, ops[0])) || !can_run_beside(x) ||
            !std::all_of(ops, ops + count, can_run_beside)) {
            break;
        }
        const bool is_scaled = scales(next, op) && next->data == op->data;
        ops[count] = op;
        found[count++] = { m, (float *) op->data, op->nb[1] / sizeof(float),
                           is_scaled ? (const float *) next->src[1]->data : nullptr, nullptr };
        before = last;
        last = is_scaled ? w.after(node) : node;
    }
    if (last == w.first) {
        return;
    }
    if (count > 1 && !is_on_trial() && is_behind(w, w.at(before), last)) {
        found[count - 1].open_percent = &weights_of(ops[count - 1])->open_percent;
    }
    w.claim(last);
    for (int i = 0; w.leads() && i < count; i++) {
        tally_op(ops[i], &found[i].m->config);
    }
    multiply(found, count, ops[0], w.params);
}

}  // namespace bitstate
