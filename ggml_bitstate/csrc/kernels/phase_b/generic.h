// The form of `direct8` for the brief's generic product (section 4). Each row's scale is rounded to LNS8, and added to
// every activation's state before that is split into phase and band. A product saturates at state 127, and is zero
// under state 1.
//
// Contract: that of `direct8`. Its integers are those of reference/scales.py, for any 128 codes.
#pragma once

#include "../bitstate/encode_varied.h"
#include "../rows.h"

typedef struct {
    uint8_t code[BS_GROUP];
    float gain;
} generic_state;

static void build_generic(const bs_codes * codes, void * state) {
    generic_state * s = state;
    memcpy(s->code, codes->code, BS_GROUP);
    s->gain = codes->gain;
}

// A[0..7] of LANES rows, whose scales have the codes `scale`. Every lane's product has a phase of its own.
BS_INLINE void route_products(const bs_lanes_block * block, const generic_state * s, unsigned row, vint scale,
                              vint a[PHASES]) {
    const vint scale_state = scale & TOP_STATE;
    const vint scale_sign = (1 - 2 * shift_down(scale, SIGN_BIT)) & (scale_state != 0);
    for (unsigned j = 0; j < BS_GROUP; j++) {
        if (!state_of(s->code[j])) {
            continue;
        }
        const vint sum = scale_state + (state_of(s->code[j]) - STATE_OF_ONE);
        const vint product = choose(sum > TOP_STATE, splat(TOP_STATE), sum) & (sum >= 1);
        const vint weight = column_codes(bs_lanes_codes(block, j / CHUNK_COLUMNS, 0), j % CHUNK_COLUMNS, row) - 1;
        const vint sign = weight * (s->code[j] & CODE_SIGN ? -scale_sign : scale_sign) & (product != 0);
        const vint payload = (vint) ((vuint) sign << (vuint) (product >> PHASE_BITS));
        BS_UNROLL
        for (int p = 0; p < PHASES; p++) {
            a[p] += payload & ((product & (PHASES - 1)) == p);
        }
    }
}

BS_INLINE void generic(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    enum { HALF_ONE = 0x3c00, HALF_EXPONENT = 0x7c00 };
    assert(call->m->layout == BS_LANES);
    const generic_state * s = (const generic_state *) call->states + token;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    int32_t a[PHASES][TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row += LANES) {
        vint own[PHASES] = { { 0 } };
        route_products(&block, s, row, codes_on_grid(grid_of(0), load_halves(block.scale + row), STATE_OF_ONE, 1), own);
        for (int p = 0; p < PHASES; p++) {
            store(a[p] + row, own[p]);
        }
    }
    bs_lap(probe, BS_ROUTE);
    uint16_t left_over[TILE_ROWS];  // of each scale: 1, unless it is not finite, which must show in the output
    for (int row = 0; row < TILE_ROWS; row++) {
        left_over[row] = (block.scale[row] & HALF_EXPONENT) == HALF_EXPONENT ? block.scale[row] : HALF_ONE;
    }
    materialise_phases(a, left_over, s->gain, sums_of(call, token), integers);
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(generic)

static const bs_functions generic_form = {
    .state_bytes = sizeof(generic_state),
    .build = build_generic,
    .run = run_generic,
    .inspect = inspect_generic,
};
