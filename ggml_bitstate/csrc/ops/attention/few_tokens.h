// Attention for a few tokens, in float32, with a head's elements in the lanes.
//
// The columns of a run that a token sees give its scores, its running softmax is rescaled once, and their values are
// added in. A position's heads lie side by side in the cache, so every head takes a step of columns before any takes
// the next. A row's sums are formed in one order whatever rows are beside it, so it has the same
// bits alone and in a batch.
#pragma once

#include "../../core/fetch.h"
#include "cache.h"
#include "softmax.h"

enum {
    STEP_POSITIONS = 8,
    AHEAD = 16,  // columns between a fetch and its use
    KEYS_AT_ONCE = 4,
    VALUE_VECTORS = BS_MAX(4, BLOCK_VECTORS),  // that are summed at once
    VALUE_STRIP = VALUE_VECTORS * LANES,
    ROWS_AT_ONCE = REGISTERS / 8,
    VALUE_ROWS = REGISTERS / 2 / VALUE_VECTORS,
};

// The columns of a run that some tokens see. Where they are in the cache goes on into the next run.
typedef struct {
    int count;
    size_t key_at[RUN + AHEAD + KEYS_AT_ONCE], value_at[RUN + AHEAD + KEYS_AT_ONCE];  // from the start of a head
    vfloat bias[RUN / LANES];
} seen_columns;

// One step of one head's keys or values.
typedef struct {
    int type, count, size;
    const char * head;
    const size_t * at;  // unless the type is F32, later ones follow, to be fetched
} cache_step;

BS_INLINE void fetch_later_column(int type, const char * block, const size_t * at) {
    if (type != BS_CACHE_F32) {
        fetch_to_l2(block + at[AHEAD]);
    }
}

typedef struct {
    vfloat floats[STEP_POSITIONS * MOST_HEAD_SIZE / LANES];
    size_t at[STEP_POSITIONS];
} widened_step;

// The cache is widened in the registers, unless it must be padded, or many rows would each scale its codes. Then
// `room` is used.
BS_INLINE cache_step step_of(const bs_cache * cache, const char * head, const size_t * at, int count, int rows,
                             widened_step * room) {
    const int size = padded_size(cache);
    const bool has_codes = cache->type == BS_CACHE_Q8_0 || cache->type == BS_CACHE_Q4_0;
    if (size == cache->size && (!has_codes || rows <= ROWS_AT_ONCE)) {
        return (cache_step) { cache->type, count, size, head, at };
    }
    for (int i = 0; i < count; i++) {
        room->at[i] = (size_t) (i * size) * sizeof(float);
        widen(cache->type, head + at[i], head + at[i + AHEAD], cache->size, size, room->floats + i * size / LANES);
    }
    return (cache_step) { BS_CACHE_F32, count, size, (const char *) room->floats, room->at };
}

// Runs a statement for `rows` rows, a block at a time. A block starts at `ROW`, and has a constant `ROWS` up to `most`.
#define IN_BLOCKS_OF_ROWS(rows, most, ...)                                                                             \
    {                                                                                                                  \
        int ROW = 0;                                                                                                   \
        BLOCKS_OF(4, rows, most, __VA_ARGS__)                                                                          \
        BLOCKS_OF(2, rows, most, __VA_ARGS__)                                                                          \
        BLOCKS_OF(1, rows, most, __VA_ARGS__)                                                                          \
    }
#define BLOCKS_OF(constant, rows, most, ...)                                                                           \
    for (const int ROWS = BS_MIN(constant, most); constant <= most && ROW + ROWS <= rows; ROW += ROWS) {               \
        __VA_ARGS__;                                                                                                   \
    }

typedef float four_floats __attribute__((vector_size(4 * sizeof(float))));

BS_INLINE vfloat fold_pair(vfloat a, vfloat b) {
    return (vfloat) zip_low32((vint) a, (vint) b) + (vfloat) zip_high32((vint) a, (vint) b);
}

BS_INLINE four_floats sum_lanes_of_four(const vfloat v[4]) {
    const union {
        vfloat whole;
        four_floats parts[LANES / 4];
    } folded = { fold_pair(fold_pair(v[0], v[2]), fold_pair(v[1], v[3])) };
    four_floats sum = folded.parts[0];
    BS_UNROLL
    for (int i = 1; i < LANES / 4; i++) {
        sum += folded.parts[i];
    }
    return sum;
}

