// `decoded` and `f32`: a float dot product, with activations decoded from LNS8 or taken as they are.
// Reads bs_lanes_block. Bound by a shift, a mask, a conversion, a multiply and an add for each LANES weights.
#pragma once

typedef struct { float x[BS_GROUP]; } float_state;

static void build_decoded(const bs_codes * codes, void * state) {
    float_state * s = state;
    for (int j = 0; j < BS_GROUP; j++) {
        s->x[j] = (float) payload_of(codes->code[j]) * F_FLOAT[codes->code[j] & 7] * (codes->gain / 512);
    }
}

BS_INLINE void float_dot(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    (void) integers;
    const float_state * s = (const float_state *) call->states + token;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    const int spans = bs_spans(call->m);
    for (int span = 0; span < spans; span++) {
        for (int row = 0; row < TILE_ROWS; row += 4 * LANES) {
            vfloat sum[4] = { { 0 } };
            for (int c = span * 4; c < span * 4 + 8 / spans; c++) {
                if (!row) fetch_eighth(&block, c, spans);
                BS_UNROLL for (int j = 0; j < 16; j++) {
                    BS_UNROLL for (int v = 0; v < 4; v++) {
                        sum[v] += to_float(column_codes(bs_lanes_codes(&block, c, 0), j, row + v * LANES) - 1) * s->x[16 * c + j];
                    }
                }
            }
            for (int v = 0; v < 4; v++) {
                add_scaled(call->y + token * TILE_ROWS + row + v * LANES, sum[v], block.scale + span * TILE_ROWS + row + v * LANES, 1);
            }
        }
    }
    if (probe) probe->depth += BS_GROUP;
    bs_lap(probe, BS_ROUTE);
}
