// `tile64`: two Tile64 blocks. L3 makes the phase selector masks, E4 the payload, and S1 XOR W_negative the sign.
// Reads bs_masks_block, a row to a lane. Bound by two bit tests and two masked adds for each LANES weights.
#pragma once

typedef struct {
    selectors masks;
    int32_t payload[BS_GROUP];   // unsigned
} tile64_state;

static void build_tile64(const bs_codes * codes, void * state) {
    tile64_state * s = state;
    build_selectors(codes, &s->masks);
    for (int j = 0; j < BS_GROUP; j++) s->payload[j] = 1 << (codes->code[j] >> 3 & 15);
}

BS_INLINE void tile64(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const tile64_state * s = (const tile64_state *) call->states + token;
    const bs_masks_block * block = (const bs_masks_block *) call->block;
    uint32_t plus[4][TILE_ROWS], minus[4][TILE_ROWS];   // products by sign, 32 columns to a lane
    for (int half = 0; half < 2; half++) {
        for (int row = 0; row < TILE_ROWS; row++) {
            const uint64_t negative = block->negative[half][row] ^ s->masks.sign[half], nonzero = block->nonzero[half][row];
            BS_UNROLL for (int word = 0; word < 2; word++) {
                plus[2 * half + word][row] = (uint32_t) ((nonzero & ~negative) >> 32 * word);
                minus[2 * half + word][row] = (uint32_t) ((nonzero & negative) >> 32 * word);
            }
        }
    }
    bs_lap(probe, BS_ROUTE);

    int32_t a[8][TILE_ROWS];
    int longest = 0;
    for (int p = 0; p < 8; p++) {
        vint sum[ROW_VECTORS] = { { 0 } };
        fetch_ahead(call->block + 272 * p, 5);
        for (int half = 0; half < 2; half++) {
            for (uint64_t left = s->masks.phase[p][half]; left; left &= left - 1) {
                const int column = 64 * half + __builtin_ctzll(left);
                const vint bit = splat((int32_t) (1u << column % 32)), payload = splat(s->payload[column]);
                BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
                    sum[v] += payload & ((load(plus[column / 32] + v * LANES) & bit) == bit);
                    sum[v] -= payload & ((load(minus[column / 32] + v * LANES) & bit) == bit);
                }
            }
        }
        BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) store(a[p] + v * LANES, sum[v]);
        if (probe) longest = BS_MAX(longest, __builtin_popcountll(s->masks.phase[p][0]) + __builtin_popcountll(s->masks.phase[p][1]));
    }
    if (probe) probe->depth += (uint64_t) longest;
    bs_lap(probe, BS_REDUCE);
    materialise_phases(a, block->scale, s->masks.gain, call->y + token * TILE_ROWS, integers);
    bs_lap(probe, BS_MATERIALISE);
}
