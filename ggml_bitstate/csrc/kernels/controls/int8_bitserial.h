// `int8-bitserial`: the control's sums by popcount. Each of the activations' bit planes is counted against a row's
// masks.
//
// Contract: it reads BS_MASKS, so weights are -1, 0 or +1 with one scale a group. Its sums are exact for any int8.
#pragma once

#include "../phase_b/populations.h"

enum { INT8_BITS = 8 };

typedef struct {
    uint64_t plane[INT8_BITS][2];
    float gain;
} bitserial_state;

static void build_bitserial(const bs_codes * codes, void * state) {
    bitserial_state * s = state;
    s->gain = codes->gain;
    for (int bit = 0; bit < INT8_BITS; bit++) {
        for (int half = 0; half < 2; half++) {
            s->plane[bit][half] = bit_mask(codes->code + HALF_GROUP * half, bit);
        }
    }
}

BS_INLINE void int8_bitserial(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const bitserial_state * s = (const bitserial_state *) call->states + token;
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    const uint64_t no_sign[2] = { 0, 0 };
    int32_t total[TILE_ROWS] = { 0 }, count[TILE_ROWS];
    for (int bit = 0; bit < INT8_BITS; bit++) {
        const int32_t worth = bit == INT8_BITS - 1 ? INT8_MIN : 1 << bit;
        fetch_part_ahead(block, sizeof *block, bit, INT8_BITS);
        signed_population(block, s->plane[bit], no_sign, count, probe);
        for (int row = 0; row < TILE_ROWS; row++) {
            total[row] += count[row] * worth;
        }
    }
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        add_integers(integers, row, load(total + row));
        add_scaled(sums_of(call, token) + row, to_float(load(total + row)), block->scale + row, s->gain);
    }
    bs_lap(probe, BS_ROUTE);
}

BS_COMPILE_BY_TOKEN(int8_bitserial)

static const bs_functions int8_bitserial_kernel = {
    .state_bytes = sizeof(bitserial_state),
    .build = build_bitserial,
    .run = run_int8_bitserial,
    .inspect = inspect_int8_bitserial,
};
