// Attention for many tokens, in pairs of int16, with a row in each lane.
//
// Keys and values are broadcast, so neither is transposed, and the softmax sums across no lanes. A run of the cache is
// rounded once for all of a job's tiles of rows. Each scale belongs to one row or to one position, so that a row's
// result depends neither on other rows nor on what it cannot see.
//
//   Queries and keys  are scaled to a length of 32,767, which keeps their products within an int32
//   A value           has 13 bits under its own peak, and its scale joins its weight
//   Those weights     have up to 15 bits, and a sum for each run that keeps their products within an int32
//
// Only x86 multiplies pairs faster than floats. Elsewhere a word is one float, with the same scale and no rounding.
#pragma once

#include "../../core/fetch.h"
#include "cache.h"
#include "softmax.h"

#if defined(BS_SIMD_AVX2) || defined(BS_SIMD_AVX512)
enum { IN_A_WORD = 2 };
#else
enum { IN_A_WORD = 1 };
#endif

enum {
    TILE_VECTORS = 2,
    TILE_LANES = TILE_VECTORS * LANES,
    BROADCASTS = REGISTERS / 4,  // keys, or elements of a value, that a tile meets at once
    VALUE_TOP = 8191,
    WEIGHTS_SUM_OVER_TOP = 8,  // this times INT16_MAX, and half for each rounding, times VALUE_TOP, is under 2^31
};
#define LEAST_SCALE 1e-30f

typedef vint tile_ints[TILE_VECTORS];
typedef vfloat tile_floats[TILE_VECTORS];

typedef struct {
    int first_row, end_row;
    tile_ints * queries;  // [word]
    tile_floats * sums;   // [element of a value]
    tile_floats query_scale, largest, total;
    int columns;    // of the current run, up to the last that any row sees
    bool has_mask;  // whether any of those is not 0
} row_tile;

typedef struct {
    int32_t *keys, *values;  // [position][word of elements], and [word of positions][element]
    int key_words, value_stride;
    float key_scale[RUN], value_scale[RUN];
} rounded_run;

// Stores each lane's two products: rounded to int16 in one word, or in two that lie `stride` apart.
BS_INLINE void put_pair(int32_t * words, int stride, vfloat low, vfloat low_factor, vfloat high, vfloat high_factor) {
    const vfloat rounder = splat_float(ROUND_INTO_LOW_BITS);
    if (IN_A_WORD == 2) {
        store(words, ((vint) multiply_add(low, low_factor, rounder) & UINT16_MAX) |
                         shift_up((vint) multiply_add(high, high_factor, rounder), 16));
    } else {
        store(words, (vint) (low * low_factor));
        store(words + stride, (vint) (high * high_factor));
    }
}

// `word` is at that constant `place` among four that can all be read.
BS_INLINE vint add_products(vint sum, vint words, const int32_t * word, int place) {
    return IN_A_WORD == 2 ? madd16(sum, words, splat(*word))
                          : (vint) multiply_add_by((vfloat) words, word - place, place, (vfloat) sum);
}

BS_INLINE vfloat value_of(vint sum) { return IN_A_WORD == 2 ? to_float(sum) : (vfloat) sum; }

// Rounds a query or a key, and returns its scale, which is NaN unless all of it is finite.
BS_INLINE float round_by_length(int type, const char * from, int size, int padded, int32_t * words) {
    vfloat x[MOST_HEAD_SIZE / LANES], squares[4] = { { 0 } };
    widen(type, from, from, size, padded, x);
    for (int v = 0; v < padded / LANES; v += 4) {
        BS_UNROLL
        for (int i = 0; i < 4; i++) {
            squares[i] = multiply_add(x[v + i], x[v + i], squares[i]);
        }
    }
    const float length = sqrtf(sum_floats((squares[0] + squares[1]) + (squares[2] + squares[3])) + LEAST_SCALE);
    const vfloat factor = splat_float(INT16_MAX / length);
    for (int v = 0; v < padded / LANES; v += 2) {
        put_pair(words + v * LANES / IN_A_WORD, LANES, x[v], factor, x[v + 1], factor);
    }
    return length < INFINITY ? length * (1.0f / INT16_MAX) : NAN;
}

