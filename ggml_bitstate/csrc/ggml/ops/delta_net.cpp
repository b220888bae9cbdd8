// The gated delta net, whose sums csrc/ops/delta_net.h describes. That takes prompts. Single tokens wait for the state
// to come from memory, so here a few rows at a time make two passes while they are in L1, where ggml makes four over
// them all. These sums are taken in ggml's order.
#if defined(__GNUC__) && __GNUC__ == 12
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // its own AVX-512 header trips this: GCC's bug 105593
#endif

#include "delta_net.h"

#include "../../core/fetch.h"
#include "../../include/bitstate.h"
#include "../dispatch.h"
#include "vec.h"

#include <algorithm>

namespace bitstate {
namespace {

constexpr int BLOCK_ROWS = 16, PAIR = 2, SIZE_MULTIPLE = 64;

// The dot of x with each of two decayed rows. With UPDATES, `deltas` times the key is first added, and they are stored.
template <bool UPDATES>
void dot_pair(int size, const float * old, float * rows, float decay, const float * key, const float * deltas,
              const float * x, float * dots) {
#if defined(GGML_SIMD) && !defined(__ARM_FEATURE_SVE) && !defined(__riscv_v_intrinsic)
    static_assert(SIZE_MULTIPLE % GGML_F32_STEP == 0);
    const GGML_F32_VEC decays = GGML_F32_VEC_SET1(decay);
    const GGML_F32_VEC delta[PAIR] = { GGML_F32_VEC_SET1(deltas[0]), GGML_F32_VEC_SET1(deltas[1]) };
    GGML_F32_VEC sums[PAIR][GGML_F32_ARR] = {};
    for (int step = 0; step < size; step += GGML_F32_STEP) {
        for (int v = 0; v < GGML_F32_ARR; v++) {
            const int at = step + v * GGML_F32_EPR;
            const GGML_F32_VEC xs = GGML_F32_VEC_LOAD(x + at), keys = GGML_F32_VEC_LOAD(key + at);
            for (int row = 0; row < PAIR; row++) {
                GGML_F32_VEC s = GGML_F32_VEC_MUL(GGML_F32_VEC_LOAD(old + row * size + at), decays);
                if (UPDATES) {
                    s = GGML_F32_VEC_FMA(s, keys, delta[row]);
                    GGML_F32_VEC_STORE(rows + row * size + at, s);
                }
                sums[row][v] = GGML_F32_VEC_FMA(sums[row][v], s, xs);
            }
        }
    }
    GGML_F32_VEC_REDUCE(dots[0], sums[0]);
    GGML_F32_VEC_REDUCE(dots[1], sums[1]);
#else
    for (int row = 0; row < PAIR; row++) {
        if (UPDATES) {
            ggml_vec_mad_f32(size, rows + row * size, key, deltas[row]);
        } else {
            memmove(rows + row * size, old + row * size, size * sizeof(float));
            ggml_vec_scale_f32(size, rows + row * size, decay);
        }
        ggml_vec_dot_f32(size, dots + row, 0, rows + row * size, 0, x, 0, 1);
    }
#endif
}

void fetch_after_pair(const float * rows, int size) {
    for (size_t byte = 0; byte < PAIR * size * sizeof(float); byte += CACHE_LINE) {
        fetch_to_write((const void *) (across_pages((uintptr_t) rows + byte, 1) + SPAN_BYTES));
    }
}

// From the state `before`, which may be `d.state`, into that.
void run_token(const bs_delta_net & d, int64_t t, const float * before) {
    const float *query = d.queries + t * d.query_stride, *key = d.keys + t * d.key_stride;
    const float decay = expf(d.log_decays[t * d.decay_stride]), beta = d.betas[t * d.beta_stride];
    for (int first = 0; first < d.size; first += BLOCK_ROWS) {
        const float * old = before + first * d.size;
        float *rows = d.state + first * d.size, deltas[BLOCK_ROWS] = {}, dots[BLOCK_ROWS];
        for (int row = 0; row < BLOCK_ROWS; row += PAIR) {
            dot_pair<false>(d.size, old + row * d.size, rows + row * d.size, decay, key, deltas, key, dots + row);
        }
        for (int row = 0; row < BLOCK_ROWS; row++) {
            deltas[row] = (d.values[t * d.value_stride + first + row] - dots[row]) * beta;
        }
        for (int row = 0; row < BLOCK_ROWS; row += PAIR) {
            const int at = row * d.size;
            if (t == 0) {
                fetch_after_pair(old + at, d.size);
            }
            if (old != rows) {
                fetch_after_pair(rows + at, d.size);
            }
            dot_pair<true>(d.size, old + at, rows + at, decay, key, deltas + row, query, dots + row);
        }
        for (int row = 0; row < BLOCK_ROWS; row++) {
            d.outputs[t * d.output_stride + first + row] = dots[row] * d.scale;
        }
    }
}

}  // namespace

bool delta_net_node::read(const ggml_tensor * node) {
    constexpr int SOURCES = 6;
    if (!node || strcmp(ggml_op_name(node->op), "GATED_DELTA_NET") || !has_only(node, SOURCES, 1) ||
        !std::all_of(node->src, node->src + SOURCES, [](auto * t) { return t && has_float_rows(t); })) {
        return false;
    }
    ggml_tensor * const * in = node->src;
    const int64_t * shape = in[2]->ne;
    const int64_t kept = std::max(node->op_params[0], 1);  // older trees have no such setting
    *this = { node, in[0], in[1], in[2], in[3], in[4], in[5], shape[0], shape[1], shape[2], shape[3], kept };
    return size % SIZE_MULTIPLE == 0 && keys->ne[0] == size && ggml_are_same_shape(queries, keys) &&
           ggml_are_same_shape(log_decays, betas) && betas->ne[0] == 1 && betas->ne[1] == heads && is_plain(state) &&
           ggml_nelements(state) == sequences * sequence_floats() &&
           ggml_nelements(op) == output_floats() + snapshots * ggml_nelements(state);
}

void delta_net_node::run(int64_t sequence, int64_t head, const float * before, float * after, size_t stride) const {
    const int64_t key_head = head % keys->ne[1], key_sequence = sequence / (sequences / keys->ne[3]);
    const int64_t head_floats = size * size;
    bs_delta_net d = {};
    d.queries = floats_at(queries, key_head, 0, key_sequence);
    d.keys = floats_at(keys, key_head, 0, key_sequence);
    d.values = floats_at(values, head, 0, sequence);
    d.log_decays = floats_at(log_decays, head, 0, sequence);
    d.betas = floats_at(betas, head, 0, sequence);
    d.outputs = (float *) op->data + (sequence * tokens * heads + head) * size;
    d.query_stride = queries->nb[2] / sizeof(float);
    d.key_stride = keys->nb[2] / sizeof(float);
    d.value_stride = values->nb[2] / sizeof(float);
    d.decay_stride = log_decays->nb[2] / sizeof(float);
    d.beta_stride = betas->nb[2] / sizeof(float);
    d.output_stride = size * heads;
    d.size = int(size);
    d.scale = 1 / sqrtf(float(size));
    // A prompt's last tokens go one by one even without snapshots, so that its bits do not depend on the usual number.
    constexpr int64_t USUAL_SNAPSHOTS = 4;
    d.tokens = tokens - std::max(snapshots, USUAL_SNAPSHOTS);
    const auto state_after = [&](int64_t t) {
        return after + head * head_floats + std::min(tokens - 1 - t, written() - 1) * stride;
    };
    before += head * head_floats;
    const int64_t as_a_prompt = bs_delta_net_pays(&d) ? d.tokens : 0;
    if (as_a_prompt) {
        d.state = state_after(0);
        before = (const float *) memmove(d.state, before, head_floats * sizeof(float));
        bs_run_delta_net(bs_best_isa(), &d);
    }
    for (int64_t t = as_a_prompt; t < tokens; t++, before = d.state) {
        d.state = state_after(t);
        run_token(d, t, before);
    }
}

void delta_net(walk & w) {
    delta_net_node net;
    if (!net.read(w.at(w.first))) {
        return;
    }
    float * new_state = (float *) net.outputs().end;
    w.claim(w.first, { net.outputs(), { new_state, net.written() * ggml_nbytes(net.state) } });
    for (auto [i, end] = w.share_of(net.sequences * net.heads); i < end; i++) {
        const int64_t sequence = i / net.heads, at = sequence * net.sequence_floats();
        net.run(sequence, i % net.heads, (const float *) net.state->data + at, new_state + at,
                ggml_nelements(net.state));
    }
}

}  // namespace bitstate
