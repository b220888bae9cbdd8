// The short convolution of a recurrent layer, as one step: GET_ROWS, CONCAT, a store, SSM_CONV and SILU.
//
// ggml transposes the tokens to follow each channel's state, convolves along them, and transposes back. Here the
// channels stay in lanes, and nothing is written but the result and the new state.
#include "../dispatch.h"
#include "../ops/taps.h"
#include "../tally.h"
#include "cached_state.h"
#include "vec.h"

#include <algorithm>

namespace bitstate {
namespace {

constexpr int LINE_FLOATS = 16;
constexpr int64_t SHARED_IN = 64;  // channels; ggml's vector loops end at a multiple of this too
constexpr int64_t TILE = 512;      // channels, whose taps and windows fit L1

struct one_sequence {
    const float *taps, *state, *x;  // [channel][tap], [channel][token] and [token][channel]
    snapshots new_states;           // these and y may be the very memory that they replace
    float * y;
    int64_t channels, tokens;
    bool with_silu;

    // It adds in the order of ggml's op.
    void run_tile(int64_t first, int64_t count) const {
        float tap[TAPS][TILE], window[KEPT][TILE], sum[TILE];
        for (int64_t c = 0; c < count; c++) {
            for (int k = 0; k < TAPS; k++) {
                tap[k][c] = taps[TAPS * (first + c) + k];
            }
            for (int k = 0; k < KEPT; k++) {
                window[k][c] = state[KEPT * (first + c) + k];
            }
        }
        for (int64_t t = 0; t < tokens; t++) {
            const float * newest = x + t * channels + first;
            for (int64_t c = 0; c < count; c++) {
                sum[c] = 0.0f + window[0][c] * tap[0][c] + window[1][c] * tap[1][c] + window[2][c] * tap[2][c] +
                         newest[c] * tap[3][c];
                window[0][c] = window[1][c];
                window[1][c] = window[2][c];
                window[2][c] = newest[c];
            }
            for (int64_t c = 0; t + 2 < tokens && c < count; c += LINE_FLOATS) {
                __builtin_prefetch(newest + 2 * channels + c);
            }
            if (with_silu) {
                ggml_vec_silu_f32(int(count), y + t * channels + first, sum);
            } else {
                std::copy_n(sum, count, y + t * channels + first);
            }
            if (const int64_t age = tokens - 1 - t; age < new_states.count) {
                float * new_state = (float *) (new_states.data + age * new_states.stride);
                for (int64_t c = 0; c < count; c++) {
                    for (int k = 0; k < KEPT; k++) {
                        new_state[KEPT * (first + c) + k] = window[k][c];
                    }
                }
            }
        }
    }
};

bool keeps_last_tokens(const ggml_tensor * copy, const ggml_tensor * concat) {
    const ggml_tensor * last = is(copy, GGML_OP_CPY) ? copy->src[0] : nullptr;
    return last && is_plain(copy) && last->view_src == concat && ggml_are_same_shape(last, concat->src[0]) &&
           std::equal(last->nb, last->nb + 3, concat->nb) && last->view_offs == concat->nb[1] - KEPT * sizeof(float);
}

// Whether the three nodes from `node` on make nothing but `order`, which counts down to 0.
bool counts_down(const walk & w, int node, const ggml_tensor * order) {
    constexpr int ITSELF_AND_A_VIEW = 2;
    const int cast_at = w.after(w.after(node));
    const ggml_tensor *range = w.at(node), *scaled = w.at(w.after(node)), *cast = w.at(cast_at);
    const auto setting = ggml_get_op_params_f32;
    return is(range, GGML_OP_ARANGE) && setting(range, 0) == 0 && setting(range, 2) == 1 && is(scaled, GGML_OP_SCALE) &&
           scaled->src[0] == range && setting(scaled, 0) == -1 && setting(scaled, 1) == float(range->ne[0] - 1) &&
           cast->op == GGML_OP_CPY && cast->src[0] == scaled && order->view_src == cast && ggml_is_vector(order) &&
           order->view_offs + ggml_nbytes(order) == ggml_nbytes(cast) &&
           ggml_node_get_use_count(w.graph, cast_at) <= ITSELF_AND_A_VIEW;
}

// Whether it keeps the window after each of the last few tokens, the oldest first, as [tap][token][channel][sequence].
bool keeps_last_windows(const ggml_tensor * store, const ggml_tensor * concat) {
    const ggml_tensor * windows = store->src[0];
    const size_t window_bytes = KEPT * sizeof(float);
    return has_only(store, 3, 0) && windows->view_src == concat && windows->ne[0] == KEPT &&
           windows->ne[2] == concat->ne[1] && windows->ne[3] == concat->ne[2] && windows->nb[1] == sizeof(float) &&
           std::equal(windows->nb + 2, windows->nb + 4, concat->nb + 1) && windows->ne[1] <= concat->src[1]->ne[0] &&
           windows->view_offs + (windows->ne[1] - 1) * sizeof(float) == concat->nb[1] - window_bytes &&
           store->nb[2] == window_bytes && store->nb[3] == window_bytes * concat->ne[1];
}

// The node that stores the new state after that concat, or 0. It is a CPY, or for drafts a SET_ROWS.
int store_after(const walk & w, int concat_at) {
    const int next = w.after(concat_at), fourth = w.after(w.after(w.after(next)));
    const ggml_tensor *concat = w.at(concat_at), *store = w.at(fourth);
    if (keeps_last_tokens(w.at(next), concat)) {
        return next;
    }
    return is(store, GGML_OP_SET_ROWS) && keeps_last_windows(store, concat) && counts_down(w, next, store->src[1])
               ? fourth
               : 0;
}

bool is_silu_of(const ggml_tensor * silu, const ggml_tensor * x) {
    return is(silu, GGML_OP_UNARY) && ggml_get_unary_op(silu) == GGML_UNARY_OP_SILU && silu->src[0] == x &&
           is_plain(silu);
}

}  // namespace

void gather_convolution(ggml_cgraph * graph, int node) {
    const walk w = { graph, node, nullptr, nullptr };
    const ggml_tensor * concat = w.at(node);
    const int store_at = appends_tokens(concat) ? store_after(w, node) : 0;
    if (!store_at) {
        return;
    }
    ggml_tensor **place = graph->nodes + store_at + 1, **end = graph->nodes + graph->n_nodes;
    ggml_tensor ** conv = std::find_if(place, end, [&](auto * t) { return has_four_taps(t) && t->src[0] == concat; });
    if (end - conv > 1 && (*conv)->src[1]->op == GGML_OP_NONE && is_silu_of(conv[1], *conv)) {
        std::rotate(place, conv, conv + 2);
        delay_gather(graph, node, concat->src[0]);
    }
}

void convolution(walk & w) {
    const int concat_at = reader_of_state(w);
    const ggml_tensor * concat = w.at(concat_at);
    const int store_at = appends_tokens(concat) ? store_after(w, concat_at) : 0;
    if (!store_at || concat->ne[1] % SHARED_IN) {
        return;
    }
    const int conv_at = w.after(store_at), last = w.after(conv_at);
    const ggml_tensor *x = concat->src[1], *store = w.at(store_at), *conv = w.at(conv_at), *silu = w.at(last);
    const int64_t tokens = x->ne[0], channels = x->ne[1], sequences = x->ne[2];
    const snapshots written = { (char *) store->data, store->op == GGML_OP_CPY ? 1 : store->src[0]->ne[1],
                                store->nb[1] };
    cached_state states;
    if (!has_four_taps(conv) || conv->src[0] != concat || !is_silu_of(silu, conv) ||
        !w.is_read_only_until(concat_at, last) || !w.is_read_only_until(conv_at, last) ||
        !extent(store).is_clear_of(x) || !extent(silu).is_clear_of(concat) ||
        !states.find(w, concat->src[0], sequences, written)) {
        return;
    }
    w.claim(last, { silu, store });
    if (w.leads()) {
        tally_op(conv, nullptr);
    }
    // Where the result would overwrite inputs that are still to be read, it waits in the memory of the concat.
    const bool is_direct = extent(silu).is_same_or_clear_of(x) && extent(silu).is_clear_of(states.memory);
    const ggml_tensor * output = is_direct ? silu : concat;
    states.wait_before_writing(w, output);
    const share own = w.share_of(channels / SHARED_IN);
    const int64_t begin = own.begin * SHARED_IN, end = own.end * SHARED_IN;
    for (int64_t sequence = 0; sequence < sequences; sequence++) {
        one_sequence c = {};
        c.taps = floats_at(conv->src[1], 0);
        c.state = states.of[sequence];
        c.x = floats_at(x, 0, sequence);
        c.new_states = written;
        c.new_states.data += sequence * KEPT * channels * sizeof(float);
        c.y = (float *) output->data + sequence * tokens * channels;
        c.channels = channels;
        c.tokens = tokens;
        c.with_silu = is_direct;
        for (int64_t at = begin; at < end; at += TILE) {
            c.run_tile(at, std::min(TILE, end - at));
        }
    }
    if (!is_direct) {
        ggml_barrier(w.params->threadpool);
        for (int64_t at = begin; at < ggml_nelements(silu); at += channels) {
            ggml_vec_silu_f32(int(end - begin), (float *) silu->data + at, (const float *) output->data + at);
        }
    }
}

}  // namespace bitstate