BS_INLINE void score_rows(int type, int rows, cache_step keys, const float * queries, float * scores) {
    for (int first = 0; first < keys.count; first += KEYS_AT_ONCE) {
        vfloat sum[ROWS_AT_ONCE][KEYS_AT_ONCE];
        BS_UNROLL
        for (int i = 0; i < rows * KEYS_AT_ONCE; i++) {
            sum[i / KEYS_AT_ONCE][i % KEYS_AT_ONCE] = splat_float(0);
        }
        const char * block = keys.head;
        for (int d = 0; d < keys.size; d += CACHE_BLOCK, block += cache_block_bytes(type)) {
            BS_UNROLL
            for (int v = 0; v < BLOCK_VECTORS; v++) {
                BS_UNROLL
                for (int k = 0; k < KEYS_AT_ONCE; k++) {
                    if (v == k % BLOCK_VECTORS) {
                        fetch_later_column(type, block, keys.at + first + k);
                    }
                    const vfloat key = (vfloat) in_order((vint) read_cache(type, block + keys.at[first + k], v));
                    BS_UNROLL
                    for (int r = 0; r < rows; r++) {
                        const vfloat query = (vfloat) load(queries + r * keys.size + d + v * LANES);
                        sum[r][k] = (vfloat) in_order((vint) multiply_add(key, query, sum[r][k]));
                    }
                }
            }
        }
        BS_UNROLL
        for (int r = 0; r < rows; r++) {
            const four_floats each = sum_lanes_of_four(sum[r]);
            memcpy(scores + r * RUN + first, &each, sizeof each);
        }
    }
}

BS_APART void score_step(const cache_step * step, int rows, const float * queries, float * scores) {
    const cache_step keys = *step;
    WITH_CONSTANT_TYPE(keys.type,
                       IN_BLOCKS_OF_ROWS(rows, ROWS_AT_ONCE,
                                         score_rows(TYPE, ROWS, keys, queries + ROW * keys.size, scores + ROW * RUN)));
}

// Turns one row's scores into weights, and brings its partial to the same scale.
BS_INLINE void weigh_run(const seen_columns * seen, float * scores, float * partial, int size) {
    vfloat * own = (vfloat *) scores;
    const int vectors = BS_CEIL(seen->count, LANES);
    vfloat largest = splat_float(partial[PARTIAL_LARGEST]), total = { 0 };
    for (int v = 0; v < vectors; v++) {
        own[v] = (vfloat) choose(seen->bias[v] == -INFINITY, (vint) seen->bias[v], (vint) (own[v] + seen->bias[v]));
        largest = larger(largest, own[v]);
    }
    largest = splat_float(largest_float(largest));
    for (int v = 0; v < vectors; v++) {
        own[v] = two_to(own[v] - largest);
        total += own[v];
    }
    if (largest[0] != partial[PARTIAL_LARGEST]) {
        const vfloat rescale = two_to(partial[PARTIAL_LARGEST] - largest);
        for (int v = 0; v < size / LANES; v++) {
            ((vfloat *) (partial + PARTIAL_VALUES))[v] *= rescale;
        }
        partial[PARTIAL_LARGEST] = largest[0];
        partial[PARTIAL_TOTAL] *= rescale[0];
    }
    partial[PARTIAL_TOTAL] += sum_floats(total);
}

BS_INLINE void add_to_rows(int type, int rows, cache_step values, const float * weights, float * partials) {
    const int stride = PARTIAL_VALUES + values.size;
    for (int d = 0; d < values.size; d += VALUE_STRIP) {
        vfloat sum[VALUE_ROWS][VALUE_VECTORS];
        float * sums = partials + PARTIAL_VALUES + d;
        BS_UNROLL
        for (int i = 0; i < rows * VALUE_VECTORS; i++) {
            const int r = i / VALUE_VECTORS, v = i % VALUE_VECTORS;
            sum[r][v] = (vfloat) load(sums + r * stride + v * LANES);
        }
        const char * strip = values.head + cache_bytes(type, d);
        for (int i = 0; i < values.count; i++) {
            BS_UNROLL
            for (int v = 0; v < VALUE_VECTORS; v++) {
                const char * block = strip + v / BLOCK_VECTORS * cache_block_bytes(type);
                if (v % BLOCK_VECTORS == 0) {
                    fetch_later_column(type, block, values.at + i);
                }
                const vfloat value = read_cache(type, block + values.at[i], v % BLOCK_VECTORS);
                BS_UNROLL
                for (int r = 0; r < rows; r++) {
                    sum[r][v] = multiply_add(value, splat_float(weights[r * RUN + i]), sum[r][v]);
                }
            }
        }
        BS_UNROLL
        for (int i = 0; i < rows * VALUE_VECTORS; i++) {
            const int r = i / VALUE_VECTORS, v = i % VALUE_VECTORS;
            store(sums + r * stride + v * LANES, (vint) sum[r][v]);
        }
    }
}

