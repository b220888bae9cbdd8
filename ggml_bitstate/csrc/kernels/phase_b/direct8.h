// `direct8`: A[phase] += sign * (1 << band), one product at a time. Reads bs_lanes_block, a row to a lane.
// Columns are sorted by phase once per activation group, so that the accumulator in use stays in a register.
#pragma once

typedef struct {
    int32_t payload[BS_GROUP], payload_sum[8];
    uint8_t column[BS_GROUP], end[8];
    float gain;
} direct8_state;

static void build_direct8(const bs_codes * codes, void * state) {
    direct8_state * s = state;
    selectors masks;
    build_selectors(codes, &masks);
    s->gain = codes->gain;
    int n = 0;
    for (int p = 0; p < 8; p++) {
        s->payload_sum[p] = 0;
        for (int half = 0; half < 2; half++) {
            for (uint64_t left = masks.phase[p][half]; left; left &= left - 1, n++) {
                s->column[n] = (uint8_t) (64 * half + __builtin_ctzll(left));
                s->payload_sum[p] += s->payload[n] = payload_of(codes->code[s->column[n]]);
            }
        }
        s->end[p] = (uint8_t) n;
    }
}

BS_INLINE void direct8(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const direct8_state * s = (const direct8_state *) call->states + token;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    int32_t a[8][TILE_ROWS];
    const char * codes[8];
    BS_UNROLL for (unsigned c = 0; c < 8; c++) codes[c] = bs_lanes_codes(&block, c, 0);
    int longest = 0;
    for (int p = 0, begin = 0; p < 8; begin = s->end[p++]) {
        vint sum[ROW_VECTORS];
        fetch_eighth(&block, p, 1);
        BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) sum[v] = splat(-s->payload_sum[p]);   // codes are weight + 1
        for (int i = begin; i < s->end[p]; i++) {
            BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
                sum[v] += column_codes(codes[s->column[i] / 16u], s->column[i] % 16u, v * LANES) * s->payload[i];
            }
        }
        BS_UNROLL for (int v = 0; v < ROW_VECTORS; v++) store(a[p] + v * LANES, sum[v]);
        longest = BS_MAX(longest, s->end[p] - begin);
    }
    if (probe) probe->depth += (uint64_t) longest;
    bs_lap(probe, BS_ROUTE);
    materialise_phases(a, block.scale, s->gain, call->y + token * TILE_ROWS, integers);
    bs_lap(probe, BS_MATERIALISE);
}