// A value that is not finite spoils its key's scale and not its own, and so only the rows that see it.
BS_APART void round_run(const bs_attention * a, const bs_tile_job * job, int64_t first, int columns,
                        rounded_run * run) {
    const bs_cache *keys = &a->keys, *values = &a->values;
    const char *key_head = head_of(keys, job->slice, job->kv_head),
               *value_head = head_of(values, job->slice, job->kv_head);
    const int size = padded_size(values);
    for (int p = 0; p < columns; p += 2) {
        vfloat x[2][MOST_HEAD_SIZE / LANES], factor[2];
        for (int i = 0; i < 2; i++) {
            const size_t position = position_of(a, job->slice, BS_MIN(first + p + i, a->columns - 1));
            const float key_scale = round_by_length(keys->type, key_head + position * keys->position_stride, keys->size,
                                                    padded_size(keys), run->keys + (p + i) * run->key_words);
            widen(values->type, value_head + position * values->position_stride, value_head, values->size, size, x[i]);
            const float peak = peak_of((const float *) x[i], size) + LEAST_SCALE;
            run->key_scale[p + i] = isnan(peak) ? NAN : key_scale;
            run->value_scale[p + i] = isnan(peak) ? 0 : peak * (1.0f / VALUE_TOP);
            factor[i] = splat_float(isnan(peak) ? 0 : VALUE_TOP / peak);
            if (isnan(peak)) {
                memset(x[i], 0, sizeof x[i]);
            }
        }
        for (int v = 0; v < size / LANES; v++) {
            put_pair(run->values + p / IN_A_WORD * run->value_stride + v * LANES, run->value_stride, x[0][v], factor[0],
                     x[1][v], factor[1]);
        }
    }
}

// sum[i] is the sum over the steps of lanes[step] times a scalar: scalars[i * apart + step] if they lie
// `by_steps`, or else scalars[step * apart + i].
BS_INLINE void multiply_tile(const tile_ints * lanes, int steps, const int32_t * scalars, bool by_steps, int apart,
                             tile_ints sum[BROADCASTS]) {
    const int step_stride = by_steps ? 1 : apart, stride = by_steps ? apart : 1;
    BS_UNROLL
    for (int i = 0; i < BROADCASTS * TILE_VECTORS; i++) {
        sum[i / TILE_VECTORS][i % TILE_VECTORS] = splat(0);
    }
    enum { AT_ONCE = 4 / IN_A_WORD };
    for (int step = 0; step < steps; step += AT_ONCE, lanes += AT_ONCE, scalars += AT_ONCE * step_stride) {
        BS_UNROLL
        for (int s = 0; s < AT_ONCE; s++) {
            BS_UNROLL
            for (int i = 0; i < BROADCASTS; i++) {
                const int32_t * scalar = scalars + s * step_stride + i * stride;
                BS_UNROLL
                for (int v = 0; v < TILE_VECTORS; v++) {
                    sum[i][v] = in_order(add_products(sum[i][v], lanes[s][v], scalar, by_steps ? s : i % 4));
                }
            }
        }
    }
}

// What the next run will read, which is fetched a little at a time: a key and a value for each of its columns, and a
// mask for each token.
typedef struct {
    const bs_attention * a;
    const bs_tile_job * job;
    int64_t column, end;
    int token, end_token, at_once;
} run_fetcher;

BS_INLINE void fetch_bytes(const void * from, size_t bytes) {
    for (uintptr_t line = (uintptr_t) from / CACHE_LINE * CACHE_LINE; line < (uintptr_t) from + bytes;
         line += CACHE_LINE) {
        fetch_to_l2((const void *) line);
    }
}

BS_INLINE void fetch_cached(const bs_cache * cache, const bs_tile_job * job, size_t position) {
    fetch_bytes(head_of(cache, job->slice, job->kv_head) + position * cache->position_stride,
                cache_bytes(cache->type, cache->size));
}

BS_INLINE void fetch_for_next_run(run_fetcher * f) {
    for (int i = 0; i < f->at_once; i++) {
        if (f->column < f->end) {
            const size_t position = position_of(f->a, f->job->slice, f->column++);
            fetch_cached(&f->a->keys, f->job, position);
            fetch_cached(&f->a->values, f->job, position);
        } else if (f->token < f->end_token) {
            fetch_bytes(mask_of(f->a, f->job->slice, f->token++, (f->end - 1) / RUN * RUN), RUN * sizeof(uint16_t));
        }
    }
}

BS_INLINE run_fetcher fetcher_of_run(const bs_attention * a, const bs_tile_job * job, int64_t first, int tiles) {
    const int token = job->first_row / sharing_heads(a), end_token = BS_CEIL(job->end_row, sharing_heads(a));
    const int at_once = first < a->columns ? BS_CEIL(RUN + end_token - token, tiles * RUN / BROADCASTS) : 0;
    return (run_fetcher) { a, job, first, BS_MIN(first + RUN, a->columns), token, end_token, at_once };
}

