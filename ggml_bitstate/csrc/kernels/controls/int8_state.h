// The state of every kernel that multiplies by int8 activations, and how a finished sum reaches the output.
#pragma once

#include "../rows.h"

enum {
    STEP_COLUMNS = 4,  // that one dot4 takes
    CHUNK_STEPS = CHUNK_COLUMNS / STEP_COLUMNS,
    GROUP_STEPS = BS_GROUP / STEP_COLUMNS,
    BATCH_VECTORS = REGISTERS >= 32 ? 4 : 2,  // of rows, by BATCH_TOKENS tokens, are summed in registers
    BATCH_TOKENS = 4,
};

typedef struct {
    _Alignas(16) int8_t x[BS_GROUP];
    int32_t minus_sum[3];  // of each half, and of both
    float gain;
} int8_state;

static void build_int8(const bs_codes * codes, void * state) {
    int8_state * s = state;
    memcpy(s->x, codes->code, BS_GROUP);
    s->gain = codes->gain;
    for (int half = 0; half < 2; half++) {
        int32_t sum = 0;
        for (int j = 0; j < HALF_GROUP; j++) {
            sum += s->x[HALF_GROUP * half + j];
        }
        s->minus_sum[half] = -sum;
    }
    s->minus_sum[2] = s->minus_sum[0] + s->minus_sum[1];
}

BS_INLINE int32_t minus_span_sum(const int8_state * s, int span, int spans) {
    return s->minus_sum[spans == 2 ? span : 2];
}

// Codes are weight + 1, so a span's dot with them must lose the activations' sum. A dot instruction can start from
// that.
BS_INLINE vint begin_span(const int8_state * s, int span, int spans) {
    return splat(HAS_DOT ? minus_span_sum(s, span, spans) : 0);
}

BS_INLINE vint end_span(vint sum, const int8_state * s, int span, int spans) {
    return dot4_total(sum) + (HAS_DOT ? 0 : minus_span_sum(s, span, spans));
}

BS_INLINE vint step_inputs(const int8_state * s, int step) { return splat_from(s->x + STEP_COLUMNS * step); }

BS_INLINE void count_int8_block(const bs_call * call) {
    call->probe->depth += GROUP_STEPS;
    bs_lap(call->probe, BS_ROUTE);
    call->probe->blocks += (uint64_t) call->tokens;
}

// Every form ends in this, so all give the same bits.
BS_INLINE void add_total(float * y, vint total, vfloat scale, const int8_state * s) {
    *(vfloat *) y += to_float(total) * (scale * s->gain);
}
