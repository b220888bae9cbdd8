// `direct8`: A[phase] += sign * (1 << band), one product at a time, with a row to a lane. Columns are sorted by phase
// once per activation group, so that the accumulator in use stays in a register.
//
// Contract: it reads BS_LANES, with one scale a group. Its integers are exact for any 128 codes.
#pragma once

#include "../rows.h"
#include "generic.h"
#include "state_sets.h"

typedef struct {
    int32_t payload[BS_GROUP], payload_sum[PHASES];
    uint8_t column[BS_GROUP];
    uint8_t end[PHASES];  // of each phase's run in `payload` and `column`
    float gain;
} direct8_state;

static void build_direct8(const bs_codes * codes, void * state) {
    direct8_state * s = state;
    selectors masks;
    build_selectors(codes, &masks);
    s->gain = codes->gain;
    int n = 0;
    for (int p = 0; p < PHASES; p++) {
        s->payload_sum[p] = 0;
        for (int half = 0; half < 2; half++) {
            for (uint64_t left = masks.phase[p][half]; left; left = without_lowest_bit(left)) {
                s->column[n] = (uint8_t) (HALF_GROUP * half + __builtin_ctzll(left));
                s->payload[n] = payload_of(codes->code[s->column[n]]);
                s->payload_sum[p] += s->payload[n];
                n++;
            }
        }
        s->end[p] = (uint8_t) n;
    }
}

BS_INLINE void direct8(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    assert(call->m->layout == BS_LANES);
    const direct8_state * s = (const direct8_state *) call->states + token;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    int32_t a[PHASES][TILE_ROWS];
    const char * codes[CHUNKS];
    BS_UNROLL
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        codes[chunk] = bs_lanes_codes(&block, chunk, 0);
    }
    int longest = 0, begin = 0;
    for (int p = 0; p < PHASES; p++) {
        vint sum[ROW_VECTORS];
        fetch_eighth(&block, p, 1);
        BS_UNROLL
        for (int v = 0; v < ROW_VECTORS; v++) {
            sum[v] = splat(-s->payload_sum[p]);  // codes are weight + 1
        }
        for (int i = begin; i < s->end[p]; i++) {
            const unsigned column = s->column[i];
            BS_UNROLL
            for (int v = 0; v < ROW_VECTORS; v++) {
                sum[v] +=
                    column_codes(codes[column / CHUNK_COLUMNS], column % CHUNK_COLUMNS, v * LANES) * s->payload[i];
            }
        }
        BS_UNROLL
        for (int v = 0; v < ROW_VECTORS; v++) {
            store(a[p] + v * LANES, sum[v]);
        }
        longest = BS_MAX(longest, s->end[p] - begin);
        begin = s->end[p];
    }
    if (probe) {
        probe->depth += (uint64_t) longest;
    }
    bs_lap(probe, BS_ROUTE);
    materialise_phases(a, block.scale, s->gain, sums_of(call, token), integers);
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(direct8)

static const bs_functions factorised_form = {
    .state_bytes = sizeof(direct8_state),
    .build = build_direct8,
    .run = run_direct8,
    .inspect = inspect_direct8,
};

static const bs_functions * direct8_form(const bs_matrix * m) {
    return m->config.encoding.generic ? &generic_form : &factorised_form;
}

static const bs_functions direct8_kernel = { .form_for = direct8_form };