BS_APART void score_tile(const row_tile * tile, const rounded_run * run, run_fetcher * fetcher, tile_floats * scores) {
    for (int p = 0; p < tile->columns; p += BROADCASTS) {
        fetch_for_next_run(fetcher);
        tile_ints sum[BROADCASTS];
        multiply_tile(tile->queries, run->key_words, run->keys + p * run->key_words, true, run->key_words, sum);
        BS_UNROLL
        for (int i = 0; i < BROADCASTS; i++) {
            BS_UNROLL
            for (int v = 0; v < TILE_VECTORS; v++) {
                scores[p + i][v] = value_of(sum[i][v]) * (tile->query_scale[v] * run->key_scale[p + i]);
            }
        }
    }
}

BS_APART void add_mask(const bs_attention * a, int slice, int64_t first, const row_tile * tile, tile_floats * scores) {
    const int columns = (int) BS_MIN(tile->columns, a->columns - first);
    uint16_t mask[RUN][TILE_LANES];
    for (int lane = 0; lane < TILE_LANES; lane++) {
        const int token = BS_MIN(tile->first_row + lane, tile->end_row - 1) / sharing_heads(a);
        const uint16_t * own = mask_of(a, slice, token, first);
        for (int p = 0; p < tile->columns; p++) {
            mask[p][lane] = p < columns ? own[p] : HIDDEN;
        }
    }
    for (int p = 0; p < tile->columns; p++) {
        for (int v = 0; v < TILE_VECTORS; v++) {
            const vfloat bias = load_halves(mask[p] + v * LANES);
            scores[p][v] = (vfloat) choose(bias == -INFINITY, (vint) bias, (vint) (scores[p][v] + bias * LOG2_E));
        }
    }
}

// Turns scores into words of weights. Gives the factors of the tile's earlier sums, and of the sums of these weights.
BS_APART void weigh_tile(row_tile * tile, const rounded_run * run, tile_floats * scores, tile_ints * weights,
                         tile_floats keep, tile_floats add) {
    const int columns = tile->columns;
    for (int v = 0; v < TILE_VECTORS; v++) {
        vfloat largest = tile->largest[v], total = { 0 }, peak = splat_float(LEAST_SCALE), sum = { 0 };
        for (int p = 0; p < columns; p += 2) {
            largest = larger(largest, larger(scores[p][v], scores[p + 1][v]));
        }
        for (int p = 0; p < columns; p++) {
            const vfloat weight = two_to(scores[p][v] - largest), scaled = weight * run->value_scale[p];
            total += weight;
            sum += scaled;
            peak = larger(peak, scaled);
            scores[p][v] = scaled;
        }
        add[v] = larger(peak, sum * (1.0f / WEIGHTS_SUM_OVER_TOP)) * (1.0f / INT16_MAX);
        const vfloat factor = 1 / add[v];
        for (int p = 0; p < columns; p += 2) {
            put_pair((int32_t *) &weights[p / IN_A_WORD][v], TILE_LANES, scores[p][v], factor, scores[p + 1][v],
                     factor);
        }
        keep[v] = two_to(tile->largest[v] - largest);
        tile->largest[v] = largest;
        tile->total[v] = multiply_add(tile->total[v], keep[v], total);
    }
}

BS_APART void add_to_tile(const row_tile * tile, const rounded_run * run, int size, const tile_ints * weights,
                          const tile_floats keep, const tile_floats add) {
    for (int d = 0; d < size; d += BROADCASTS) {
        tile_ints sum[BROADCASTS];
        multiply_tile(weights, tile->columns / IN_A_WORD, run->values + d, false, run->value_stride, sum);
        tile_floats * sums = tile->sums + d;
        BS_UNROLL
        for (int i = 0; i < BROADCASTS; i++) {
            BS_UNROLL
            for (int v = 0; v < TILE_VECTORS; v++) {
                sums[i][v] = multiply_add(value_of(sum[i][v]), add[v], sums[i][v] * keep[v]);
            }
        }
    }
}

// Sets the tile's `columns` and `has_mask` for the run from column `first`.
BS_INLINE void read_mask(const bs_attention * a, int slice, int64_t first, row_tile * tile) {
    const int columns = (int) BS_MIN(RUN, a->columns - first), sharing = sharing_heads(a);
    uint16_t seen[RUN] = { 0 }, any = 0;
    for (int token = tile->first_row / sharing; token <= (tile->end_row - 1) / sharing; token++) {
        const uint16_t * mask = mask_of(a, slice, token, first);
        for (int p = 0; p < columns; p++) {
            seen[p] |= mask[p] ^ HIDDEN;
            any |= mask[p];
        }
    }
    uint16_t end = 0;
    for (uint16_t p = 0; p < RUN; p++) {
        const uint16_t own = seen[p] ? p + 1 : 0;
        end = BS_MAX(end, own);
    }
    tile->columns = BS_CEIL(end, BROADCASTS) * BROADCASTS;
    tile->has_mask = any || tile->columns > columns;
}

