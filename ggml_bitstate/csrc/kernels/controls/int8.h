// `int8`, the control: ordinary multiply-add of int8 activations. This file chooses among its forms.
//
// Codes are weight + 1, so +2 costs nothing, and the activations' sum takes the 1 out again.
//
// Contract: it reads BS_LANES or BS_LANES_HALVES, with any codes, or BS_BASE_3 or BS_SIGN_LANES. Its sums are exact
// for any int8, -128 too.
#pragma once

#include "int8_base_3.h"
#include "int8_columns.h"
#include "int8_direct.h"
#include "int8_tables.h"
#include "int8_unpacked.h"

enum { UNPACK_FROM_TOKENS = 2 * BATCH_TOKENS };

BS_INLINE void int8_unpacked(const bs_call * call, int scales, bool is_signs) {
    const bs_lanes_block block = bs_lanes_as(call->m, call->index, is_signs);
    unpack_lanes(&block, scales, call->scratch);
    multiply_unpacked(call, TILE_ROWS, scales);
}

BS_INLINE void int8_single(const bs_call * call, int token, int scales, bool is_signs, int32_t * integers) {
    const bs_lanes_block block = bs_lanes_as(call->m, call->index, is_signs);
    int8_token(&block, (const int8_state *) call->states + token, scales, sums_of(call, token), integers);
}

// Takes the tokens in twos, threes and fours. Returns how many it took, which leaves at most one.
BS_INLINE int int8_small_batch(const bs_call * call, int scales, bool is_signs) {
    const bs_lanes_block block = bs_lanes_as(call->m, call->index, is_signs);
    const int8_state * s = (const int8_state *) call->states;
    int token = 0;
    if (call->tokens >= BATCH_TOKENS) {
        int8_few(&block, s, BATCH_TOKENS, scales, call->y);
        token = BATCH_TOKENS;
    }
    switch (call->tokens - token) {
    case 3:
        int8_few(&block, s + token, 3, scales, sums_of(call, token));
        return call->tokens;
    case 2:
        int8_few(&block, s + token, 2, scales, sums_of(call, token));
        return call->tokens;
    default:
        return token;
    }
}

// Defines run_NAME and inspect_NAME for one kind of block.
#define COMPILE_INT8(name, scales, is_signs)                                                                           \
    BS_APART void name##_one(const bs_call * call, int token) { int8_single(call, token, scales, is_signs, NULL); }    \
    BS_APART int name##_several(const bs_call * call) { return int8_small_batch(call, scales, is_signs); }             \
    BS_APART void name##_many(const bs_call * call) { int8_unpacked(call, scales, is_signs); }                         \
    static void run_##name(const bs_call * call) {                                                                     \
        assert_call(call);                                                                                             \
        if (call->tokens >= UNPACK_FROM_TOKENS) {                                                                      \
            name##_many(call);                                                                                         \
            return;                                                                                                    \
        }                                                                                                              \
        const int done = call->tokens > 1 ? name##_several(call) : 0;                                                  \
        if (done < call->tokens) {                                                                                     \
            name##_one(call, done);                                                                                    \
        }                                                                                                              \
    }                                                                                                                  \
    static void inspect_##name(const bs_call * call) {                                                                 \
        if (call->integers) {                                                                                          \
            int8_single(call, 0, scales, is_signs, call->integers);                                                    \
        } else {                                                                                                       \
            run_##name(call);                                                                                          \
        }                                                                                                              \
        count_int8_block(call, int8_depth(call, 1));                                                                   \
    }

COMPILE_INT8(int8_grouped, BY_GROUP, false)
COMPILE_INT8(int8_wide, BY_ROW, false)
COMPILE_INT8(int8_signs, BY_GROUP, true)

// A scale for each half of a group is rare, and gets two forms.
static void run_int8_halves(const bs_call * call) {
    assert_call(call);
    if (call->tokens > 1) {
        int8_unpacked(call, BY_HALF, false);
    } else {
        int8_single(call, 0, BY_HALF, false, call->integers);
    }
}

static void inspect_int8_halves(const bs_call * call) {
    run_int8_halves(call);
    count_int8_block(call, int8_depth(call, 2));
}

#define INT8_FORM(name, builder)                                                                                       \
    .state_bytes = sizeof(int8_state), .scratch_bytes = sizeof(unpacked_block), .build = builder, .run = run_##name,   \
    .inspect = inspect_##name

// With a dot instruction, multiplying takes no more operations than a panel's tables.
#define INT8_PANELS                                                                                                    \
    .run_panel = HAS_DOT ? NULL : int8_panel, .panel_scratch_bytes = sizeof(panel_scratch), .panel_tokens = PANEL_TOKENS

static const bs_functions * int8_form(const bs_matrix * m) {
    static const bs_functions FORMS[] = {
        [BY_ROW] = { INT8_FORM(int8_wide, build_int8), INT8_PANELS, WIDE_INT8_SUMS },
        [BY_GROUP] = { INT8_FORM(int8_grouped, build_int8), INT8_PANELS },
        [BY_HALF] = { INT8_FORM(int8_halves, build_int8) },
    };
    static const bs_functions SIGNS = { INT8_FORM(int8_signs, build_for_signs), INT8_PANELS };
    if (m->layout == BS_SIGN_LANES) {
        return &SIGNS;
    }
    if (m->layout == BS_COLUMNS) {
        return &int8_columns_form;
    }
    return m->layout == BS_BASE_3 ? base_3_form(m) : FORMS + bs_block_scales(m);
}

static const bs_functions int8_kernel = { .form_for = int8_form };

// The same code, for a kernel whose matrices are never packed wide.
#define int8_groups_kernel int8_kernel
