// The gated delta net's node. Its result is the outputs, and then the new state after each of the last few tokens.
#pragma once

#include "../walk.h"

#include <algorithm>

namespace bitstate {

struct delta_net_node {
    const ggml_tensor *op, *queries, *keys, *values, *log_decays, *betas, *state;
    int64_t size, heads, tokens, sequences;
    int64_t snapshots;  // of the state, the newest first; more than one only so that drafts can be taken back

    // Whether `node` is one that ours can run. If so, it fills the fields.
    bool read(const ggml_tensor * node);

    int64_t written() const { return std::min(tokens, snapshots); }  // of the snapshots
    int64_t sequence_floats() const { return size * size * heads; }
    int64_t output_floats() const { return size * heads * tokens * sequences; }
    extent outputs() const { return { op->data, output_floats() * sizeof(float) }; }

    // One head of one sequence. Its newest state goes to `after`, and each older one `stride` floats further on.
    // `before` may be any of those.
    void run(int64_t sequence, int64_t head, const float * before, float * after, size_t stride) const;
};

}  // namespace bitstate
