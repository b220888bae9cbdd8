// `f32`: a float dot product with the activations as they are. It is bound by a shift, a mask, a conversion, a multiply
// and an add for each LANES weights.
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

static const bs_functions f32_kernel = {
    .state_bytes = sizeof(float_state),
    .run = run_float_dot,
    .inspect = inspect_float_dot,
};
