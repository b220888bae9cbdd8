// The short convolution of a recurrent layer, for one sequence: CONCAT, CPY, SSM_CONV and SILU.
//
// ggml transposes the tokens to follow each channel's state, convolves along them, and transposes back. Here the
// channels stay in lanes, and nothing is written but the result and the new state.
#include "fusion.h"
#include "ggml-cpu-impl.h"
#include "ggml-impl.h"
#include "tally.h"
#include "vec.h"

#include <algorithm>

namespace bitstate {
namespace {

constexpr int TAPS = 4, KEPT = TAPS - 1;
constexpr int LINE_FLOATS = 16;
constexpr int64_t SHARED_IN = 64;  // channels; ggml's vector loops end at a multiple of this too
constexpr int64_t TILE = 512;      // channels, whose taps and windows fit L1

struct convolution {
    const float *taps, *state, *x;  // [channel][tap], [channel][token] and [token][channel]
    float *new_state, *y;           // either may be the very memory that it replaces
    int64_t channels, tokens;
    bool with_silu;

    // This file is compiled without contraction, and adds in the order of ggml's op.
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
        }
        for (int64_t c = 0; c < count; c++) {
            for (int k = 0; k < KEPT; k++) {
                new_state[KEPT * (first + c) + k] = window[k][c];
            }
        }
    }
};

bool is(const ggml_tensor * t, ggml_op op) { return t && t->op == op && t->type == GGML_TYPE_F32; }

// A state of three tokens a channel, followed by the transpose of a plain matrix of tokens.
bool appends_tokens(const ggml_tensor * concat) {
    const ggml_tensor *state = concat->src[0], *x = concat->src[1];
    return concat->op_params[0] == 0 && concat->ne[2] * concat->ne[3] == 1 && concat->ne[1] % SHARED_IN == 0 &&
           is_plain(state) && state->ne[0] == KEPT && x->type == GGML_TYPE_F32 && x->nb[1] == sizeof(float) &&
           x->nb[0] == size_t(x->ne[1]) * sizeof(float);
}

bool keeps_last_tokens(const ggml_tensor * copy, const ggml_tensor * concat) {
    const ggml_tensor * last = copy->src[0];
    return is_plain(copy) && last->view_src == concat && last->ne[0] == KEPT && last->nb[0] == concat->nb[0] &&
           last->nb[1] == concat->nb[1] && ggml_nelements(last) == ggml_nelements(concat->src[0]) &&
           last->data == (float *) concat->data + concat->ne[0] - KEPT;
}

}  // namespace

int fuse_convolution(const graph_walk & walk, int first) {
    const ggml_tensor * concat = walk.at(first);
    if (!is(concat, GGML_OP_CONCAT) || !appends_tokens(concat)) {
        return NOT_FUSED;
    }
    const int copy_at = walk.after(first), conv_at = walk.after(copy_at), last = walk.after(conv_at);
    const ggml_tensor *copy = walk.at(copy_at), *conv = walk.at(conv_at), *silu = walk.at(last);
    if (!is(copy, GGML_OP_CPY) || !is(conv, GGML_OP_SSM_CONV) || !is(silu, GGML_OP_UNARY) ||
        !keeps_last_tokens(copy, concat) || conv->src[0] != concat || !is_plain(conv->src[1]) ||
        conv->src[1]->ne[0] != TAPS || silu->src[0] != conv || !is_plain(silu) ||
        ggml_get_unary_op(silu) != GGML_UNARY_OP_SILU) {
        return NOT_FUSED;
    }
    const ggml_tensor *state = concat->src[0], *x = concat->src[1];
    const bool others_need_a_step = ggml_node_get_use_count(walk.graph, first) != 2 ||
                                    ggml_node_get_use_count(walk.graph, conv_at) != 1 ||
                                    ((concat->flags | conv->flags) & GGML_TENSOR_FLAG_OUTPUT);
    if (others_need_a_step || !extent(copy).is_same_or_clear_of(state) || !extent(copy).is_clear_of(x) ||
        !extent(silu).is_clear_of(concat)) {
        return NOT_FUSED;
    }
    // Where the result would overwrite inputs that are still to be read, it waits in the memory of the concat.
    const bool is_direct = extent(silu).is_same_or_clear_of(x) && extent(silu).is_clear_of(state);

    const int ith = walk.params->ith, nth = walk.params->nth;
    if (ith == 0) {
        tally_op(conv, nullptr);
    }
    convolution c = {};
    c.taps = (const float *) conv->src[1]->data;
    c.state = (const float *) state->data;
    c.x = (const float *) x->data;
    c.new_state = (float *) copy->data;
    c.y = (float *) (is_direct ? silu : concat)->data;
    c.channels = x->ne[1];
    c.tokens = x->ne[0];
    c.with_silu = is_direct;
    const int64_t begin = c.channels / SHARED_IN * ith / nth * SHARED_IN;
    const int64_t end = c.channels / SHARED_IN * (ith + 1) / nth * SHARED_IN;
    for (int64_t at = begin; at < end; at += TILE) {
        c.run_tile(at, std::min(TILE, end - at));
    }
    if (!is_direct) {
        ggml_barrier(walk.params->threadpool);
        for (int64_t at = begin; at < c.tokens * c.channels; at += c.channels) {
            ggml_vec_silu_f32(int(end - begin), (float *) silu->data + at, c.y + at);
        }
    }
    return last;
}

}  // namespace bitstate
