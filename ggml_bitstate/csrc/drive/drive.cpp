#include "../../../../../src/llama-arch.h"
#include "../ggml/adaptor.h"
#include "../include/bitstate.h"
#include "ggml-cpu.h"
#include "llama.h"

extern "C" {
#include "drive.h"
}

#include "../ggml/tensors.h"

#include <algorithm>
#include <cstdio>
#include <vector>

// llama_decode is deprecated in new trees, and the only call that old ones have.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct drive {
    llama_model * model;
    llama_context * context;
    ggml_threadpool * pool;
    drive_watcher watcher;
    std::vector<uint8_t> saved;
};

static bool on_node(ggml_tensor * t, bool ask, void * data) {
    const drive * d = (const drive *) data;
    const ggml_tensor * w = t->src[0];
    if (ask) {
        return d->watcher && bitstate::is_product(t) && ggml_nelements(t) &&
               (bitstate::is_ternary(w) || bitstate::is_head(w));
    }
    const ggml_tensor *x = t->src[1], *experts = t->op == GGML_OP_MUL_MAT_ID ? t->src[2] : nullptr;
    for (int64_t slot = 0; slot < (experts ? experts->ne[0] : 1); slot++) {
        d->watcher(w->name, experts ? ((const int32_t *) experts->data)[slot] : 0,
                   (const float *) ((const char *) x->data + slot % x->ne[1] * x->nb[1]), w->ne[0],
                   (const float *) ((const char *) t->data + slot * t->nb[1]), w->ne[1]);
    }
    return true;
}

static void log_problems(ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

// Older trees have no such field, and get the second of these.
template <typename T> static auto keep_for_drafts(T * params, int drafts) -> decltype(void(params->n_rs_seq)) {
    params->n_rs_seq = uint32_t(drafts);
}
[[maybe_unused]] static void keep_for_drafts(void *, int) {}

drive * drive_open(const char * path, int context, int threads, int watchable, int slots, int drafts, int shared,
                   int key_type, int value_type) {
    llama_log_set(log_problems, nullptr);
    llama_backend_init();
    drive * d = new drive{};
    llama_model_params model = llama_model_default_params();
    model.n_gpu_layers = 0;
    llama_context_params params = llama_context_default_params();
    params.n_ctx = uint32_t(context * slots);
    params.n_seq_max = uint32_t(slots);
    params.kv_unified = shared;
    params.type_k = ggml_type(key_type);
    params.type_v = ggml_type(value_type);
    keep_for_drafts(&params, drafts);
    params.n_threads = params.n_threads_batch = threads;
    params.cb_eval = watchable ? on_node : nullptr;
    params.cb_eval_user_data = d;
    if ((d->model = llama_model_load_from_file(path, model))) {
        d->context = llama_init_from_model(d->model, params);
    }
    if (!d->context) {
        drive_close(d);
        return nullptr;
    }
    ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    d->pool = ggml_threadpool_new(&pool);
    llama_attach_threadpool(d->context, d->pool, nullptr);
    return d;
}

void drive_close(drive * d) {
    llama_free(d->context);
    llama_model_free(d->model);
    ggml_threadpool_free(d->pool);
    delete d;
}

void drive_watch(drive * d, drive_watcher watcher) { d->watcher = watcher; }

int drive_knows(const char * architecture) { return llm_arch_from_string(architecture) != LLM_ARCH_UNKNOWN; }

int drive_vocabulary(const drive * d) { return llama_vocab_n_tokens(llama_model_get_vocab(d->model)); }

int drive_tokenize(const drive * d, const char * text, int bytes, int32_t * tokens, int room) {
    return llama_tokenize(llama_model_get_vocab(d->model), text, bytes, tokens, room, true, false);
}

int drive_piece(const drive * d, int32_t token, char * text, int room) {
    return llama_token_to_piece(llama_model_get_vocab(d->model), token, text, room, 0, false);
}

void drive_clear(drive * d) { llama_memory_clear(llama_get_memory(d->context), false); }

void drive_save(drive * d) {
    d->saved.resize(llama_state_seq_get_size(d->context, 0));
    llama_state_seq_get_data(d->context, d->saved.data(), d->saved.size(), 0);
}

int drive_restore(drive * d) { return llama_state_seq_set_data(d->context, d->saved.data(), d->saved.size(), 0) != 0; }

const float * drive_decode(drive * d, int32_t * tokens, int count) {
    const int batch = int(llama_n_batch(d->context));
    for (int done = 0; done < count; done += batch) {
        if (llama_decode(d->context, llama_batch_get_one(tokens + done, std::min(batch, count - done)))) {
            return nullptr;
        }
    }
    return llama_get_logits_ith(d->context, -1);
}

// Each token goes to the end of its slot, and has logits.
static bool decode_each(drive * d, const std::vector<int32_t> & tokens, const int32_t * slots) {
    llama_batch batch = llama_batch_init(int32_t(tokens.size()), 0, 1);
    batch.n_tokens = int32_t(tokens.size());
    for (int i = 0; i < batch.n_tokens; i++) {
        const auto earlier = llama_pos(std::count(slots, slots + i, slots[i]));
        batch.token[i] = tokens[i];
        batch.pos[i] = llama_memory_seq_pos_max(llama_get_memory(d->context), slots[i]) + 1 + earlier;
        batch.n_seq_id[i] = batch.logits[i] = 1;
        batch.seq_id[i][0] = slots[i];
    }
    const bool failed = llama_decode(d->context, batch);
    llama_batch_free(batch);
    return !failed;
}

const float * drive_decode_all(drive * d, const int32_t * tokens, int count, float * logits) {
    if (!decode_each(d, { tokens, tokens + count }, std::vector<int32_t>(count).data())) {
        return nullptr;
    }
    std::copy_n(llama_get_logits(d->context), size_t(count) * drive_vocabulary(d), logits);
    return logits;
}

const float * drive_decode_slots(drive * d, const int32_t * slots, int count, int32_t token) {
    std::vector<int32_t> tokens(slots, slots + count);
    for (int32_t & own : tokens) {
        own += token;
    }
    return decode_each(d, tokens, slots) ? llama_get_logits_ith(d->context, -1) : nullptr;
}

const char * drive_tally(void) { return ggml_bitstate_tally(); }
void drive_reset(int profile) { ggml_bitstate_reset(profile); }

void drive_repeat(int type, const bs_workload * load) {
    ggml_cpu_init();
    const ggml_type_traits_cpu * traits = ggml_get_type_traits_cpu(ggml_type(type));
    const ggml_from_float_t quantize = ggml_get_type_traits_cpu(traits->vec_dot_type)->from_float;
    const size_t row_bytes = ggml_row_size(ggml_type(type), load->cols);
    for (int64_t i = load->first; i < load->first + load->repetitions; i++) {
        const char * w = load->weights + size_t(i % load->copies) * load->stride;
        quantize(load->x + i % load->inputs * load->cols, load->work, load->cols);
        for (int64_t row = 0; row < load->rows; row++, w += row_bytes) {
            traits->vec_dot(int(load->cols), load->y + row, 0, w, 0, load->work, 0, 1);
        }
    }
}
