// Is offered every node, and gives it to one of our ops or leaves it to the tree.
#include "dispatch.h"

#include "repacked.h"
#include "settings.h"
#include "tally.h"
#include "trial.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <vector>

#include <dlfcn.h>

namespace bitstate {
namespace {

constexpr void (*FUNCTIONS[])(walk &) = {
#define BS_OP(function, ...) function,
#include "ops.def"
#undef BS_OP
};

std::set<std::string> words_of(std::istream && text) { return { std::istream_iterator<std::string>(text), {} }; }

// The trial of a tree leaves a file beside the library, which names the ops that did not pass.
std::set<std::string> distrusted() {
    Dl_info library = {};
    dladdr((void *) distrusted, &library);
    const std::string path = library.dli_fname ? library.dli_fname : "";
    return words_of(std::ifstream(path.substr(0, path.rfind('/') + 1) + "bitstate-ops-off"));
}

struct choice {
    const std::string on_trial = variable("GGML_BITSTATE_TRY_OP", "");
    bool is_on[OP_COUNT];
    std::vector<int> offered[GGML_OP_COUNT];  // by a node's op

    choice() {
        const std::set<std::string> off = distrusted();
        const bool fuses = variable("GGML_CPU_DISABLE_FUSION", "0") != "1";
        for (int op = 0; op < OP_COUNT; op++) {
            const op_entry & own = OPS[op];
            const bool is_wanted = !off.count(own.name) && !getenv(own.variable) && (fuses || !own.is_fusion);
            is_on[op] = on_trial.empty() ? is_wanted : on_trial == own.name;
            const std::set<std::string> starts = words_of(std::istringstream(own.starts_at));
            for (int kind = 0; is_on[op] && kind < GGML_OP_COUNT; kind++) {
                if (starts.count(ggml_op_name(ggml_op(kind)))) {
                    offered[kind].push_back(op);
                }
            }
        }
    }
};

const choice & chosen() {
    static const choice made;
    return made;
}

bool offer(walk & w) {
    for (const int op : chosen().offered[w.at(w.first)->op]) {
        if (w.params->use_ref || (OPS[op].is_fusion && !w.compute)) {
            continue;
        }
        w.op = op;
        FUNCTIONS[op](w);
        if (w.last != walk::UNCLAIMED) {
            return true;
        }
    }
    return false;
}

}  // namespace

int walk::after(int node) const {
    do {
        node++;
    } while (at(node) && is_idle(at(node)));
    return node;
}

bool walk::is_read_only_until(int node, int reader) const {
    for (int i = node; i < reader; i++) {
        const ggml_tensor * t = at(i);
        if ((i != node && t->view_src != at(node)) || ggml_is_empty(t)) {
            continue;
        }
        int64_t reads = 0;
        for (int later = i + 1; later <= reader; later++) {
            reads += std::count(at(later)->src, at(later)->src + GGML_MAX_SRC, t);
        }
        if (reads != ggml_node_get_use_count(graph, i) || (t->flags & GGML_TENSOR_FLAG_OUTPUT)) {
            return false;
        }
    }
    return true;
}

void walk::claim(int until, std::initializer_list<extent> results) {
    last = until;
    if (!chosen().on_trial.empty()) {
        run_the_trees_own(*this, results);
    }
    if (leads()) {
        tally_claim(op, at(first));
    }
    if (leads() && !OPS[op].is_fusion) {
        tally_op(at(first), nullptr);
    }
}

bool is_on_trial() { return !chosen().on_trial.empty(); }

bool offer_alone(ggml_compute_params * params, ggml_tensor * node) {
    if (chosen().offered[node->op].empty() || !chosen().on_trial.empty()) {
        return false;
    }
    ggml_cgraph graph = {};
    graph.n_nodes = 1;
    graph.nodes = &node;
    walk w = { &graph, 0, params, nullptr };
    return offer(w);
}

}  // namespace bitstate

using namespace bitstate;

int ggml_bitstate_run(const ggml_cgraph * graph, int node, ggml_compute_params * params,
                      ggml_bitstate_compute compute) {
    if (const repacked * own = weights_of(graph->nodes[node]); own && !own->matrix.rows) {
        note_readers_of_the_head(ggml_node_get_use_count(graph, node));
    }
    walk w = { graph, node, params, compute };
    if (offer(w) && !chosen().on_trial.empty()) {
        compare_with_the_trees_own(w);
    }
    return w.last;
}

size_t ggml_bitstate_work_size(const ggml_tensor * node, int threads) {
    const repacked * own = weights_of(node);
    const bool is_sketched = own && own->sketch.rows && suits_a_sketch(node);
    return is_sketched ? BS_ALIGN + sketch_work_bytes(*own, node, threads) : attention_work_bytes(node, threads);
}

void ggml_bitstate_order(ggml_cgraph * graph) {
    const std::pair<op_number, void (*)(ggml_cgraph *, int)> GATHERERS[] = {
        { OP_products, gather_products },
        { OP_convolution, gather_convolution },
        { OP_delta_net_in_place, gather_delta_net },
    };
    for (const auto & [op, gather] : GATHERERS) {
        for (int node = 0; chosen().is_on[op] && node < graph->n_nodes; node++) {
            gather(graph, node);
        }
    }
}
