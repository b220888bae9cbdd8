// `f32`: a float dot product with the activations as they are. It is bound by a shift, a mask, a conversion, a multiply
// and an add for each LANES weights. A batch converts its weights once, and is bound by multiply-adds.
//
// Contract: it reads BS_LANES or BS_LANES_HALVES, with any codes. Each span is summed in the order of its columns.
#pragma once

#include "../rows.h"

typedef struct {
    float x[BS_GROUP];
} float_state;

BS_INLINE void float_dot(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    enum { VECTORS = 4 };  // of rows at once, to hide the latency of an addition
    (void) integers;
    const float_state * s = (const float_state *) call->states + token;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    const int spans = bs_spans(call->m);
    for (int span = 0; span < spans; span++) {
        const int first_chunk = span * CHUNKS / 2;
        for (int row = 0; row < TILE_ROWS; row += VECTORS * LANES) {
            vfloat sum[VECTORS] = { { 0 } };
            for (int chunk = first_chunk; chunk < first_chunk + CHUNKS / spans; chunk++) {
                if (!row) {
                    fetch_eighth(&block, chunk, spans);
                }
                BS_UNROLL
                for (int j = 0; j < CHUNK_COLUMNS; j++) {
                    BS_UNROLL
                    for (int v = 0; v < VECTORS; v++) {
                        const vint weights = column_codes(bs_lanes_codes(&block, chunk, 0), j, row + v * LANES) - 1;
                        sum[v] += to_float(weights) * s->x[CHUNK_COLUMNS * chunk + j];
                    }
                }
            }
            for (int v = 0; v < VECTORS; v++) {
                add_scaled(sums_of(call, token) + row + v * LANES, sum[v],
                           block.scale + span * TILE_ROWS + row + v * LANES, 1);
            }
        }
    }
    if (probe) {
        probe->depth += BS_GROUP;
    }
    bs_lap(probe, BS_ROUTE);
}

BS_COMPILE_BY_TOKEN(float_dot)

enum { STRIP_VECTORS = 2, STRIP_TOKENS = REGISTERS / 4 };

typedef struct {
    vfloat weight[BS_GROUP][STRIP_VECTORS];
} float_strip;

// A weight is 0, 1, -1 or 2, so its product is exact, and fusing it with the addition changes no bit.
BS_INLINE void multiply_strip(const float_strip * w, const float_state * s, const uint16_t * scale, float * y) {
    vfloat sum[STRIP_TOKENS][STRIP_VECTORS] = { { { 0 } } };
    for (int j = 0; j < BS_GROUP; j++) {
        BS_UNROLL
        for (int t = 0; t < STRIP_TOKENS; t++) {
            BS_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++) {
                sum[t][v] = multiply_add(w->weight[j][v], (vfloat) splat_from(s[t].x + j), sum[t][v]);
            }
        }
    }
    BS_UNROLL
    for (int t = 0; t < STRIP_TOKENS; t++) {
        BS_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            add_scaled(y + t * TILE_ROWS + v * LANES, sum[t][v], scale + v * LANES, 1);
        }
    }
}

static void run_f32(const bs_call * call) {
    const int batched = bs_spans(call->m) == 1 ? call->tokens / STRIP_TOKENS * STRIP_TOKENS : 0;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    const float_state * s = (const float_state *) call->states;
    float_strip * w = call->scratch;
    for (unsigned row = 0; batched && row < TILE_ROWS; row += STRIP_VECTORS * LANES) {
        for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
            fetch_eighth(&block, (int) chunk, 1);
            BS_UNROLL
            for (unsigned j = 0; j < CHUNK_COLUMNS; j++) {
                for (unsigned v = 0; v < STRIP_VECTORS; v++) {
                    const vint codes = column_codes(bs_lanes_codes(&block, chunk, 0), j, row + v * LANES);
                    w->weight[CHUNK_COLUMNS * chunk + j][v] = to_float(codes - 1);
                }
            }
        }
        for (int token = 0; token < batched; token += STRIP_TOKENS) {
            multiply_strip(w, s + token, block.scale + row, sums_of(call, token) + row);
        }
    }
    if (batched < call->tokens) {
        bs_call rest = *call;
        rest.tokens -= batched;
        rest.states = (const char *) (s + batched);
        rest.y = sums_of(call, batched);
        run_float_dot(&rest);
    }
}

static const bs_functions f32_kernel = {
    .state_bytes = sizeof(float_state),
    .scratch_bytes = sizeof(float_strip),
    .run = run_f32,
    .inspect = inspect_float_dot,
};
