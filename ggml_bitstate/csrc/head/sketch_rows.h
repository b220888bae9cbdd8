// The sketch's inner loops. sketch.c has the method, and sketch.h the format.
#pragma once

#include "../core/fetch.h"
#include "../ops/butterflies.h"
#include "../simd/transpose.h"
#include "sketch.h"

#define GAUSSIAN_STEP 0.586f  // in standard deviations: the best for eight even levels

// x[column][lane], with one lane or LANES. Hadamard transforms of the first and of the last columns overlap, and then
// the two halves are mixed, so any width is spread evenly.
BS_INLINE void rotate(const bs_sketch * s, float * x, int lanes) {
    const float root_half = sqrtf(0.5f);
    const int64_t size = (int64_t) 1 << (63 - __builtin_clzll((uint64_t) s->stride));
    for (int turn = 0; turn < 2; turn++) {
        float * own = x + turn * (s->stride - size) * lanes;
        const float * signs = s->signs + turn * s->stride;
        for (int64_t j = 0; j < size * lanes; j += LANES) {
            const vfloat sign = lanes == 1 ? (vfloat) load(signs + j) : splat_float(signs[j / LANES]);
            store(own + j, (vint) ((vfloat) load(own + j) * sign));
        }
        butterflies(own, size * lanes, lanes, root_half);
    }
    butterfly_passes(x, s->stride * lanes, LANES, s->stride / 2 * lanes, 1, root_half);
}

static void rotate_one(const bs_sketch * s, float * x) { rotate(s, x, 1); }

// A NaN becomes 0.
BS_INLINE vint code_of(vfloat in_steps) {
    enum { LARGEST = (1 << SKETCH_BITS) - 1 };
    const vfloat raised = in_steps + (MIDDLE_CODE + 0.5f), top = to_float(splat(LARGEST));
    return __builtin_convertvector((vfloat) (choose(raised < top, (vint) raised, (vint) top) & (raised > 0)), vint);
}

// Packs LANES rows from weights[column], which have had the mean row taken out. A row's scale is the one that leaves
// its residual at right angles to it. The estimate then has no bias towards a hidden state that points along the row.
BS_INLINE void encode_lanes(const bs_sketch * s, int64_t first_row, vfloat * weights) {
    rotate(s, (float *) weights, LANES);
    vfloat squares = { 0 }, along = { 0 }, level_squares = { 0 }, per_step;
    for (int64_t j = 0; j < s->stride; j++) {
        squares += weights[j] * weights[j];
    }
    for (int i = 0; i < LANES; i++) {
        per_step[i] = 1 / (GAUSSIAN_STEP * sqrtf(squares[i] / (float) s->stride));
    }
    char * out = band_at(s, first_row) + first_row % BAND_ROWS * (int) sizeof(uint32_t);
    for (const vfloat * w = weights; w < weights + s->stride; out += TRIPLE_BYTES) {
        vint nibbles[SKETCH_BITS + 1] = { { 0 } };
        for (int line = 0; line <= SKETCH_BITS; line++) {
            BS_UNROLL
            for (int j = 0; j < 8; j++, w++) {
                const vint code = code_of(*w * per_step);
                const vfloat level = to_float(code) - MIDDLE_CODE;
                along += level * *w;
                level_squares += level * level;
                nibbles[line] |= shift_up(code, j % 4 * 8 + j / 4 * 4);
            }
        }
        for (int line = 0; line < SKETCH_BITS; line++) {
            const vint spare = shift_up(nibbles[SKETCH_BITS], SKETCH_BITS - line) & splat_bytes(0x88);
            store(out + CACHE_LINE * line, nibbles[line] | spare);
        }
    }
    for (int i = 0; i < LANES; i++) {
        const float scale = squares[i] == 0 ? 0 : squares[i] / along[i];
        s->scale[first_row + i] = scale;
        s->residual[first_row + i] = scale * scale * level_squares[i] - squares[i];
        s->norm[first_row + i] += squares[i];
    }
}

