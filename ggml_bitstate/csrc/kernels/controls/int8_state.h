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

// A chunk's two-bit codes, from its lanes. Of signs, an even chunk takes the odd bits, and an odd chunk the even ones.
BS_INLINE vint codes_in(const bs_lanes_block * block, vint lanes, unsigned chunk) {
    enum { ODD_BITS = EVEN_BITS << 1 };
    if (!block->is_signs) {
        return lanes;
    }
    return shift_up(lanes, (int) (chunk % 2)) & splat_bytes(ODD_BITS);
}

// Puts the activations in the order that those codes then have.
static void build_for_signs(const bs_codes * codes, void * state) {
    int8_state * s = state;
    build_int8(codes, s);
    for (int lane = 0; lane < BS_GROUP; lane += 2 * CHUNK_COLUMNS) {
        BS_UNROLL
        for (int j = 0; j < CHUNK_COLUMNS; j++) {
            const uint8_t * pair = codes->code + lane + 8 * (j % STEP_COLUMNS) + 2 * (j / STEP_COLUMNS);
            s->x[lane + j] = (int8_t) pair[1];
            s->x[lane + CHUNK_COLUMNS + j] = (int8_t) pair[0];
        }
    }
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

BS_INLINE vint dot_step(vint sum, vint codes, const int8_state * s, int chunk, int step_in_chunk) {
    return dot4_by(sum, codes, s->x + CHUNK_COLUMNS * chunk, step_in_chunk);
}

// The dependent instructions from a product to its integer, in a form with one accumulator for each span of a row.
BS_INLINE int one_chain_depth(int spans) { return GROUP_STEPS / spans + (HAS_DOT ? 0 : 2); }

BS_INLINE void count_int8_block(const bs_call * call, int depth) {
    call->probe->depth += (uint64_t) (depth * call->tokens);
    bs_lap(call->probe, BS_ROUTE);
    call->probe->blocks += (uint64_t) call->tokens;
}

// `scales` is BY_ROW, BY_GROUP or BY_HALF.
BS_INLINE int spans_of(int scales) { return scales == BY_HALF ? 2 : 1; }

BS_INLINE vfloat load_scales(const uint16_t * scale, int scales) {
    return scales == BY_ROW ? (vfloat) { 0 } : load_halves(scale);
}

// Every form ends in this, so all give the same bits. By row, y holds int32 sums.
BS_INLINE void add_total(float * y, vint total, int scales, vfloat scale, const int8_state * s) {
    if (scales == BY_ROW) {
        *(vint *) y += total;
    } else {
        *(vfloat *) y += to_float(total) * (scale * s->gain);
    }
}

static void add_int8_sums(void * restrict sums, const void * restrict terms, int count) {
    for (int i = 0; i < count; i++) {
        ((int32_t *) sums)[i] += ((const int32_t *) terms)[i];
    }
}

BS_INLINE float finished_int8(int32_t sum, float scale, float peak) {
    return (float) ((double) sum * scale * ((double) peak / INT8_MAX));
}

static void finish_int8(const void * restrict sums, const float * restrict scales, float peak, int rows,
                        float * restrict y) {
    for (int row = 0; row < rows; row++) {
        y[row] = finished_int8(((const int32_t *) sums)[row], scales[row], peak);
    }
}
