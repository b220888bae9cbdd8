// `int8`, the control: ordinary multiply-add of int8 activations. This file chooses among its forms.
//
// Codes are weight + 1, so +2 costs nothing, and the activations' sum takes the 1 out again.
//
// Contract: it reads BS_LANES or BS_LANES_HALVES, with any codes, or BS_BASE_3. Its sums are exact for any int8, -128
// too.
#pragma once

#include "int8_base_3.h"
#include "int8_direct.h"
#include "int8_tables.h"
#include "int8_unpacked.h"

enum { UNPACK_FROM_TOKENS = 2 * BATCH_TOKENS };

BS_INLINE void int8_unpacked(const bs_call * call, int spans) {
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    unpack_lanes(&block, spans, call->scratch);
    multiply_unpacked(call, TILE_ROWS, spans);
}

BS_APART void int8_one(const bs_call * call, int token) {
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    int8_token(&block, (const int8_state *) call->states + token, 1, sums_of(call, token), NULL);
}

BS_APART void int8_many(const bs_call * call) { int8_unpacked(call, 1); }

BS_APART void int8_several(const bs_call * call) {
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    const int8_state * s = (const int8_state *) call->states;
    int token = 0;
    if (call->tokens >= BATCH_TOKENS) {
        int8_few(&block, s, BATCH_TOKENS, call->y);
        token = BATCH_TOKENS;
    }
    switch (call->tokens - token) {
    case 3:
        int8_few(&block, s + token, 3, sums_of(call, token));
        break;
    case 2:
        int8_few(&block, s + token, 2, sums_of(call, token));
        break;
    case 1:
        int8_one(call, token);
        break;
    }
}

// A scale for each half of a group is rare, and gets two forms.
BS_APART void int8_halves(const bs_call * call) {
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    if (call->tokens > 1) {
        int8_unpacked(call, 2);
    } else {
        int8_token(&block, (const int8_state *) call->states, 2, call->y, call->integers);
    }
}

static void run_int8(const bs_call * call) {
    assert_call(call);
    if (bs_spans(call->m) == 2) {
        int8_halves(call);
    } else if (call->tokens >= UNPACK_FROM_TOKENS) {
        int8_many(call);
    } else if (call->tokens > 1) {
        int8_several(call);
    } else {
        int8_one(call, 0);
    }
}

static void inspect_int8(const bs_call * call) {
    if (call->integers && bs_spans(call->m) == 1) {
        const bs_lanes_block block = bs_lanes_at(call->m, call->index);
        int8_token(&block, (const int8_state *) call->states, 1, call->y, call->integers);
    } else {
        run_int8(call);
    }
    count_int8_block(call);
}

static const bs_functions int8_two_bits = {
    .state_bytes = sizeof(int8_state),
    .scratch_bytes = sizeof(unpacked_block),
    .build = build_int8,
    .run = run_int8,
    .inspect = inspect_int8,
    .run_panel = HAS_DOT ? NULL : int8_panel,  // with a dot instruction, multiplying takes no more operations
    .panel_scratch_bytes = sizeof(panel_scratch),
};

static const bs_functions * int8_form(const bs_matrix * m) {
    return m->layout == BS_BASE_3 ? &int8_base_3_kernel : &int8_two_bits;
}

static const bs_functions int8_kernel = { .form_for = int8_form };