// Packs one band from rows[row][column], which have the sketch's stride. The scratch holds as many floats.
static void encode_sketch(const bs_sketch * s, int64_t first_row, const float * rows, void * scratch) {
    vfloat * weights = scratch;
    for (int row = 0; row < BAND_ROWS; row += LANES) {
        for (int64_t j = 0; j < s->stride; j += 4) {
            vint columns[4];
            load_transposed(rows + row * s->stride + j, (size_t) s->stride * sizeof *rows, columns);
            BS_UNROLL
            for (int i = 0; i < 4; i++) {
                weights[j + i] = (vfloat) columns[i] - s->mean[j + i];
            }
        }
        encode_lanes(s, first_row + row, weights);
    }
}

enum { TOKENS_TOGETHER = 4 };  // that share the unpacking of codes

// Adds to each token's sum.
BS_INLINE void dot_triple(const char * triple, const bs_sketch_input * in, int tokens, int64_t column, vint * sums) {
    vint partial[TOKENS_TOGETHER] = { { 0 } }, spare = { 0 };
    BS_UNROLL
    for (int line = 0; line <= SKETCH_BITS; line++) {
        const vint nibbles = line < SKETCH_BITS ? load(triple + CACHE_LINE * line) : spare;
        if (line < SKETCH_BITS) {
            spare |= shift_down(nibbles & splat_bytes(0x88), SKETCH_BITS - line);
        }
        BS_UNROLL
        for (int t = 0; t < tokens; t++) {
            const int8_t * x = in[t].x + column + 8 * line;
            partial[t] = dot4(partial[t], nibbles & splat_bytes(7), splat_from(x));
            partial[t] = dot4(partial[t], shift_down(nibbles, 4) & splat_bytes(7), splat_from(x + 4));
        }
    }
    BS_UNROLL
    for (int t = 0; t < tokens; t++) {
        sums[t] += dot4_total(partial[t]);
    }
}

// `tokens` is a constant.
BS_INLINE void estimate_band(const bs_sketch * s, const bs_sketch_input * in, int tokens, int64_t row, float * y) {
    enum { VECTORS = BAND_ROWS / LANES, TRIPLES = BS_GROUP / TRIPLE_COLUMNS, FETCH_LINES = 4 };
    const char * codes = band_at(s, row);
    vint sums[VECTORS][TOKENS_TOGETHER] = { { { 0 } } };
    for (int64_t j = 0; j < s->stride; j += BS_GROUP, codes += TRIPLES * TRIPLE_BYTES) {
        BS_UNROLL
        for (int i = 0; i < TRIPLES; i++) {
            if (i < SKETCH_BITS) {
                fetch_pages_ahead(codes + i * FETCH_LINES * CACHE_LINE, FETCH_LINES);
            }
            BS_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                dot_triple(codes + i * TRIPLE_BYTES + v * VECTOR_BYTES, in, tokens, j + i * TRIPLE_COLUMNS, sums[v]);
            }
        }
    }
    for (int t = 0; t < tokens; t++) {
        vfloat scores[VECTORS];
        for (int v = 0; v < VECTORS; v++) {
            const vfloat scale = (vfloat) load(s->scale + row + v * LANES);
            scores[v] = in[t].of_mean + scale * in[t].unit * (to_float(sums[v][t]) - in[t].offset);
        }
        memcpy(y + t * s->rows + row, scores, (size_t) BS_MIN(BAND_ROWS, s->rows - row) * sizeof(float));
    }
}

// `first_row` starts a band, and `end` ends one or the head.
static void estimate(const bs_sketch * s, const bs_sketch_input * in, int tokens, int64_t first_row, int64_t end,
                     float * y) {
    for (int64_t row = first_row; row < end; row += BAND_ROWS) {
        int t = 0;
        for (; t + TOKENS_TOGETHER <= tokens; t += TOKENS_TOGETHER) {
            estimate_band(s, in + t, TOKENS_TOGETHER, row, y + t * s->rows);
        }
        for (; t + 2 <= tokens; t += 2) {
            estimate_band(s, in + t, 2, row, y + t * s->rows);
        }
        if (t < tokens) {
            estimate_band(s, in + t, 1, row, y + t * s->rows);
        }
    }
}
