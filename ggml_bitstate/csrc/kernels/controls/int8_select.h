// `int8-select`: the control's sums by selection. A row's plus and minus masks select activations, which are summed
// apart.
//
// Contract: it reads BS_MASKS, so weights are -1, 0 or +1 with one scale a group. Its sums are exact for any int8.
#pragma once

#include "../../layouts/masks.h"
#include "int8_state.h"

BS_INLINE void int8_select(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const int8_state * s = (const int8_state *) call->states + token;
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    for (int first = 0; first < TILE_ROWS; first += LANES) {
        vint total;
        for (int lane = 0; lane < LANES; lane++) {
            const int row = first + lane;
            vint plus = { 0 }, minus = { 0 };
            fetch_part_ahead(block, sizeof *block, row, TILE_ROWS);
            BS_UNROLL
            for (int j = 0; j < BS_GROUP; j += VECTOR_BYTES) {
                const uint64_t negative = block->negative[j / HALF_GROUP][row];
                const uint64_t positive = block->nonzero[j / HALF_GROUP][row] ^ negative;
                plus = dot4(plus, ones_where(positive >> j % HALF_GROUP), load(s->x + j));
                minus = dot4(minus, ones_where(negative >> j % HALF_GROUP), load(s->x + j));
            }
            total[lane] = sum_lanes(dot4_total(plus) - dot4_total(minus));
        }
        add_integers(integers, first, total);
        add_scaled(sums_of(call, token) + first, to_float(total), block->scale + first, s->gain);
    }
    bs_lap(probe, BS_ROUTE);
}

BS_COMPILE_BY_TOKEN(int8_select)

static const bs_functions int8_select_kernel = {
    .state_bytes = sizeof(int8_state),
    .build = build_int8,
    .run = run_int8_select,
    .inspect = inspect_int8_select,
};