// Lanes past the last row repeat it.
BS_APART void begin_tile(const bs_attention * a, const bs_tile_job * job, row_tile * tile) {
    const int size = padded_size(&a->keys);
    for (int lane = 0; lane < TILE_LANES; lane++) {
        const float * query = query_of(a, job->slice, job->kv_head, BS_MIN(tile->first_row + lane, tile->end_row - 1));
        int32_t words[MOST_HEAD_SIZE / IN_A_WORD];
        const float scale = round_by_length(BS_CACHE_F32, (const char *) query, a->keys.size, size, words);
        ((float *) tile->query_scale)[lane] = scale * a->scale * LOG2_E;
        ((float *) tile->largest)[lane] = NO_SCORE;
        for (int i = 0; i < size / IN_A_WORD; i++) {
            ((int32_t *) tile->queries[i])[lane] = words[i];
        }
    }
    memset(tile->sums, 0, (size_t) padded_size(&a->values) * sizeof *tile->sums);
}

BS_APART void finish_tile(const bs_attention * a, const bs_tile_job * job, const row_tile * tile) {
    const int size = a->values.size;
    for (int row = tile->first_row, lane = 0; row < tile->end_row; row++, lane++) {
        const float total = ((const float *) tile->total)[lane];
        float *y = output_of(a, job->slice, job->kv_head, row), factor = total ? 1 / total : 0;
        if (job->partials) {
            float * partial = job->partials + (size_t) row * partial_floats(a);
            memset(partial, 0, partial_floats(a) * sizeof *partial);
            partial[PARTIAL_LARGEST] = ((const float *) tile->largest)[lane];
            partial[PARTIAL_TOTAL] = total;
            y = partial + PARTIAL_VALUES;
            factor = 1;
        }
        for (int d = 0; d < size; d++) {
            y[d] = ((const float *) tile->sums[d])[lane] * factor;
        }
    }
}

static void attend_tiles(const bs_attention * a, const bs_tile_job * job) {
    const int key_size = padded_size(&a->keys), value_size = padded_size(&a->values);
    const int count = BS_CEIL(job->end_row - job->first_row, TILE_LANES);
    size_t used = 0;
    rounded_run run = { .key_words = key_size / IN_A_WORD, .value_stride = value_size + CACHE_LINE / sizeof(int32_t) };
    run.keys = bs_take(job->scratch, &used, RUN * (size_t) run.key_words * sizeof(int32_t));
    run.values = bs_take(job->scratch, &used, RUN / IN_A_WORD * (size_t) run.value_stride * sizeof(int32_t));
    row_tile * tiles = bs_take(job->scratch, &used, (size_t) count * sizeof *tiles);
    for (int t = 0; t < count; t++) {
        const int first_row = job->first_row + t * TILE_LANES;
        tiles[t] = (row_tile) { .first_row = first_row, .end_row = BS_MIN(first_row + TILE_LANES, job->end_row) };
        tiles[t].queries = bs_take(job->scratch, &used, (size_t) run.key_words * sizeof(tile_ints));
        tiles[t].sums = bs_take(job->scratch, &used, (size_t) value_size * sizeof(tile_floats));
        begin_tile(a, job, tiles + t);
    }
    assert(used <= tile_scratch_bytes(a));
    for (int64_t first = job->stripe * RUN, next; first < a->columns; first = next) {
        next = first + job->stripes * RUN;
        int columns = 0;
        for (int t = 0; t < count; t++) {
            read_mask(a, job->slice, first, tiles + t);
            columns = BS_MAX(columns, tiles[t].columns);
        }
        round_run(a, job, first, columns, &run);
        run_fetcher fetcher = fetcher_of_run(a, job, next, count);
        for (int t = 0; t < count; t++) {
            if (!tiles[t].columns) {
                continue;
            }
            tile_floats scores[RUN], keep, add;
            tile_ints weights[RUN / IN_A_WORD];
            score_tile(tiles + t, &run, &fetcher, scores);
            if (tiles[t].has_mask) {
                add_mask(a, job->slice, first, tiles + t, scores);
            }
            weigh_tile(tiles + t, &run, scores, weights, keep, add);
            add_to_tile(tiles + t, &run, a->values.size, weights, keep, add);
        }
    }
    for (int t = 0; t < count; t++) {
        finish_tile(a, job, tiles + t);
    }
}
