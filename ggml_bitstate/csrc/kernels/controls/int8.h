// `int8`, the control: ordinary multiply-add of int8 activations.
//
// Codes are weight + 1, so +2 costs nothing, and the activations' sum takes the 1 out again. One token is bound by
// memory, or without VNNI by a mask, a multiply and an add for each vector. A few tokens share each vector as it is
// unpacked, and a larger batch unpacks the whole block first. Both are bound by dot4.
//
// Contract: it reads BS_LANES or BS_LANES_HALVES, with any codes. Its sums are exact for any int8, -128 too.
#pragma once

#include "../rows.h"

enum {
    STEP_COLUMNS = 4,  // that one dot4 takes
    CHUNK_STEPS = CHUNK_COLUMNS / STEP_COLUMNS,
    GROUP_STEPS = BS_GROUP / STEP_COLUMNS,
    BATCH_VECTORS = REGISTERS >= 32 ? 4 : 2,
    BATCH_TOKENS = 4,
};

typedef struct {
    _Alignas(16) int8_t x[BS_GROUP];
    int32_t sum[2];  // of each half
    float gain;
} int8_state;

// A block, unpacked for a batch.
typedef struct {
    vint codes[GROUP_STEPS][ROW_VECTORS];
    vfloat scale[2][ROW_VECTORS];
} int8_scratch;

static void build_int8(const bs_codes * codes, void * state) {
    int8_state * s = state;
    memcpy(s->x, codes->code, BS_GROUP);
    s->gain = codes->gain;
    for (int half = 0; half < 2; half++) {
        int32_t sum = 0;
        for (int j = 0; j < HALF_GROUP; j++) {
            sum += s->x[HALF_GROUP * half + j];
        }
        s->sum[half] = sum;
    }
}

BS_INLINE int32_t span_sum(const int8_state * s, int span, int spans) {
    return spans == 2 ? s->sum[span] : s->sum[0] + s->sum[1];
}

// Adds one chunk of LANES rows. To save two shifts, the codes at bit 2 of each nibble are left there, and count four
// times.
BS_INLINE void dot_chunk(vint packed, const int8_t * x, vint * ones, vint * fours) {
    const vint low = packed, high = shift_down(packed, 4);
    const vint at_bit_0 = splat_bytes(3), at_bit_2 = splat_bytes(3 << 2);
    *ones = dot4(dot4(*ones, low & at_bit_0, splat_from(x)), high & at_bit_0, splat_from(x + 2 * STEP_COLUMNS));
    *fours = dot4(dot4(*fours, low & at_bit_2, splat_from(x + STEP_COLUMNS)), high & at_bit_2,
                  splat_from(x + 3 * STEP_COLUMNS));
}

BS_INLINE void int8_token(const bs_lanes_block * block, const int8_state * s, int spans, float * y,
                          int32_t * integers) {
    enum { VECTORS = BATCH_VECTORS, PASSES = ROW_VECTORS / VECTORS };
    const int halves = 2 / spans;
    const float gain = s->gain;
    fetch_scales(block, spans);
    for (int span = 0; span < spans; span++) {
        const vint offset = splat(span_sum(s, span, spans));
        for (int pass = 0; pass < PASSES; pass++) {
            vint ones[VECTORS] = { { 0 } }, fours_total[VECTORS] = { { 0 } };
            BS_UNROLL
            for (int half = 0; half < halves; half++) {
                vint fours[VECTORS] = { { 0 } };  // half a group is as much as dot4 can hold of these
                BS_UNROLL
                for (int i = 0; i < CHUNKS / 2; i++) {
                    const unsigned chunk = (unsigned) (CHUNKS / 2 * (span + half) + i);
                    BS_UNROLL
                    for (int v = 0; v < VECTORS; v++) {
                        const unsigned row = (unsigned) (pass * VECTORS + v) * LANES;
                        if (v * LANES % LINE_ROWS == 0) {
                            fetch_codes(block, chunk % STREAMS, row / LINE_ROWS * CHUNKS_PER_STREAM + chunk / STREAMS);
                        }
                        dot_chunk(load(bs_lanes_codes(block, chunk, row)), s->x + CHUNK_COLUMNS * chunk, ones + v,
                                  fours + v);
                    }
                }
                BS_UNROLL
                for (int v = 0; v < VECTORS; v++) {
                    fours_total[v] += dot4_total(fours[v]);
                }
            }
            BS_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                const int row = (pass * VECTORS + v) * LANES;
                const vint total = dot4_total(ones[v]) + (fours_total[v] >> 2) - offset;
                add_integers(integers, row, total);
                add_scaled(y + row, to_float(total), block->scale + span * TILE_ROWS + row, gain);
            }
        }
    }
}

