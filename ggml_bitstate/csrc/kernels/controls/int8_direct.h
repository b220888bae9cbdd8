// int8 for one to four tokens, straight from packed two-bit codes. One token is bound by memory, or without VNNI by a
// mask, a multiply and an add for each vector.
#pragma once

#include "int8_state.h"

// The sums of LANES rows. To save two shifts in each chunk, the codes at bit 2 of each nibble are left there, and count
// four times.
typedef struct {
    vint ones, fours;
} code_sums;

BS_INLINE void dot_chunk(code_sums * sums, vint packed, const int8_state * s, int chunk) {
    BS_UNROLL
    for (int nibble = 0; nibble < 2; nibble++) {
        const vint codes = shift_down(packed, 4 * nibble);
        sums->ones = dot_step(sums->ones, codes & splat_bytes(3), s, chunk, 2 * nibble);
        sums->fours = dot_step(sums->fours, codes & splat_bytes(3 << 2), s, chunk, 2 * nibble + 1);
    }
    if (chunk % (CHUNKS / 2) == CHUNKS / 2 - 1) {  // half a group is as much as dot4 can hold of the fours
        sums->ones = dot4_merge(sums->ones, sums->fours);
        sums->fours = splat(0);
    }
}

// The longest chain through dot_chunk: the ones take every other step and each half's merge. Widening the total, which
// a dot instruction does not need, and taking out the activations' sum come after.
BS_INLINE int two_chain_depth(int spans) {
    enum { MERGES = 2 };
    return (GROUP_STEPS / 2 + MERGES) / spans + (HAS_DOT ? 1 : 2);
}

BS_INLINE int int8_depth(const bs_call * call, int spans) {
    return call->tokens == 1 ? two_chain_depth(spans) : one_chain_depth(spans);
}

// One chunk of LANES rows. The first vector of each line fetches a line ahead.
BS_INLINE vint read_chunk(const bs_lanes_block * block, unsigned chunk, unsigned first_row, unsigned vector) {
    const unsigned row = first_row + vector * LANES;
    if (vector * LANES % LINE_ROWS == 0 && !(block->is_signs && chunk % 2)) {
        fetch_codes(block, stream_of(block, chunk), line_of(block, chunk, row));
    }
    return codes_in(block, always_in_order(load(bs_lanes_codes(block, chunk, row))), chunk);
}

BS_INLINE void int8_token(const bs_lanes_block * block, const int8_state * s, int scales, float * y,
                          int32_t * integers) {
    enum { VECTORS = 4 };
    const int spans = spans_of(scales), span_chunks = CHUNKS / spans;
    fetch_scales(block, scales * TILE_ROWS);
    for (int span = 0; span < spans; span++) {
        BS_UNROLL
        for (unsigned first_row = 0; first_row < TILE_ROWS; first_row += VECTORS * LANES) {
            code_sums sums[VECTORS] = { { { 0 }, { 0 } } };
            BS_UNROLL
            for (int i = 0; i < span_chunks; i++) {
                const int chunk = span * CHUNKS / 2 + i;
                BS_UNROLL
                for (unsigned v = 0; v < VECTORS; v++) {
                    dot_chunk(sums + v, read_chunk(block, (unsigned) chunk, first_row, v), s, chunk);
                }
            }
            BS_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                const int row = (int) first_row + v * LANES;
                const vint total = dot4_total(sums[v].ones) + minus_span_sum(s, span, spans);
                add_integers(integers, row, total);
                add_total(y + row, total, scales, load_scales(block->scale + span * TILE_ROWS + row, scales), s);
            }
        }
    }
}

// For 2 to BATCH_TOKENS tokens, each vector of codes is unpacked in a register for all of them.
BS_INLINE void int8_few(const bs_lanes_block * block, const int8_state * s, int tokens, int scales, float * y) {
    fetch_scales(block, scales * TILE_ROWS);
    for (unsigned first_row = 0; first_row < TILE_ROWS; first_row += BATCH_VECTORS * LANES) {
        vint sum[BATCH_TOKENS][BATCH_VECTORS];
        BS_UNROLL
        for (int t = 0; t < tokens; t++) {
            BS_UNROLL
            for (int v = 0; v < BATCH_VECTORS; v++) {
                sum[t][v] = begin_span(s + t, 0, 1);
            }
        }
        BS_UNROLL
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            vint packed[BATCH_VECTORS];
            BS_UNROLL
            for (unsigned v = 0; v < BATCH_VECTORS; v++) {
                packed[v] = read_chunk(block, (unsigned) chunk, first_row, v);
            }
            BS_UNROLL
            for (int step = 0; step < CHUNK_STEPS; step++) {
                BS_UNROLL
                for (int t = 0; t < tokens; t++) {
                    BS_UNROLL
                    for (int v = 0; v < BATCH_VECTORS; v++) {
                        const vint codes = shift_down(packed[v], 2 * step) & splat_bytes(3);
                        sum[t][v] = dot_step(sum[t][v], codes, s + t, chunk, step);
                    }
                }
            }
        }
        BS_UNROLL
        for (unsigned v = 0; v < BATCH_VECTORS; v++) {
            const unsigned row = first_row + v * LANES;
            const vfloat scale = load_scales(block->scale + row, scales);
            BS_UNROLL
            for (int t = 0; t < tokens; t++) {
                add_total(y + t * TILE_ROWS + row, end_span(sum[t][v], s + t, 0, 1), scales, scale, s + t);
            }
        }
    }
}
