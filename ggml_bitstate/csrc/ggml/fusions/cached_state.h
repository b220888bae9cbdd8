// llama.cpp gathers each sequence's recurrent state from its cache into a copy, on one thread. A fusion that starts at
// that GET_ROWS reads the states where they lie instead.
#pragma once

#include "../walk.h"

#include <algorithm>

namespace bitstate {

inline bool gathers_from_a_cache(const ggml_tensor * t) {
    return is(t, GGML_OP_GET_ROWS) && has_only(t, 2, 0) && is_plain(t->src[0]) &&
           owner_of(t->src[0])->op == GGML_OP_NONE && ggml_is_vector(t->src[1]) && ggml_is_contiguous(t->src[1]);
}

// The first node of a fusion after any such gather.
inline int reader_of_state(const walk & w) { return gathers_from_a_cache(w.at(w.first)) ? w.after(w.first) : w.first; }

// Where the new states go. Each snapshot has those of all the sequences side by side, and the first is the newest.
// There are several only so that drafts can be taken back.
struct snapshots {
    char * data;
    int64_t count;
    size_t stride;
};

struct cached_state {
    static constexpr int MOST_SEQUENCES = 256;

    const float * of[MOST_SEQUENCES];
    extent memory, indices;

    // Fails if a sequence's state would be overwritten by another's new states.
    bool find(const walk & w, const ggml_tensor * state, int64_t sequences, snapshots written) {
        const ggml_tensor * gather = w.at(w.first);
        const bool is_gathered = reader_of_state(w) != w.first;
        const bool is_all_of_it =
            owner_of(state) == gather && gather->ne[1] == sequences && ggml_nelements(gather) == ggml_nelements(state);
        if (sequences > MOST_SEQUENCES ||
            (is_gathered && !(is_all_of_it && w.is_read_only_until(w.first, reader_of_state(w))))) {
            return false;
        }
        memory = is_gathered ? gather->src[0] : state;
        indices = is_gathered ? extent(gather->src[1]) : extent();
        const size_t bytes = ggml_nbytes(state) / sequences;
        for (int64_t i = 0; i < sequences; i++) {
            const char * own = memory.begin + bytes * (is_gathered ? ((const int32_t *) indices.begin)[i] : i);
            for (int64_t age = 0; age < written.count; age++) {
                const extent snapshot(written.data + age * written.stride, bytes * sequences);
                if (own != snapshot.begin + bytes * i && !snapshot.is_clear_of({ own, bytes })) {
                    return false;
                }
            }
            of[i] = (const float *) own;
        }
        return true;
    }

    // Another thread may still be reading the indices, whose memory ggml can have given to `output`.
    void wait_before_writing(const walk & w, extent output) const {
        if (!indices.is_clear_of(output)) {
            ggml_barrier(w.params->threadpool);
        }
    }
};

// Moves the gather that makes `state` to just before the node `reader`, unless something between them needs it there.
inline void delay_gather(ggml_cgraph * graph, int reader, const ggml_tensor * state) {
    const ggml_tensor * gather = owner_of(state);
    ggml_tensor **end = graph->nodes + reader, **begin = std::find(graph->nodes, end, gather);
    if (begin == end || !gathers_from_a_cache(gather)) {
        return;
    }
    const auto is_unrelated = [&](const ggml_tensor * t) {
        const auto is_gather = [&](const ggml_tensor * own) { return own && owner_of(own) == gather; };
        return !is_gather(t) && std::none_of(t->src, t->src + GGML_MAX_SRC, is_gather);
    };
    const auto can_be_passed = [&](const ggml_tensor * t) {
        return is_idle(t) || (is_unrelated(t) && t->view_src != owner_of(gather->src[0]));
    };
    if (std::all_of(begin + 1, end, can_be_passed)) {
        std::stable_partition(begin, end, is_unrelated);
    }
}

}  // namespace bitstate
