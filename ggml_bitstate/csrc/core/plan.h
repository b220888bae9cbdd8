// How one product uses its work buffer.
#pragma once

#include "catalog.h"

#include <stdatomic.h>

// Tokens that are prepared at a time, which bounds the work buffer. Panels are long jobs, so it takes more of them to
// keep the threads from waiting for each other.
enum { ROUND_TOKENS = 64, PANEL_ROUND_TOKENS = 512 };

// A panel costs the same for fewer tokens, so it pays only if it is three quarters full.
BS_INLINE int least_panel_tokens(const bs_functions * f) { return f->panel_tokens * 3 / 4; }

typedef struct {
    _Alignas(BS_ALIGN) _Atomic int64_t value;
} bs_counter;  // alone in its cache line

typedef struct {
    const bs_matrix * m;
    const bs_functions * f;
    bs_encoder encode;
    int steps;   // along the width, each with a state: the groups, or runs of them
    int slices;  // of those steps
    int round;   // tokens that are prepared together
    int chunks;  // of those tokens, for the jobs
    int pieces;  // into which a tile's width is cut for the jobs: 1, the slices, or more
    int parts;   // of a tile whose sums wait to be joined: none, the slices, or with more pieces every step
    size_t state_bytes, sums_bytes;  // for one token: of a step, and of a tile
    bool has_panels;
    size_t thread_bytes, bytes;
    bs_counter * taken;     // [thread]: how many jobs of its run
    bs_counter * finished;  // [tile][chunk]: how many of its pieces are done
    char * partial;         // [tile][part][token][row]
    char * states;          // [step][token]
    int8_t * shifts;        // [group][token]: see prepare.c
    float * peaks;          // [token], for a wide form
    char * gated;           // [thread]: room for two lists of rows, then the scratch of `run_rows`
    size_t gated_bytes;
    bool * skips;    // what thread 0 has decided for the team: see gate.c
    char * threads;  // [thread]: the kernel's scratch, then two sets of sums for one job
} bs_plan;

// With no `work`, only the sizes are filled in.
bs_plan bs_plan_of(const bs_matrix * m, int64_t tokens, int nth, void * work);

// Tokens that are too few for a last panel are left for a round of their own.
BS_INLINE int bs_next_round(const bs_plan * p, int64_t tokens_left) {
    const int tokens = (int) BS_MIN(p->round, tokens_left), over = p->has_panels ? tokens % p->f->panel_tokens : 0;
    return over < tokens && over < least_panel_tokens(p->f) ? tokens - over : tokens;
}

// A call for one token with that thread's scratch and sums. The caller adds the block and the states.
BS_INLINE bs_call bs_call_for(const bs_plan * p, int ith, bs_probe * probe) {
    char * own = p->threads + (size_t) ith * p->thread_bytes;
    return (bs_call) { .m = p->m,
                       .blocks = 1,
                       .state_bytes = p->state_bytes,
                       .tokens = 1,
                       .y = (float *) (own + BS_PAD(p->f->scratch_bytes)),
                       .scratch = own,
                       .probe = probe };
}

BS_INLINE void bs_run(const bs_plan * p, const bs_call * call) { (call->probe ? p->f->inspect : p->f->run)(call); }

// The first group of a step.
BS_INLINE int bs_step_start(const bs_plan * p, int step) {
    return p->f->build_run ? step * p->m->groups / p->steps : step;
}

BS_INLINE void bs_build(const bs_plan * p, const bs_codes * codes, int groups, void * state, bs_fetcher * fetcher) {
    if (p->f->build_run) {
        p->f->build_run(codes, groups, state, fetcher);
    } else {
        p->f->build(codes, state);
    }
}

// Makes state and shift number `item` from one group of the token at `x`.
void bs_prepare(const bs_plan * p, const float * x, int group, size_t item, bs_probe * probe);

// The same for one step of a wide form.
void bs_prepare_wide(const bs_plan * p, const float * x, bs_range range, int step, size_t item, bs_fetcher * fetcher,
                     bs_probe * probe);

BS_INLINE bool bs_any_shift(const bs_plan * p, int tokens) {
    int8_t any = 0;
    for (int item = 0; item < p->steps * tokens; item++) {
        any |= p->shifts[item];
    }
    return any;
}

// bs_run for a call whose first state is number `item`, and whose tokens may have shifts.
void bs_run_shifted(const bs_plan * p, const bs_call * whole, size_t item);
