// The steps run as the nodes of a graph, and so on ggml's own threads, which --numa pins. The pages that one touches
// first are then local to the thread of that number when the model runs.
#include "threads.h"

#include "ggml-cpu.h"

#if defined(_OPENMP) && __GNUC__ >= 9 && !defined(__clang__)
#include <omp.h>
#include <pthread.h>

// GCC's OpenMP keeps its team, and a child that was forked with one hangs. A server may well fork once it has loaded.
[[maybe_unused]] static const int ENDS_THE_TEAM_BEFORE_A_FORK =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
#endif

namespace bitstate {

void run_on_threads(int threads, const std::vector<step> & steps) {
    const size_t tensors = steps.size() + 1;
    const size_t bytes = tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(tensors, false);
    ggml_context * context = ggml_init({ bytes, nullptr, true });
    const auto run = [](ggml_tensor *, const ggml_tensor *, int ith, int nth, void * own) {
        (*(step *) own)(ith, nth);
    };
    ggml_tensor * last = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1);
    for (const step & own : steps) {
        last = ggml_map_custom1(context, last, run, GGML_N_TASKS_MAX, const_cast<step *>(&own));
    }
    ggml_cgraph * graph = ggml_new_graph_custom(context, tensors, false);
    ggml_build_forward_expand(graph, last);
    ggml_cplan plan = ggml_graph_plan(graph, threads, nullptr);
    std::vector<uint8_t> work(plan.work_size);
    plan.work_data = work.data();
    ggml_graph_compute(graph, &plan);
    ggml_free(context);
}

}  // namespace bitstate
