// What attention.c hands to the code of an instruction set.
//
// A row is one query: a head of a token. The rows that share a KV head are numbered token by token. Scores are in bits,
// so that a weight is 2^score.
#pragma once

#include "../../core/common.h"

#include <float.h>

#define LOG2_E 1.442695041f

enum {
    MOST_HEAD_SIZE = 512,
    HEAD_PADDING = 64,   // copies of a query, a key or a value are filled with zeros up to a multiple of this
    RUN = 64,            // columns between two updates of the running softmax
    TILE_MULTIPLE = 32,  // of rows, which every instruction set's tile divides
    HIDDEN = 0xfc00,     // -infinity in fp16
};

// A partial is one row's result over some of the columns: its largest score, the sum of 2^(score - largest), and the
// values summed with those weights. The values are undefined while the total is 0.
enum { PARTIAL_LARGEST, PARTIAL_TOTAL, PARTIAL_VALUES = CACHE_LINE / sizeof(float) };
#define NO_SCORE (-FLT_MAX)  // the largest of none. It is finite, so that a hidden score less this is still -infinity

BS_INLINE int padded_size(const bs_cache * cache) { return BS_CEIL(cache->size, HEAD_PADDING) * HEAD_PADDING; }
BS_INLINE size_t partial_floats(const bs_attention * a) { return PARTIAL_VALUES + (size_t) padded_size(&a->values); }
BS_INLINE int sharing_heads(const bs_attention * a) { return a->heads / a->kv_heads; }
BS_INLINE int rows_of_kv_head(const bs_attention * a) { return a->tokens * sharing_heads(a); }

BS_INLINE const float * query_of(const bs_attention * a, int slice, int kv_head, int row) {
    const int sharing = sharing_heads(a), token = row / sharing, head = kv_head * sharing + row % sharing;
    return a->queries + (size_t) slice * a->query_slice_stride + (size_t) token * a->query_token_stride +
           (size_t) head * a->query_head_stride;
}

BS_INLINE float * output_of(const bs_attention * a, int slice, int kv_head, int row) {
    const int sharing = sharing_heads(a), token = row / sharing, head = kv_head * sharing + row % sharing;
    return a->outputs + (((size_t) slice * a->tokens + token) * a->heads + head) * a->values.size;
}

// A token's mask from that column, for up to a run.
BS_INLINE const uint16_t * mask_of(const bs_attention * a, int slice, int token, int64_t column) {
    static const uint16_t NOTHING_HIDDEN[RUN];
    return a->mask ? a->mask + (size_t) slice * a->mask_slice_stride + (size_t) token * a->mask_token_stride + column
                   : NOTHING_HIDDEN;
}

// Always one that can be read.
BS_INLINE size_t position_of(const bs_attention * a, int slice, int64_t column) {
    return (size_t) (a->positions ? BS_MAX(a->positions[slice * a->columns + column], 0) : column);
}

BS_INLINE const char * head_of(const bs_cache * cache, int slice, int kv_head) {
    return cache->data + (size_t) slice * cache->slice_stride + (size_t) kv_head * cache->head_stride;
}

// For few tokens: some columns of one slice, for all the rows of some KV heads.
typedef struct bs_piece {
    int slice, first_kv_head, end_kv_head;
    int64_t first, end;     // `first` is a multiple of RUN
    int64_t fetch_end;      // this thread goes on to the columns before this, so they are worth fetching
    const float * queries;  // [KV head][row][padded size], scaled so that they give scores in bits
    float * partials;       // [KV head][row], which are added to
    float * scores;         // room for [KV head][row][RUN]
} bs_piece;

// For many tokens: some rows of one KV head, over every `stripes`-th run from run `stripe`.
typedef struct bs_tile_job {
    int slice, kv_head, first_row, end_row;
    int stripe, stripes;
    float * partials;  // [row], from row 0, which are written. If null, the outputs are
    void * scratch;    // of tile_scratch_bytes
} bs_tile_job;

// A job's rows stay in L2 while the cache goes by.
BS_INLINE int most_rows_of_job(const bs_attention * a) {
    enum { BYTES = 256 << 10 };
    const int row_bytes = padded_size(&a->keys) * sizeof(int16_t) + padded_size(&a->values) * sizeof(float);
    return BYTES / row_bytes / TILE_MULTIPLE * TILE_MULTIPLE;
}

// Enough for any instruction set: the rows, and a run of the cache, with a line to spare for each.
BS_INLINE size_t tile_scratch_bytes(const bs_attention * a) {
    const size_t key = (size_t) padded_size(&a->keys), value = (size_t) padded_size(&a->values);
    return (size_t) (most_rows_of_job(a) + RUN) * ((key + value) * sizeof(float) + CACHE_LINE);
}
