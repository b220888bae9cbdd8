// One token's attention, in one pass over the cache for all the query heads that share a KV head.
//
// Positions are taken a run at a time. For up to four heads at once, the run's keys give its scores, the running
// softmax is rescaled once, and the run's values are added in. So each key and value is converted from fp16 once for
// those heads, and comes from memory once for all. The result is the same sum in another order, so its last bits are
// its own.
#pragma once

#include "../core/fetch.h"
#include "../simd/simd.h"
#include "attention_sizes.h"

enum { RUN_POSITIONS = 32, HEADS_AT_ONCE = 4, HALVES_PER_LINE = CACHE_LINE / sizeof(uint16_t) };

// The positions of a run that are not masked out, for one KV head.
typedef struct {
    int count;
    int64_t position[RUN_POSITIONS + 1];  // the last is repeated, so that they can be taken in pairs
    float bias[RUN_POSITIONS + 1];
    const uint16_t *keys, *values;
} attention_run;

BS_INLINE vfloat splat_float(float x) { return x - (vfloat) { 0 }; }

// The values that will be needed next are fetched meanwhile.
BS_INLINE void score_run(const bs_attention * a, const attention_run * run, const float * first_query, int heads,
                         float scores[][RUN_POSITIONS + 1]) {
    vfloat queries[MAX_KEY_SIZE / LANES][HEADS_AT_ONCE];
    for (int d = 0; d < a->key_size; d += LANES) {
        BS_UNROLL
        for (int h = 0; h < heads; h++) {
            queries[d / LANES][h] = (vfloat) load(first_query + (size_t) h * a->query_stride + d);
        }
    }
    for (int i = 0; i < run->count; i += 2) {
        const uint16_t * key[2];
        for (int p = 0; p < 2; p++) {
            key[p] = run->keys + (size_t) run->position[i + p] * a->key_stride;
            const uint16_t * value = run->values + (size_t) run->position[i + p] * a->value_stride;
            for (int d = 0; d < a->value_size; d += HALVES_PER_LINE) {
                fetch_to_l2(value + d);
            }
        }
        vfloat sum[2][HEADS_AT_ONCE] = { { { 0 } } };
        BS_UNROLL_4
        for (int d = 0; d < a->key_size; d += LANES) {
            BS_UNROLL
            for (int p = 0; p < 2; p++) {
                const vfloat k = load_halves(key[p] + d);
                BS_UNROLL
                for (int h = 0; h < heads; h++) {
                    sum[p][h] = multiply_add(k, queries[d / LANES][h], sum[p][h]);
                }
            }
        }
        BS_UNROLL
        for (int p = 0; p < 2; p++) {
            BS_UNROLL
            for (int h = 0; h < heads; h++) {
                scores[h][i + p] = sum_floats(sum[p][h]) * a->scale + run->bias[i + p];
            }
        }
    }
}

// Turns scores into weights, and returns the factor that brings the head's earlier values to the same scale.
BS_INLINE float weigh_run(float * scores, int count, float * partial) {
    float largest = partial[PARTIAL_LARGEST];
    for (int i = 0; i < count; i++) {
        largest = BS_MAX(largest, scores[i]);
    }
    const float rescale = expf(partial[PARTIAL_LARGEST] - largest);
    float total = partial[PARTIAL_TOTAL] * rescale;
    for (int i = 0; i < count; i++) {
        scores[i] = expf(scores[i] - largest);
        total += scores[i];
    }
    partial[PARTIAL_LARGEST] = largest;
    partial[PARTIAL_TOTAL] = total;
    return rescale;
}

// The next run's keys are fetched meanwhile.
BS_INLINE void attend_run(const bs_attention * a, const attention_run * run, int first_head, int heads,
                          float * partials, size_t stride) {
    float weights[HEADS_AT_ONCE][RUN_POSITIONS + 1], rescale[HEADS_AT_ONCE];
    float * partial = partials + (size_t) first_head * stride;
    score_run(a, run, a->queries + (size_t) first_head * a->query_stride, heads, weights);
    for (int h = 0; h < heads; h++) {
        rescale[h] = weigh_run(weights[h], run->count, partial + (size_t) h * stride);
    }
    for (int d = 0; d < a->value_size; d += 2 * LANES) {
        vfloat sum[2][HEADS_AT_ONCE];
        BS_UNROLL
        for (int v = 0; v < 2; v++) {
            BS_UNROLL
            for (int h = 0; h < heads; h++) {
                sum[v][h] = (vfloat) load(partial + (size_t) h * stride + PARTIAL_VALUES + d + v * LANES) * rescale[h];
            }
        }
        for (int i = 0; i < run->count; i++) {
            const size_t position = (size_t) run->position[i];
            fetch_to_l2(run->keys + (position + RUN_POSITIONS) * a->key_stride + d);
            BS_UNROLL
            for (int v = 0; v < 2; v++) {
                const vfloat value = load_halves(run->values + position * a->value_stride + d + v * LANES);
                BS_UNROLL
                for (int h = 0; h < heads; h++) {
                    sum[v][h] = multiply_add(value, splat_float(weights[h][i]), sum[v][h]);
                }
            }
        }
        BS_UNROLL
        for (int v = 0; v < 2; v++) {
            BS_UNROLL
            for (int h = 0; h < heads; h++) {
                store(partial + (size_t) h * stride + PARTIAL_VALUES + d + v * LANES, (vint) sum[v][h]);
            }
        }
    }
}

BS_INLINE void gather_run(const bs_attention * a, int64_t first, int64_t end, attention_run * run) {
    run->count = 0;
    for (int64_t position = first; position < end; position++) {
        run->position[run->count] = position;
        run->bias[run->count] = a->mask ? bs_half_to_float(a->mask[position]) : 0;
        run->count += run->bias[run->count] != -INFINITY;
    }
    if (run->count) {
        run->position[run->count] = run->position[run->count - 1];
        run->bias[run->count] = 0;
    }
}

static void attend(const bs_attention * a, int64_t first, int64_t end, float * partials, size_t stride) {
    for (int head = 0; head < a->heads; head++) {
        float * partial = partials + (size_t) head * stride;
        memset(partial, 0, (size_t) (PARTIAL_VALUES + a->value_size) * sizeof(float));
        partial[PARTIAL_LARGEST] = -INFINITY;
    }
    const int sharing = a->heads / a->kv_heads;
    for (int64_t start = first; start < end; start += RUN_POSITIONS) {
        attention_run run;
        gather_run(a, start, BS_MIN(start + RUN_POSITIONS, end), &run);
        for (int kv_head = 0; kv_head < a->kv_heads && run.count; kv_head++) {
            run.keys = a->keys + (size_t) kv_head * a->key_head_stride;
            run.values = a->values + (size_t) kv_head * a->value_head_stride;
            int head = kv_head * sharing;
            const int end_head = head + sharing;
            for (; head + HEADS_AT_ONCE <= end_head; head += HEADS_AT_ONCE) {
                attend_run(a, &run, head, HEADS_AT_ONCE, partials, stride);
            }
            for (; head + 2 <= end_head; head += 2) {
                attend_run(a, &run, head, 2, partials, stride);
            }
            if (head < end_head) {
                attend_run(a, &run, head, 1, partials, stride);
            }
        }
    }
}