BS_APART void add_step(const cache_step * step, int rows, const float * weights, float * partials) {
    const cache_step values = *step;
    WITH_CONSTANT_TYPE(values.type, IN_BLOCKS_OF_ROWS(rows, VALUE_ROWS,
                                                      add_to_rows(TYPE, ROWS, values, weights + ROW * RUN,
                                                                  partials + ROW * (PARTIAL_VALUES + values.size))));
}

BS_INLINE void see_column(const bs_attention * a, int slice, int64_t column, seen_columns * seen, int i) {
    const size_t position = position_of(a, slice, column);
    seen->key_at[i] = position * a->keys.position_stride;
    seen->value_at[i] = position * a->values.position_stride;
}

BS_INLINE void find_seen(const bs_attention * a, const bs_piece * piece, int token, int64_t first, int columns,
                         seen_columns * seen) {
    const uint16_t * mask = mask_of(a, piece->slice, token, first);
    float * bias = (float *) seen->bias;
    int count = 0;
    for (int i = 0; i < columns; i++) {
        if (mask[i] != HIDDEN) {
            see_column(a, piece->slice, first + i, seen, count);
            bias[count++] = mask[i] ? bs_half_to_float(mask[i]) * LOG2_E : 0;
        }
    }
    seen->count = count;
    for (int i = 0; count && i < AHEAD + KEYS_AT_ONCE; i++) {
        see_column(a, piece->slice, BS_MIN(first + RUN + i, piece->fetch_end - 1), seen, count + i);
    }
    for (; count % LANES; count++) {
        bias[count] = -INFINITY;
    }
}

// For `rows` rows of each of the piece's KV heads, from `first_row`.
BS_INLINE void attend_run(const bs_attention * a, const bs_piece * piece, const seen_columns * seen, int first_row,
                          int rows) {
    const int key_size = padded_size(&a->keys), head_rows = rows_of_kv_head(a);
    const size_t stride = partial_floats(a);
    widened_step room;
    for (int i = 0; i < seen->count; i += STEP_POSITIONS) {
        const int count = BS_MIN(STEP_POSITIONS, BS_CEIL(seen->count - i, KEYS_AT_ONCE) * KEYS_AT_ONCE);
        for (int head = piece->first_kv_head; head < piece->end_kv_head; head++) {
            const size_t row = (size_t) (head * head_rows + first_row);
            const cache_step keys =
                step_of(&a->keys, head_of(&a->keys, piece->slice, head), seen->key_at + i, count, rows, &room);
            score_step(&keys, rows, piece->queries + row * key_size, piece->scores + row * RUN + i);
        }
    }
    for (int head = piece->first_kv_head; head < piece->end_kv_head; head++) {
        for (int r = 0; r < rows; r++) {
            const size_t row = (size_t) (head * head_rows + first_row + r);
            weigh_run(seen, piece->scores + row * RUN, piece->partials + row * stride, padded_size(&a->values));
        }
    }
    for (int i = 0; i < seen->count; i += STEP_POSITIONS) {
        const int count = BS_MIN(STEP_POSITIONS, seen->count - i);
        for (int head = piece->first_kv_head; head < piece->end_kv_head; head++) {
            const size_t row = (size_t) (head * head_rows + first_row);
            const cache_step values =
                step_of(&a->values, head_of(&a->values, piece->slice, head), seen->value_at + i, count, rows, &room);
            add_step(&values, rows, piece->scores + row * RUN + i, piece->partials + row * stride);
        }
    }
}

// Tokens with the same mask in a run take it together.
static void attend_piece(const bs_attention * a, const bs_piece * piece) {
    for (int64_t first = piece->first; first < piece->end; first += RUN) {
        const int columns = (int) BS_MIN(RUN, piece->end - first);
        for (int token = 0, end = 1; token < a->tokens; token = end++) {
            const uint16_t * mask = mask_of(a, piece->slice, token, first);
            while (end < a->tokens && !memcmp(mask, mask_of(a, piece->slice, end, first), columns * sizeof *mask)) {
                end++;
            }
            seen_columns seen;
            find_seen(a, piece, token, first, columns, &seen);
            if (seen.count) {
                attend_run(a, piece, &seen, token * sharing_heads(a), (end - token) * sharing_heads(a));
            }
        }
    }
}
