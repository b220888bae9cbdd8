// Counts what ran, so that no report has to trust the name it asked for. tally_text.cpp puts the counts in words.
#pragma once

#include "op_entry.h"
#include "tensors.h"

#include <atomic>
#include <map>
#include <string>

namespace bitstate {

constexpr int STOCK = BS_MOST_KERNELS;  // the tree's own path is counted after every kernel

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

    void stop_the_clock();  // of the op that is running
    ~tally();               // prints the report, if GGML_BITSTATE_REPORT is set
};

extern tally counts;

// Thread 0 calls these, and any may add rescored rows. `ran` is null for the tree's own path.
void tally_op(const ggml_tensor * op, const bs_config * ran);
void tally_head(int tokens, int64_t rescored, bool cut);
void tally_claim(int op, const ggml_tensor * first);  // by its place in ops.def
void tally_trial(double error);
bs_probe * tally_probe();

}  // namespace bitstate
