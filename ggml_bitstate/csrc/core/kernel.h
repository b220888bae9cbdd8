// What a kernel is given, and what it must define.
//
// The contract of every kernel:
//   - `encode` has turned 128 activations into bs_codes, and `build` turns those into the kernel's state. Both run once
//     for each group of each token, whatever the number of rows.
//   - `run` multiplies one block by the states of `tokens` tokens, and adds the products to y[token][tile_rows].
//   - Its result for a token has the same bits on every instruction set, and for any `tokens`.
//   - It writes only to y, the scratch, the integers and the probe. It may prefetch past the end of the matrix.
// A wide form, for a matrix with one scale a row, differs in this: y holds exact sums of the form's own type, which
// `finish` scales once the whole row is in them. Exact sums may be taken in any order, and so cut in any way.
// Each kernel's file adds its own terms. Builds without NDEBUG assert them.
#pragma once

#include "../layouts/layouts.h"
#include "fetch.h"

// What a wide form's encoder knows of the whole token.
typedef struct {
    float peak;      // NaN if any value is not finite
    int floor_drop;  // states by which LNS8's floors come down, where most values lie far under the peak
} bs_range;

typedef struct {
    const bs_matrix * m;
    int64_t index;        // of the block
    int blocks;           // from that one on; above 1 only for a form with `build_run`
    const char * states;  // [token]
    size_t state_bytes;
    const char * next_states;  // of the run that follows in memory, for a form with `build_run`
    int tokens;
    int shift;  // for a kernel that `takes_whole_rows`: the group was multiplied by 2 to this power; see prepare.c
    float * y;
    void * scratch;
    bs_fetcher * fetcher;  // for a form with `build_run`
    int32_t * integers;    // see bs_integers; may be null
    bs_probe * probe;      // not null in `inspect`
} bs_call;

enum { MOST_RUN_GROUPS = 28 };

// A panel is many tiles by a few tokens, over the whole width: for a kernel that has more to share among rows
// than a state. It sets y itself, to the bits that `run` would give.
enum { LEAST_PANEL_TILES = 4, MOST_PANEL_TILES = 40, MOST_PANEL_TOKENS = 32 };

typedef struct {
    const bs_matrix * m;
    int64_t first_tile;
    int tiles, tokens;
    const char * states;  // [group][token]
    size_t group_bytes;
    const float * peaks;           // [token], for a wide form
    float * y[MOST_PANEL_TOKENS];  // each token's, at row 0
    const float * factor;          // as in bs_product
    void * scratch;
} bs_panel;

BS_INLINE void add_floats(float * restrict sum, const float * restrict term, int count) {
    for (int i = 0; i < count; i++) {
        sum[i] += term[i];
    }
}

BS_INLINE void apply_factor(const float * factor, float * y, int rows) {
    if (factor) {
        const float own = *factor;
        for (int row = 0; row < rows; row++) {
            y[row] *= own;
        }
    }
}

// Some rows of a matrix in BS_ROWS, for one token.
typedef struct {
    const bs_matrix * m;
    const int32_t * row;
    int count;
    const char * states;  // [step], of the matrix that `m` is a copy of
    size_t state_bytes;
    int steps;
    float peak;
    float * y;  // by row
    void * scratch;
} bs_open_rows;

typedef struct bs_functions {
    size_t state_bytes, scratch_bytes;
    void (*build)(const bs_codes * codes, void * state);  // null if the state is the 128 floats themselves
    void (*run)(const bs_call * call);
    void (*inspect)(const bs_call * call);  // the same as `run`, with the probe and the integers
    const void * (*tables)(int dial);       // makes bs_config.tables, or null if memory is short; optional

    // Whether `run` adds to each sum once for this state. Without it, the kernel must do so once for each span.
    bool (*adds_once)(const bs_matrix * m, const void * state);

    bool takes_whole_rows;  // y is its own, from zeros before the first group to floats after the last

    void (*run_panel)(const bs_panel * panel);  // optional; only for a matrix with no +2 codes
    size_t panel_scratch_bytes;
    int panel_tokens;  // the most

    // Of a wide form.
    size_t sum_bytes;
    void (*add)(void * sums, const void * terms, int count);
    void (*finish)(const void * sums, const float * scales, float peak, int rows, float * y);

    // In place of `build`, for a wide form whose state covers a run of up to MOST_RUN_GROUPS groups.
    void (*build_run)(const bs_codes * codes, int groups, void * state, bs_fetcher * fetcher);
    size_t (*run_state_bytes)(int groups);

    // Of a wide form. It sets y at those rows, to the bits that `finish` would give, and pays while few enough are
    // open.
    void (*run_rows)(const bs_open_rows * rows);
    size_t rows_scratch_bytes, rows_scratch_bytes_a_group;
    int most_open_percent;

    int (*columns_read)(const void * state);  // optional, for a form that leaves the others unread

    // Optional: the functions that take this matrix, for a kernel with several forms.
    const struct bs_functions * (*form_for)(const bs_matrix * m);
} bs_functions;

BS_INLINE void assert_call(const bs_call * call) {
    (void) call;
    assert(call->index >= 0 && call->index < call->m->tiles * call->m->groups);
    assert(call->tokens >= 1);
    assert(call->m->layout == BS_AS_STORED || BS_IS_ALIGNED(call->m->data, BS_ALIGN));
    assert(BS_IS_ALIGNED(call->y, CACHE_LINE));
    assert(BS_IS_ALIGNED(call->scratch, BS_ALIGN));
}

// Makes run_NAME and inspect_NAME from NAME(call, token, integers, probe). The function is inlined into both, and in
// run_NAME the last two arguments are constant nulls, so no instrumentation is left in the code that is timed.
#define BS_COMPILE_BY_TOKEN(name)                                                                                      \
    static void run_##name(const bs_call * call) {                                                                     \
        assert_call(call);                                                                                             \
        for (int token = 0; token < call->tokens; token++)                                                             \
            name(call, token, NULL, NULL);                                                                             \
    }                                                                                                                  \
    static void inspect_##name(const bs_call * call) {                                                                 \
        assert_call(call);                                                                                             \
        for (int token = 0; token < call->tokens; token++)                                                             \
            name(call, token, call->integers, call->probe);                                                            \
        call->probe->blocks += (uint64_t) call->tokens;                                                                \
    }
