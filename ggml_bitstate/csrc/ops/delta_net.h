// A gated delta net over a prompt. For each token, every row S of the state does this on its own:
//
//   S *= exp(log decay);   S += beta * (value - S . key) * key;   output = scale * S . query
//
// So a few rows at a time are turned into lanes, where a dot product needs no sum across lanes, and stay in L1 through
// all the tokens. One pass over them updates them, and takes both this token's output and the next one's S . key. It is
// bound by four multiplies for each element. Instruction sets may round it differently.
#pragma once

#include "../core/fetch.h"
#include "../simd/simd.h"
#include "delta_net_sizes.h"

enum { STATE_VECTORS = 2, STATE_ROWS = STATE_VECTORS * LANES };

typedef struct {
    vfloat column[DELTA_NET_MOST_SIZE][STATE_VECTORS];
    vfloat dot_key[STATE_VECTORS];  // with the coming token's key
} state_rows;

BS_INLINE vfloat each_lane(float x) { return x - (vfloat) { 0 }; }

BS_INLINE void fetch_token(const bs_delta_net * d, size_t t, int first_row) {
    const int lines = d->size * (int) sizeof(float) / CACHE_LINE;
    for (int line = 0; line < lines; line++) {
        fetch_to_l1((const char *) (d->keys + t * d->key_stride) + CACHE_LINE * line);
        fetch_to_l1((const char *) (d->queries + t * d->query_stride) + CACHE_LINE * line);
    }
    for (int v = 0; v < STATE_VECTORS; v++) {
        fetch_to_l1(d->values + t * d->value_stride + first_row + v * LANES);
        fetch_to_l1(d->outputs + t * d->output_stride + first_row + v * LANES);
    }
}

BS_INLINE void delta_net_token(const bs_delta_net * d, size_t t, int first_row, state_rows * s) {
    const float *key = d->keys + t * d->key_stride, *query = d->queries + t * d->query_stride;
    const float * next_key = t + 1 < (size_t) d->tokens ? key + d->key_stride : key;
    const float decay = expf(d->log_decays[t * d->decay_stride]), beta = d->betas[t * d->beta_stride];
    vfloat delta[STATE_VECTORS], dot_query[STATE_VECTORS] = { { 0 } }, dot_key[STATE_VECTORS] = { { 0 } };
    BS_UNROLL
    for (int v = 0; v < STATE_VECTORS; v++) {
        const vfloat value = (vfloat) load(d->values + t * d->value_stride + first_row + v * LANES);
        delta[v] = (value - s->dot_key[v] * decay) * beta;
    }
    const int size = d->size;
    BS_UNROLL_4
    for (int i = 0; i < size; i++) {
        const vfloat k = each_lane(key[i]), q = each_lane(query[i]), next_k = each_lane(next_key[i]);
        BS_UNROLL
        for (int v = 0; v < STATE_VECTORS; v++) {
            const vfloat updated = multiply_add(delta[v], k, s->column[i][v] * decay);
            s->column[i][v] = updated;
            dot_query[v] = multiply_add(updated, q, dot_query[v]);
            dot_key[v] = multiply_add(updated, next_k, dot_key[v]);
        }
    }
    BS_UNROLL
    for (int v = 0; v < STATE_VECTORS; v++) {
        store(d->outputs + t * d->output_stride + first_row + v * LANES, (vint) (dot_query[v] * d->scale));
        s->dot_key[v] = dot_key[v];
    }
}

static void delta_net(const bs_delta_net * d) {
    enum { TOKENS_AHEAD = 3 };
    for (int first_row = 0; first_row < d->size; first_row += STATE_ROWS) {
        float * stored = d->state + first_row * d->size;
        state_rows s;
        memset(s.dot_key, 0, sizeof s.dot_key);
        for (int i = 0; i < d->size; i++) {
            for (int row = 0; row < STATE_ROWS; row++) {
                ((float *) s.column[i])[row] = stored[row * d->size + i];
            }
            for (int v = 0; v < STATE_VECTORS; v++) {
                s.dot_key[v] = multiply_add(s.column[i][v], each_lane(d->keys[i]), s.dot_key[v]);
            }
        }
        for (size_t t = 0; t < (size_t) d->tokens; t++) {
            fetch_token(d, BS_MIN(t + TOKENS_AHEAD, (size_t) d->tokens - 1), first_row);
            delta_net_token(d, t, first_row, &s);
        }
        for (int row = 0; row < STATE_ROWS; row++) {
            for (int i = 0; i < d->size; i++) {
                stored[row * d->size + i] = ((const float *) s.column[i])[row];
            }
        }
    }
}
