#include "tally.h"

#include "adaptor.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace bitstate {
namespace {

// One for each query and each column of its mask, hidden or not. Without flash attention, they pass through a softmax.
uint64_t attention_scores_of(const ggml_tensor * op) {
    if (op->op == GGML_OP_FLASH_ATTN_EXT) {
        return uint64_t(ggml_nrows(op) * (op->src[3] ? op->src[3]->ne[0] : op->src[1]->ne[1]));
    }
    return op->op == GGML_OP_SOFT_MAX && op->src[1] ? uint64_t(ggml_nelements(op)) : 0;
}

}  // namespace

tally counts;

void tally::stop_the_clock() {
    if (running) {
        *running += bs_ticks() - since;
    }
    running = nullptr;
}

void tally_op(const ggml_tensor * op, const bs_config * ran) {
    const bool product = is_product(op);
    const bool ternary = product && is_ternary(op->src[0]);
    if (ternary) {
        counts.weights[ran ? ran->kernel : STOCK] += uint64_t(op->src[0]->ne[0] * ggml_nelements(op));
        if (ran) {
            counts.isa[ran->kernel] = ran->isa;
        }
    }
    if (const uint64_t scores = attention_scores_of(op)) {
        counts.attention_scores += scores;
    }
    if (counts.profile) {  // an op lasts until the next begins, so it includes the wait for other threads
        counts.stop_the_clock();
        counts.running = &counts.op_ticks[ternary                          ? "ternary"
                                          : product && is_head(op->src[0]) ? "head"
                                                                           : ggml_op_desc(op)];
        counts.since = bs_ticks();
    }
}

void tally_head(int tokens, int64_t rescored, bool cut) {
    counts.head_tokens += uint64_t(tokens);
    counts.head_rescored += uint64_t(rescored);
    counts.head_cut += cut;
}

void tally_claim(int op, const ggml_tensor * first) {
    counts.claims[op]++;
    if (const uint64_t scores = attention_scores_of(first)) {
        counts.our_attention_scores += scores;
    }
    if (first->op == GGML_OP_GET_ROWS) {
        counts.states_in_place++;
    }
}

void tally_trial(double error) { counts.trial_error = std::max(counts.trial_error, std::fmin(error, FLT_MAX)); }

bs_probe * tally_probe() { return counts.profile ? &counts.probe : nullptr; }

}  // namespace bitstate

using namespace bitstate;

void ggml_bitstate_reset(bool profile) {
    for (auto & w : counts.weights) {
        w = 0;
    }
    counts.head_tokens = counts.head_rescored = counts.head_cut = counts.states_in_place = 0;
    counts.attention_scores = counts.our_attention_scores = 0;
    for (auto & claims : counts.claims) {
        claims = 0;
    }
    counts.profile = profile;
    counts.probe = {};
    counts.running = nullptr;
    counts.op_ticks.clear();
}
