// Runs a product on our kernels or heads, and sees every other node go by.
#include "repacked.h"
#include "tally.h"

#if defined(BITSTATE_HAS_OPS)
#include "dispatch.h"
#endif

#include <algorithm>
#include <cstdio>
#include <mutex>

#if defined(_OPENMP)
#include <omp.h>
#endif

namespace bitstate {
namespace {

bool evenly_spaced(const ggml_tensor * t) {
    return t->nb[2] == t->nb[1] * size_t(t->ne[1]) && t->nb[3] == t->nb[2] * size_t(t->ne[2]);
}

size_t work_bytes(const repacked & w, int64_t tokens, int threads) {
    return w.head.rows ? BS_ALIGN + bs_head_work_bytes(&w.head, tokens) : bs_work_bytes(&w.matrix, tokens, threads);
}

bs_routing routing_of(const ggml_tensor * op) {
    const ggml_tensor *x = op->src[1], *ids = op->src[2];
    bs_routing routing = {};
    routing.experts = (const int32_t *) ids->data;
    routing.experts_stride = ids->nb[1] / sizeof(int32_t);
    routing.x = (const float *) x->data;
    routing.token_stride = x->nb[2] / sizeof(float);
    routing.input_stride = x->nb[1] / sizeof(float);
    routing.tokens = ids->ne[1];
    routing.used = int(ids->ne[0]);
    routing.inputs = int(x->ne[1]);
    return routing;
}

// OpenMP can be told to start fewer threads than ggml plans for, and a smaller team may cut its jobs finer.
int smallest_team(int threads) {
#if defined(_OPENMP)
    return omp_get_dynamic() ? 1 : std::min(threads, omp_get_thread_limit());
#else
    return threads;
#endif
}

// A program can keep weights out of our buffer in many ways, and its log may be off, so this goes straight to stderr.
void warn_once_if_a_kernel_was_asked_for(const ggml_tensor * weights) {
    static std::once_flag once;
    std::call_once(once, [&] {
        const std::string asked = variable("GGML_BITSTATE_KERNEL", "stock");
        if (asked == "stock") {
            return;
        }
        fprintf(stderr,
                "bitstate: warning: a %s matrix runs on stock, not %s: repacking is off, or a buffer was forced\n",
                ggml_type_name(weights->type), asked.c_str());
    });
}

struct passthrough_traits : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor *, size_t &) override { return false; }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
#if defined(BITSTATE_HAS_OPS)
        if (offer_alone(params, op)) {
            return true;
        }
#endif
        if (params->ith != 0 || !params->threadpool) {
            return false;
        }
        tally_op(op, nullptr);
        if (is_product(op) && is_ternary(op->src[0])) {
            warn_once_if_a_kernel_was_asked_for(op->src[0]);
        }
        return false;
    }
};

}  // namespace

ggml::cpu::tensor_traits * the_passthrough_traits() {
    static passthrough_traits * const one = new passthrough_traits;
    return one;
}

// Enough for a fusion of products, since ggml takes the largest of all nodes.
bool repacked::work_size(int threads, const ggml_tensor * op, size_t & size) {
    if (sketch.rows) {
        return false;  // the tree's own product may run, and ggml_bitstate_work_size sees to the sketch's
    }
    size = BS_ALIGN + (rounds() ? rounded_bytes(op) : 0);
    if (op->op == GGML_OP_MUL_MAT_ID) {
        const bs_routing routing = routing_of(op);
        size += bs_experts_work_bytes(&matrix, &routing, threads);
        return true;
    }
    size_t most = work_bytes(*this, ggml_nrows(op), 1);
    for (int team = smallest_team(threads); team <= threads; team++) {
        most = std::max(most, work_bytes(*this, ggml_nrows(op), team));
    }
    size += (head.rows ? 1 : BS_MOST_PRODUCTS) * most;
    return true;
}

bool repacked::compute_forward(ggml_compute_params * params, ggml_tensor * op) {
    if (!rounds()) {
        return run(params, op);
    }
    ggml_compute_params rest = *params;
    ggml_tensor x = rounded_input(wanted.rounding, op, rest), own = *op;
    own.src[1] = &x;
    return run(&rest, &own);
}

bool repacked::run(ggml_compute_params * params, ggml_tensor * op) {
    const ggml_tensor * x = op->src[1];
    const bs_team team = team_of(params);
    if (team.ith == 0) {
        tally_op(op, &matrix.config);
    }
    if (sketch.rows) {
        return suits_a_sketch(op) && score_by_sketch(*this, params, op);
    }
    if (op->op == GGML_OP_MUL_MAT_ID) {
        GGML_ASSERT(evenly_spaced(op));
        const bs_product product = { &matrix, (float *) op->data, op->nb[1] / sizeof(float), nullptr, nullptr };
        multiply(&product, 1, op, params);
        return true;
    }
    const int64_t tokens = evenly_spaced(x) && evenly_spaced(op) ? ggml_nrows(x) : x->ne[1];
    const size_t x_stride = x->nb[1] / sizeof(float), y_stride = op->nb[1] / sizeof(float);
    char * work = work_of(params, work_bytes(*this, tokens, team.nth));
    for (int64_t i = 0; i * tokens < ggml_nrows(x); i++) {
        if (i) {
            ggml_barrier(params->threadpool);
        }
        const auto at = [&](const ggml_tensor * t) {
            return (float *) ((char *) t->data + i % t->ne[2] * t->nb[2] + i / t->ne[2] * t->nb[3]);
        };
        if (head.rows) {
            score_planes(*this, at(x), x_stride, at(op), y_stride, tokens, work, team);
        } else {
            bs_matmul(&matrix, at(x), x_stride, at(op), y_stride, tokens, work, &team,
                      team.ith ? nullptr : tally_probe());
        }
    }
    return true;
}

void multiply(const bs_product * products, int count, const ggml_tensor * op, const ggml_compute_params * params) {
    const bs_team team = team_of(params);
    bs_probe * probe = team.ith ? nullptr : tally_probe();
    if (op->op == GGML_OP_MUL_MAT_ID) {
        const bs_routing routing = routing_of(op);
        char * work = work_of(params, bs_experts_work_bytes(products->m, &routing, team.nth));
        bs_expert_matmuls(products, count, &routing, work, &team, probe);
        return;
    }
    const ggml_tensor * x = op->src[1];
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        bytes += bs_work_bytes(products[i].m, ggml_nrows(x), team.nth);
    }
    bs_matmuls(products, count, (const float *) x->data, x->nb[1] / sizeof(float), ggml_nrows(x),
               work_of(params, bytes), &team, probe);
}

const bs_matrix * matrix_of(const ggml_tensor * op) {
    const repacked * w = weights_of(op);
    return w && w->matrix.rows && !w->rounds() && evenly_spaced(op) && evenly_spaced(op->src[1]) ? &w->matrix : nullptr;
}

}  // namespace bitstate