// Adds the spans of a block for 2 to BATCH_TOKENS tokens. Each vector of codes is unpacked in a register, for all of
// them.
BS_INLINE void int8_few(const bs_lanes_block * block, const int8_state * s, int tokens, int spans, float * y) {
    enum { VECTORS = BATCH_VECTORS };
    const int span_chunks = CHUNKS / spans;
    fetch_scales(block, spans);
    for (int span = 0; span < spans; span++) {
        for (unsigned first_row = 0; first_row < TILE_ROWS; first_row += VECTORS * LANES) {
            vint sum[BATCH_TOKENS][VECTORS] = { { { 0 } } };
            BS_UNROLL
            for (int i = 0; i < span_chunks; i++) {
                const unsigned chunk = (unsigned) (span * CHUNKS / 2 + i);
                vint packed[VECTORS];
                BS_UNROLL
                for (int v = 0; v < VECTORS; v++) {
                    const unsigned row = first_row + (unsigned) v * LANES;
                    if (v * LANES % LINE_ROWS == 0) {
                        fetch_codes(block, chunk % STREAMS, row / LINE_ROWS * CHUNKS_PER_STREAM + chunk / STREAMS);
                    }
                    packed[v] = load(bs_lanes_codes(block, chunk, row));
                }
                BS_UNROLL
                for (int step = 0; step < CHUNK_STEPS; step++) {
                    BS_UNROLL
                    for (int t = 0; t < tokens; t++) {
                        const vint x = splat_from(s[t].x + CHUNK_COLUMNS * chunk + STEP_COLUMNS * step);
                        BS_UNROLL
                        for (int v = 0; v < VECTORS; v++) {
                            sum[t][v] = dot4(sum[t][v], shift_down(packed[v], 2 * step) & splat_bytes(3), x);
                        }
                    }
                }
            }
            BS_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                const unsigned row = first_row + (unsigned) v * LANES;
                const vfloat scale = load_halves(block->scale + span * TILE_ROWS + row);
                BS_UNROLL
                for (int t = 0; t < tokens; t++) {
                    const vint total = dot4_total(sum[t][v]) - span_sum(s + t, span, spans);
                    *(vfloat *) (y + t * TILE_ROWS + row) += to_float(total) * (scale * s[t].gain);
                }
            }
        }
    }
}

BS_INLINE void unpack_block(const bs_lanes_block * block, int spans, int8_scratch * w) {
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        fetch_eighth(block, chunk, spans);
        for (int v = 0; v < ROW_VECTORS; v++) {
            BS_UNROLL
            for (int step = 0; step < CHUNK_STEPS; step++) {
                const vint packed = load(bs_lanes_codes(block, chunk, v * LANES));
                w->codes[CHUNK_STEPS * chunk + step][v] = shift_down(packed, 2 * step) & splat_bytes(3);
            }
            if (chunk < spans) {
                w->scale[chunk][v] = load_halves(block->scale + chunk * TILE_ROWS + v * LANES);
            }
        }
    }
}

// One span of an unpacked block, for BATCH_TOKENS tokens.
BS_INLINE void int8_tokens(const int8_scratch * w, const int8_state * s, int span, int spans, float * y) {
    const int first_step = span * GROUP_STEPS / 2;
    const int end_step = first_step + GROUP_STEPS / spans;
    for (int first = 0; first < ROW_VECTORS; first += BATCH_VECTORS) {
        vint sum[BATCH_TOKENS][BATCH_VECTORS];
        BS_UNROLL
        for (int t = 0; t < BATCH_TOKENS; t++) {
            BS_UNROLL
            for (int v = 0; v < BATCH_VECTORS; v++) {
                sum[t][v] = splat(0);
            }
        }
        BS_UNROLL_4
        for (int step = first_step; step < end_step; step++) {
            BS_UNROLL
            for (int t = 0; t < BATCH_TOKENS; t++) {
                const vint x = splat_from(s[t].x + STEP_COLUMNS * step);
                BS_UNROLL
                for (int v = 0; v < BATCH_VECTORS; v++) {
                    sum[t][v] = dot4(sum[t][v], w->codes[step][first + v], x);
                }
            }
        }
        BS_UNROLL
        for (int t = 0; t < BATCH_TOKENS; t++) {
            BS_UNROLL
            for (int v = 0; v < BATCH_VECTORS; v++) {
                const vint total = dot4_total(sum[t][v]) - span_sum(s + t, span, spans);
                ((vfloat *) (y + t * TILE_ROWS))[first + v] +=
                    to_float(total) * (w->scale[span][first + v] * s[t].gain);
            }
        }
    }
}

BS_INLINE void int8_spans(const bs_call * call, int spans, int32_t * integers) {
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    const int8_state * s = (const int8_state *) call->states;
    int token = 0;
    if (call->tokens >= 2 * BATCH_TOKENS) {
        unpack_block(&block, spans, call->scratch);
        for (; token + BATCH_TOKENS <= call->tokens; token += BATCH_TOKENS) {
            for (int span = 0; span < spans; span++) {
                int8_tokens(call->scratch, s + token, span, spans, sums_of(call, token));
            }
        }
    }
    for (; token + BATCH_TOKENS <= call->tokens; token += BATCH_TOKENS) {
        int8_few(&block, s + token, BATCH_TOKENS, spans, sums_of(call, token));
    }
    switch (call->tokens - token) {
    case 3:
        int8_few(&block, s + token, 3, spans, sums_of(call, token));
        break;
    case 2:
        int8_few(&block, s + token, 2, spans, sums_of(call, token));
        break;
    case 1:
        int8_token(&block, s + token, spans, sums_of(call, token), integers);
        break;
    }
}

// The number of spans is made a constant, so that each case is compiled apart.
BS_INLINE void int8_block(const bs_call * call, int32_t * integers) {
    assert_call(call);
    assert(!integers || call->tokens == 1);
    if (bs_spans(call->m) == 2) {
        int8_spans(call, 2, integers);
    } else {
        int8_spans(call, 1, integers);
    }
}

static void run_int8(const bs_call * call) { int8_block(call, NULL); }

static void inspect_int8(const bs_call * call) {
    int8_block(call, call->integers);
    call->probe->depth += GROUP_STEPS;
    bs_lap(call->probe, BS_ROUTE);
    call->probe->blocks += (uint64_t) call->tokens;
}

static const bs_functions int8_kernel = {
    .state_bytes = sizeof(int8_state),
    .scratch_bytes = sizeof(int8_scratch),
    .build = build_int8,
    .run = run_int8,
    .inspect = inspect_int8,
};
