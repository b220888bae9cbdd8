// `int8`, the control: ordinary multiply-add of int8 activations. Reads bs_lanes_block, with one scale or two.
//
// Codes are weight + 1, so +2 costs nothing, and the activations' sum takes the 1 out again. One token is bound by
// memory, or without VNNI by a mask, a multiply and an add for each vector. A batch unpacks each block once, and is
// bound by dot4.
#pragma once

typedef struct {
    int8_t x[BS_GROUP];
    int32_t sum[2];   // of each 64
    float gain;
    int32_t unused;
} int8_state;

typedef struct { vint codes[32][ROW_VECTORS]; vfloat scale[2][ROW_VECTORS]; } int8_scratch;

enum { BATCH_VECTORS = REGISTERS >= 32 ? 4 : 2, BATCH_TOKENS = 4 };

static void build_int8(const bs_codes * codes, void * state) {
    int8_state * s = state;
    memcpy(s->x, codes->code, BS_GROUP);
    s->gain = codes->gain;
    for (int half = 0; half < 2; half++) {
        int32_t sum = 0;
        for (int j = 0; j < 64; j++) sum += s->x[64 * half + j];
        s->sum[half] = sum;
    }
}

// A block is `spans` runs of columns with a scale each.
BS_INLINE int32_t span_sum(const int8_state * s, int span, int spans) { return spans == 2 ? s->sum[span] : s->sum[0] + s->sum[1]; }

BS_INLINE vint four_codes(vint packed, int step) { return shift_down(packed, 2 * step) & splat_bytes(3); }

BS_INLINE void int8_token(const bs_lanes_block * block, const int8_state * s, int spans, float * y, int32_t * integers) {
    enum { VECTORS = BATCH_VECTORS, PASSES = ROW_VECTORS / VECTORS };
    const int halves = 2 / spans;
    const float gain = s->gain;
    fetch_scales(block, spans);
    for (int span = 0; span < spans; span++) {
        const vint offset = splat(span_sum(s, span, spans));
        for (int pass = 0; pass < PASSES; pass++) {
            vint ones[VECTORS] = { { 0 } }, fours_total[VECTORS] = { { 0 } };   // codes left at bit 2 count four times
            BS_UNROLL for (int half = 0; half < halves; half++) {
                vint fours[VECTORS] = { { 0 } };
                BS_UNROLL for (int i = 0; i < 4; i++) {
                    const unsigned c = (unsigned) (4 * (span + half) + i);
                    BS_UNROLL for (int v = 0; v < VECTORS; v++) {
                        const unsigned row = (unsigned) (pass * VECTORS + v) * LANES;
                        if (v * LANES % 16 == 0) fetch_codes(block, c % STREAMS, row / 16 * 2 + c / STREAMS);
                        const vint low = load(bs_lanes_codes(block, c, row)), high = shift_down(low, 4);
                        const int8_t * x = s->x + 16 * c;
                        ones[v] = dot4(dot4(ones[v], low & splat_bytes(3), splat_from(x)), high & splat_bytes(3), splat_from(x + 8));
                        fours[v] = dot4(dot4(fours[v], low & splat_bytes(12), splat_from(x + 4)), high & splat_bytes(12), splat_from(x + 12));
                    }
                }
                BS_UNROLL for (int v = 0; v < VECTORS; v++) fours_total[v] += dot4_total(fours[v]);
            }
            BS_UNROLL for (int v = 0; v < VECTORS; v++) {
                const int row = (pass * VECTORS + v) * LANES;
                const vint total = dot4_total(ones[v]) + (fours_total[v] >> 2) - offset;
                add_integers(integers, row, total);
                add_scaled(y + row, to_float(total), block->scale + span * TILE_ROWS + row, gain);
            }
        }
    }
}

BS_INLINE void int8_tokens(const int8_scratch * w, const int8_state * s, int span, int spans, float * y) {
    for (int first = 0; first < ROW_VECTORS; first += BATCH_VECTORS) {
        vint sum[BATCH_TOKENS][BATCH_VECTORS];
        BS_UNROLL for (int t = 0; t < BATCH_TOKENS; t++) {
            BS_UNROLL for (int v = 0; v < BATCH_VECTORS; v++) sum[t][v] = splat(0);
        }
        for (int step = span * 16; step < span * 16 + 32 / spans; step++) {
            BS_UNROLL for (int t = 0; t < BATCH_TOKENS; t++) {
                const vint x = splat_from(s[t].x + 4 * step);
                BS_UNROLL for (int v = 0; v < BATCH_VECTORS; v++) sum[t][v] = dot4(sum[t][v], w->codes[step][first + v], x);
            }
        }
        BS_UNROLL for (int t = 0; t < BATCH_TOKENS; t++) {
            BS_UNROLL for (int v = 0; v < BATCH_VECTORS; v++) {
                const vint total = dot4_total(sum[t][v]) - span_sum(s + t, span, spans);
                ((vfloat *) (y + t * TILE_ROWS))[first + v] += to_float(total) * (w->scale[span][first + v] * s[t].gain);
            }
        }
    }
}

BS_INLINE void int8_spans(const bs_call * call, int spans, int32_t * integers) {
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    const int8_state * s = (const int8_state *) call->states;
    int token = 0;
    if (call->tokens >= BATCH_TOKENS) {
        int8_scratch * w = call->scratch;
        for (int c = 0; c < 8; c++) {
            fetch_eighth(&block, c, spans);
            for (int v = 0; v < ROW_VECTORS; v++) {
                BS_UNROLL for (int step = 0; step < 4; step++) w->codes[4 * c + step][v] = four_codes(load(bs_lanes_codes(&block, c, v * LANES)), step);
                if (c < spans) w->scale[c][v] = load_halves(block.scale + c * TILE_ROWS + v * LANES);
            }
        }
        for (; token + BATCH_TOKENS <= call->tokens; token += BATCH_TOKENS) {
            for (int span = 0; span < spans; span++) int8_tokens(w, s + token, span, spans, call->y + token * TILE_ROWS);
        }
    }
    for (; token < call->tokens; token++) int8_token(&block, s + token, spans, call->y + token * TILE_ROWS, integers);
}

BS_INLINE void int8_block(const bs_call * call, int32_t * integers, bs_probe * probe) {
    if (bs_spans(call->m) == 2) int8_spans(call, 2, integers);
    else int8_spans(call, 1, integers);
    if (probe) probe->depth += 32;
    bs_lap(probe, BS_ROUTE);
}
