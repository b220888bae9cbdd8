#include "tally.h"

#include "adaptor.h"
#include "ggml-cpu.h"
#include "op_entry.h"
#include "settings.h"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace bitstate {

namespace {

// The tree's own path is counted after every kernel.
constexpr int STOCK = BS_MOST_KERNELS;

const char * stock_isa() {
    if (ggml_cpu_has_avx512_vnni()) {
        return "avx512vnni";
    }
    if (ggml_cpu_has_avx512()) {
        return "avx512";
    }
    if (ggml_cpu_has_avx_vnni()) {
        return "avxvnni";
    }
    if (ggml_cpu_has_avx2()) {
        return "avx2";
    }
    if (ggml_cpu_has_dotprod()) {
        return "neon-dotprod";
    }
    return ggml_cpu_has_neon() ? "neon" : "portable";
}

struct tally {
    std::atomic<uint64_t> weights[STOCK + 1], head_tokens, head_rescored, head_cut;
    std::atomic<int> isa[STOCK];
    std::atomic<uint64_t> claims[OP_COUNT], states_in_place;
    std::atomic<uint64_t> attention_scores, our_attention_scores;
    double trial_error;

    bool profile;
    bs_probe probe;
    std::map<std::string, uint64_t> op_ticks;
    uint64_t *running, since;

    const char * name(int k) const { return k == STOCK ? "stock" : bs_kernel_name(k); }
    const char * isa_name(int k) const { return k == STOCK ? stock_isa() : bs_isa_name(isa[k]); }

    ~tally() {
        if (!getenv("GGML_BITSTATE_REPORT")) {
            return;
        }
        double all = 0;
        for (auto & w : weights) {
            all += double(w);
        }
        for (int k = 0; k <= STOCK; k++) {
            if (weights[k]) {
                fprintf(stderr, "bitstate: %s (%s) ran %.1f%% of the ternary weights\n", name(k), isa_name(k),
                        100 * double(weights[k]) / all);
            }
        }
        if (attention_scores) {  // rounded down, so that 100% means all
            fprintf(stderr, "bitstate: our ops ran %.1f%% of the attention\n",
                    std::floor(1000 * double(our_attention_scores) / double(attention_scores)) / 10);
        }
        std::string ran;
        for (int op = 0; op < OP_COUNT; op++) {
            ran += claims[op] ? std::string(" ") + OPS[op].name : "";
        }
        if (!ran.empty()) {
            fprintf(stderr, "bitstate: our ops that ran:%s\n", ran.c_str());
        }
        if (head_tokens) {
            fprintf(stderr, "bitstate: the %s head decoded %llu tokens in two stages; the cap cut %llu of them\n",
                    variable("GGML_BITSTATE_HEAD", "") == "sketch" ? "sketch" : "planes",
                    (unsigned long long) head_tokens, (unsigned long long) head_cut);
        }
    }
} counts;

// One for each query and each column of its mask, hidden or not. Without flash attention, they pass through a softmax.
uint64_t attention_scores_of(const ggml_tensor * op) {
    if (op->op == GGML_OP_FLASH_ATTN_EXT) {
        return uint64_t(ggml_nrows(op) * (op->src[3] ? op->src[3]->ne[0] : op->src[1]->ne[1]));
    }
    return op->op == GGML_OP_SOFT_MAX && op->src[1] ? uint64_t(ggml_nelements(op)) : 0;
}

std::string field(const std::string & name, const std::string & value) { return "\"" + name + "\":" + value + ","; }
std::string field(const std::string & name, uint64_t value) { return field(name, std::to_string(value)); }
std::string object(const std::string & fields) { return "{" + fields.substr(0, fields.size() - 1) + "}"; }

}  // namespace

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
        if (counts.running) {
            *counts.running += bs_ticks() - counts.since;
        }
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

const char * ggml_bitstate_tally(void) {
    if (counts.running) {
        *counts.running += bs_ticks() - counts.since;
    }
    counts.running = nullptr;
    std::string weights, isa, stages, ops, claims;
    for (int op = 0; op < OP_COUNT; op++) {
        claims += counts.claims[op] ? field(OPS[op].name, counts.claims[op]) : "";
    }
    char error[32];
    snprintf(error, sizeof error, "%g", counts.trial_error);
    for (int k = 0; k <= STOCK; k++) {
        if (!counts.weights[k]) {
            continue;
        }
        weights += field(counts.name(k), counts.weights[k]);
        isa += field(counts.name(k), std::string("\"") + counts.isa_name(k) + "\"");
    }
    const char * const names[BS_STAGES] = { "encode", "build", "route", "reduce", "materialise" };
    for (int s = 0; s < BS_STAGES; s++) {
        stages += field(names[s], counts.probe.ticks[s]);
    }
    for (const auto & op : counts.op_ticks) {
        ops += field(op.first, op.second);
    }
    static std::string json;
    json = object(field("weights", object(weights)) + field("isa", object(isa)) + field("stage_ticks", object(stages)) +
                  field("op_ticks", object(ops)) + field("ops", object(claims)) + field("trial_error", error) +
                  field("states_in_place", counts.states_in_place) + field("head_tokens", counts.head_tokens) +
                  field("unread_bytes", counts.probe.unread_bytes) + field("head_rescored", counts.head_rescored) +
                  field("head_cut", counts.head_cut) + field("attention_scores", counts.attention_scores) +
                  field("our_attention_scores", counts.our_attention_scores));
    return json.c_str();
}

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
