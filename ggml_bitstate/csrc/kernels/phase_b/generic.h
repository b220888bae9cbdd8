// The form of `direct8` for the brief's generic product (section 4). Each row's scale is rounded to LNS8, and added to
// every activation's state before that is split into phase and band. A product saturates at state 127, and is zero
// under state 1.
//
// Contract: that of `direct8`. Its integers are those of reference/scales.py, for any 128 codes.
#pragma once

#include "../bitstate/encode_varied.h"
#include "../rows.h"

typedef struct {
    int32_t offset[BS_GROUP];    // of each state from that of 1. These are sorted by phase, and zeros are left out
    int32_t negative[BS_GROUP];  // -1 or 0
    uint8_t column[BS_GROUP];
    uint8_t end[PHASES];  // of each phase's run
    float gain;
} generic_state;

static void build_generic(const bs_codes * codes, void * state) {
    generic_state * s = state;
    s->gain = codes->gain;
    int n = 0;
    for (int p = 0; p < PHASES; p++) {
        for (int j = 0; j < BS_GROUP; j++) {
            const int own = state_of(codes->code[j]);
            if (own && own % PHASES == p) {
                s->offset[n] = own - STATE_OF_ONE;
                s->negative[n] = codes->code[j] & CODE_SIGN ? -1 : 0;
                s->column[n++] = (uint8_t) j;
            }
        }
        s->end[p] = (uint8_t) n;
    }
}

// A[0..7] of LANES rows, whose scales have the codes `scale`. In one lane, the activations of one phase give products
// of one phase, unless they saturate. So each run is summed first, and then routed.
BS_INLINE void route_products(const bs_lanes_block * block, const generic_state * s, unsigned row, vint scale,
                              vint a[PHASES]) {
    enum { TOP_BAND = TOP_STATE >> PHASE_BITS };
    const vint scale_state = scale & TOP_STATE;
    const vint scale_sign = (1 - 2 * shift_down(scale, SIGN_BIT)) & (scale_state != 0);
    const char * codes[CHUNKS];
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        codes[chunk] = bs_lanes_codes(block, chunk, 0);
    }
    vint saturated = { 0 };
    for (int phase = 0, i = 0; phase < PHASES; phase++) {
        vint run = { 0 };
        for (; i < s->end[phase]; i++) {
            const unsigned j = s->column[i];
            const vint product = scale_state + s->offset[i], is_over = product > TOP_STATE;
            const vint weight = column_codes(codes[j / CHUNK_COLUMNS], j % CHUNK_COLUMNS, row) - 1;
            const vint sign = (weight ^ s->negative[i]) - s->negative[i];
            const vint payload = (vint) ((vuint) sign << (vuint) (product >> PHASE_BITS & TOP_BAND));
            run += payload & (product > 0) & ~is_over;
            saturated += sign & is_over;
        }
        const vint routed = (scale_state + (phase - STATE_OF_ONE)) & (PHASES - 1);
        run *= scale_sign;
        BS_UNROLL
        for (int p = 0; p < PHASES; p++) {
            a[p] += run & (routed == p);
        }
    }
    a[TOP_STATE % PHASES] += saturated * scale_sign * (1 << TOP_BAND);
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
