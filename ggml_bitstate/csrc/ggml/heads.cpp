// A dense head inside ggml, as planes or behind a sketch.
#include "ggml-cpu.h"
#include "repacked.h"
#include "tally.h"
#include "threads.h"

#include <cstring>
#include <stdexcept>
#include <vector>

namespace bitstate {
namespace {

thread_local int64_t top_seen = strtoll(variable("GGML_BITSTATE_HEAD_TOP", "0").c_str(), nullptr, 10);
thread_local bool is_result_final = false;  // of the product that is about to run

// What the callbacks of bs_dense_rows are given. They use the tree's own functions, and so get its bits.
struct dense_head {
    const ggml_tensor * weights;
    const void * inputs[BS_FEW_TOKENS];  // in the type that the dot product wants

    static void read(void * context, const char * row, float * out) {
        const ggml_tensor * t = ((dense_head *) context)->weights;
        if (t->type == GGML_TYPE_F32) {
            memcpy(out, row, t->nb[1]);
        } else if (t->type == GGML_TYPE_F16) {  // whose to_float takes one value at a time
            ggml_cpu_fp16_to_fp32((const ggml_fp16_t *) row, out, t->ne[0]);
        } else {
            ggml_get_type_traits(t->type)->to_float(row, out, t->ne[0]);
        }
    }

    static float score(void * context, const char * row, int token) {
        const dense_head & own = *(dense_head *) context;
        float result;
        ggml_get_type_traits_cpu(own.weights->type)
            ->vec_dot(int(own.weights->ne[0]), &result, 0, row, 0, own.inputs[token], 0, 1);
        return result;
    }

    bs_dense_rows rows() { return { (const char *) weights->data, weights->nb[1], read, score, this }; }
};

ggml_type input_type(const ggml_tensor * head) { return ggml_get_type_traits_cpu(head->type)->vec_dot_type; }

size_t input_bytes(const ggml_tensor * head) {
    return GGML_PAD(ggml_row_size(input_type(head), head->ne[0]), BS_ALIGN);
}

// Thread 0 is the caller's, and tells the others.
struct announcement {
    int64_t top, next;
};

announcement & announce(char * work, const bs_team & team) {
    if (team.ith == 0) {
        *(announcement *) work = { is_result_final ? top_seen : 0, 0 };
    }
    team.barrier(team.context);
    return *(announcement *) work;
}

}  // namespace

void note_readers_of_the_head(int readers) { is_result_final = readers == 0; }

void pack_head_rows(const settings & wanted, bs_head & head, const ggml_tensor * t, const void * raw, int64_t first,
                    int64_t rows) {
    bs_head_lay_out(&head, wanted.config.isa, t->ne[1], t->ne[0], aligned(t->data));
    if (const int64_t bad = bs_head_fill(&head, t->type, raw, first, rows); bad >= 0) {
        throw std::runtime_error("bitstate: row " + std::to_string(bad) +
                                 " of the head is not finite in fp16: use the dense head");
    }
}

void score_planes(const repacked & w, const float * x, size_t x_stride, float * y, size_t y_stride, int64_t tokens,
                  char * work, const bs_team & team) {
    const int64_t top = announce(work, team).top;
    if (tokens > 1 || top < 1 || top >= w.head.rows || (w.wanted.cap && top > w.wanted.cap)) {
        bs_head_scores(&w.head, x, x_stride, y, y_stride, tokens, work + BS_ALIGN, &team);
        return;
    }
    const bs_head_result result = bs_head_top_k(&w.head, x, y, top, w.wanted.cap, work + BS_ALIGN, &team);
    if (team.ith == 0) {
        tally_head(1, result.rescored, result.cut);
    }
}

void pack_sketch(repacked & own, const ggml_tensor * t) {
    dense_head head = { t, {} };
    const bs_dense_rows rows = head.rows();
    const size_t scratch_bytes = BS_ALIGN + bs_sketch_scratch_bytes(t->ne[0]);
    bs_sketch_lay_out(&own.sketch, own.wanted.config.isa, &rows, t->ne[1], t->ne[0],
                      aligned(own.place + ggml_nbytes(t)), aligned(std::vector<char>(scratch_bytes).data()));
    const step fill = [&](int ith, int nth) {
        bs_sketch_fill(&own.sketch, &rows, ith, nth, aligned(std::vector<char>(scratch_bytes).data()));
    };
    run_on_threads(own.wanted.threads, { fill });
}

size_t sketch_work_bytes(const repacked & w, const ggml_tensor * op, int threads) {
    const int tokens = int(ggml_nrows(op));
    return BS_ALIGN + size_t(threads * tokens) * input_bytes(op->src[0]) +
           bs_sketch_work_bytes(&w.sketch, tokens, threads);
}

bool suits_a_sketch([[maybe_unused]] const ggml_tensor * op) {
#if defined(BITSTATE_HAS_OPS)
    return ggml_nrows(op) <= BS_FEW_TOKENS && ggml_is_contiguous(op) && ggml_is_contiguous(op->src[1]);
#else
    return false;  // since we cannot see what reads the result
#endif
}

bool score_by_sketch(const repacked & w, ggml_compute_params * params, ggml_tensor * op) {
    const ggml_tensor * head = op->src[0];
    const bs_team team = team_of(params);
    const int tokens = int(ggml_nrows(op));
    char * work = work_of(params, sketch_work_bytes(w, op, team.nth));
    announcement & told = announce(work, team);
    if (told.top < 1 || told.top > BS_MOST_SKETCHED_TOP) {
        team.barrier(team.context);  // before the tree's own product writes over that
        return false;
    }
    const float * h = (const float *) op->src[1]->data;
    const auto input_at = [&](int ith, int t) {
        return work + BS_ALIGN + size_t(ith * tokens + t) * input_bytes(head);
    };
    dense_head dense = { head, {} };
    for (int t = 0; t < tokens; t++) {
        dense.inputs[t] = h + t * head->ne[0];
        if (input_type(head) != GGML_TYPE_F32) {
            char * converted = input_at(team.ith, t);
            ggml_get_type_traits_cpu(input_type(head))->from_float(h + t * head->ne[0], converted, head->ne[0]);
            dense.inputs[t] = converted;
        }
    }
    const bs_dense_rows rows = dense.rows();
    const int64_t scored = bs_sketch_top_k(&w.sketch, &rows, h, (float *) op->data, tokens, told.top, &told.next,
                                           input_at(team.nth, 0), &team);
    tally_head(team.ith == 0 ? tokens : 0, scored, false);
    return true;
}

}  // namespace bitstate

void ggml_bitstate_see_top(int64_t count) { bitstate::top_seen = count; }
