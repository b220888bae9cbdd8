// Gives ggml's flash attention to bs_attend, whose two forms have a tolerance each.
#include "../dispatch.h"
#include "../repacked.h"

#include <optional>
#include <vector>

namespace bitstate {
namespace {

enum { QUERIES, KEYS, VALUES, MASK, SINKS, POSITIONS };

// Where the tree has no ggml_flash_attn_ext_rows, a source in that place would mean something else.
#if defined(BITSTATE_HAS_ATTENTION_ROWS)
constexpr int SOURCES = POSITIONS + 1;
#else
constexpr int SOURCES = SINKS;
#endif

bool is_plain_attention(const ggml_tensor * op) {
    enum { ALIBI = 1, SOFT_CAP, PRECISION, SETTINGS };
    if (op->op != GGML_OP_FLASH_ATTN_EXT || !has_only(op, SOURCES, SETTINGS) || op->src[SINKS] ||
        op->op_params[ALIBI] || op->op_params[SOFT_CAP] || ggml_is_empty(op)) {
        return false;
    }
    const ggml_tensor *q = op->src[QUERIES], *k = op->src[KEYS], *v = op->src[VALUES], *mask = op->src[MASK];
    const auto suits = [&](const ggml_tensor * t) {
        return t->nb[0] == ggml_type_size(t->type) && (t->ne[3] == 1 || t->ne[3] == q->ne[3]);
    };
    return is_plain(op) && has_float_rows(q) && suits(k) && suits(v) && k->ne[2] == v->ne[2] &&
           (!mask || (mask->type == GGML_TYPE_F16 && mask->ne[2] == 1 && suits(mask)));
}

size_t slice_stride(const ggml_tensor * t) { return t->ne[3] > 1 ? t->nb[3] : 0; }

bs_cache cache_of(const ggml_tensor * t) {
    return { (const char *) t->data, t->type, int(t->ne[0]), t->nb[1], t->nb[2], slice_stride(t) };
}

std::optional<bs_attention> attention_of(const ggml_tensor * op) {
    if (!is_plain_attention(op)) {
        return {};
    }
    const ggml_tensor *q = op->src[QUERIES], *k = op->src[KEYS], *mask = op->src[MASK], *positions = op->src[POSITIONS];
    bs_attention a = {};
    a.queries = (const float *) q->data;
    a.query_token_stride = q->nb[1] / sizeof(float);
    a.query_head_stride = q->nb[2] / sizeof(float);
    a.query_slice_stride = q->nb[3] / sizeof(float);
    a.keys = cache_of(k);
    a.values = cache_of(op->src[VALUES]);
    if (mask) {
        a.mask = (const uint16_t *) mask->data;
        a.mask_token_stride = mask->nb[1] / sizeof(uint16_t);
        a.mask_slice_stride = slice_stride(mask) / sizeof(uint16_t);
    }
    a.positions = positions ? (const int32_t *) positions->data : nullptr;
    a.outputs = (float *) op->data;
    a.columns = positions ? positions->ne[0] : k->ne[1];
    a.slices = int(q->ne[3]);
    a.tokens = int(q->ne[1]);
    a.heads = int(q->ne[2]);
    a.kv_heads = int(k->ne[2]);
    a.scale = ggml_get_op_params_f32(op, 0);
    return bs_attention_fits(&a) ? std::optional(a) : std::nullopt;
}

struct widened {
    ggml_tensor tensor;
    std::vector<float> floats;

    explicit widened(const ggml_tensor * cache) : tensor(*cache), floats(ggml_nelements(cache)) {
        if (cache->type == GGML_TYPE_F32) {
            return;
        }
        tensor.type = GGML_TYPE_F32;
        tensor.data = floats.data();
        tensor.nb[0] = sizeof(float);
        for (int i = 1; i < GGML_MAX_DIMS; i++) {
            tensor.nb[i] = tensor.nb[i - 1] * tensor.ne[i - 1];
        }
        for (int64_t row = 0; row < ggml_nrows(cache); row++) {
            ggml_get_type_traits(cache->type)->to_float(row_of(cache, row), row_of(&tensor, row), tensor.ne[0]);
        }
    }
};

// The tree rounds the query to the cache's type, and older ones the sums too, which would hide a difference of meaning.
// So on trial the tree's own op gets the same cache as F32.
void claim_with_a_wide_cache(walk & w) {
    ggml_tensor *op = w.at(w.first), *keys = op->src[KEYS], *values = op->src[VALUES];
    widened wide_keys(keys), wide_values(values);
    ggml_barrier(w.params->threadpool);
    if (w.leads()) {
        op->src[KEYS] = &wide_keys.tensor;
        op->src[VALUES] = &wide_values.tensor;
    }
    w.claim(w.first);
    if (w.leads()) {
        op->src[KEYS] = keys;
        op->src[VALUES] = values;
    }
    ggml_barrier(w.params->threadpool);
}

void attend(walk & w) {
    const std::optional<bs_attention> a = attention_of(w.at(w.first));
    if (!a) {
        return;
    }
    if (is_on_trial()) {
        claim_with_a_wide_cache(w);
    } else {
        w.claim(w.first);
    }
    const bs_team team = team_of(w.params);
    bs_attend(bs_best_isa(), &*a, work_of(w.params, bs_attention_work_bytes(&*a, team.nth)), &team);
}

bool has_few_tokens(const walk & w) { return w.at(w.first)->src[QUERIES]->ne[1] <= BS_FEW_TOKENS; }

}  // namespace

void attention(walk & w) {
    if (has_few_tokens(w)) {
        attend(w);
    }
}

void prompt_attention(walk & w) {
    if (!has_few_tokens(w)) {
        attend(w);
    }
}

}  // namespace bitstate

size_t bitstate::attention_work_bytes(const ggml_tensor * node, int threads) {
    const std::optional<bs_attention> a = attention_of(node);
    return a ? BS_ALIGN + bs_attention_work_bytes(&*a, threads) : 0;
}
