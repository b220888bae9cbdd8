// The tally as JSON for the harness, and as the lines with which a program ends.
#include "adaptor.h"
#include "ggml-cpu.h"
#include "settings.h"
#include "tally.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace bitstate {
namespace {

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
    if (ggml_cpu_has_matmul_int8()) {
        return "neon-i8mm";
    }
    if (ggml_cpu_has_dotprod()) {
        return "neon-dotprod";
    }
    return ggml_cpu_has_neon() ? "neon" : "portable";
}

const char * kernel_name(int k) { return k == STOCK ? "stock" : bs_kernel_name(k); }

const char * isa_name(int k) { return k == STOCK ? stock_isa() : bs_isa_name(counts.isa[k]); }

std::string field(const std::string & name, const std::string & value) { return "\"" + name + "\":" + value + ","; }
std::string field(const std::string & name, uint64_t value) { return field(name, std::to_string(value)); }
std::string object(const std::string & fields) { return "{" + fields.substr(0, fields.size() - 1) + "}"; }

}  // namespace

tally::~tally() {
    if (!getenv("GGML_BITSTATE_REPORT")) {
        return;
    }
    double all = 0;
    for (auto & w : weights) {
        all += double(w);
    }
    for (int k = 0; k <= STOCK; k++) {
        if (weights[k]) {
            fprintf(stderr, "bitstate: %s (%s) ran %.1f%% of the ternary weights\n", kernel_name(k), isa_name(k),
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
    if (getenv("GGML_BITSTATE_TRY_OP")) {
        fprintf(stderr, "bitstate: the op on trial was at most %g from the tree's own\n", double(trial_error));
    }
    if (head_tokens) {
        fprintf(stderr, "bitstate: the %s head decoded %llu tokens in two stages; the cap cut %llu of them\n",
                variable("GGML_BITSTATE_HEAD", "") == "sketch" ? "sketch" : "planes", (unsigned long long) head_tokens,
                (unsigned long long) head_cut);
    }
}

}  // namespace bitstate

using namespace bitstate;

const char * ggml_bitstate_tally(void) {
    counts.stop_the_clock();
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
        weights += field(kernel_name(k), counts.weights[k]);
        isa += field(kernel_name(k), std::string("\"") + isa_name(k) + "\"");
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
