// A dense output head as eight balanced-ternary planes, with exact two-stage top-k.
//
// A weight is scale * (27 high + low) / 2187, where the byte `high` spells planes 0-4 and the byte `low` planes 5-7.
// Five trits fit the eight bits that four two-bit planes would take, so stage 1 reads half of an F16 head and misses
// only low . h. Both stages use the same h, rounded to 16 bits, and integer sums, so the bound on that miss is exact:
// the lesser of |low|_2 |h|_2 and 13 |h|_1.
#include "../core/catalog.h"
#include "../core/floats.h"
#include "heap.h"

#include <stdatomic.h>

enum {
    CHUNK = 64,          // rows in a job
    HIGH_UNIT = 27,      // what 1 in `high` is worth in `low`
    SCALE_UNITS = 2187,  // 3^7: what the scale is worth in `low`
    LARGEST_LOW = 13,
    HALF_PRECISION = 11,  // bits of an fp16
    HALF_LEAST_EXPONENT = -24,
    ROUNDS_PAST_HALF = 65520,  // the least magnitude that is infinite as an fp16
};

typedef struct {
    double unit, norm, reach;
} input;  // of one rounded h: its step, |h|_2 and 13 |h|_1

typedef struct {
    _Atomic int64_t next, rescored;
    _Atomic int cut;
    float threshold;
} shared;

typedef struct {
    shared * shared;
    input * inputs;
    int16_t * h;
    int64_t * high;
    candidate * heap;
    uint8_t * exact;
    size_t bytes;
} workspace;

static workspace workspace_of(const bs_head * head, int64_t tokens, void * work) {
    const size_t rows = (size_t) head->rows;
    workspace w = { .bytes = 0 };
    w.shared = bs_take(work, &w.bytes, sizeof(shared));
    w.inputs = bs_take(work, &w.bytes, (size_t) tokens * sizeof(input));
    w.h = bs_take(work, &w.bytes, (size_t) (tokens * head->stride) * sizeof(int16_t));
    w.high = bs_take(work, &w.bytes, rows * sizeof(int64_t));
    w.heap = bs_take(work, &w.bytes, rows * sizeof(candidate));
    w.exact = bs_take(work, &w.bytes, rows);
    return w;
}

size_t bs_head_work_bytes(const bs_head * head, int64_t tokens) { return workspace_of(head, tokens, NULL).bytes; }

static size_t lay_out(bs_head * head, int64_t rows, int64_t cols, void * packed) {
    size_t used = 0;
    *head = (bs_head){ .rows = rows, .cols = cols, .stride = BS_CEIL(cols, CACHE_LINE) * CACHE_LINE };
    head->high = bs_take(packed, &used, (size_t) (rows * head->stride));
    head->low = bs_take(packed, &used, (size_t) (rows * head->stride));
    head->scale = bs_take(packed, &used, (size_t) rows * sizeof(float));
    head->low_norm = bs_take(packed, &used, (size_t) rows * sizeof(float));
    return used;
}

size_t bs_head_bytes(int64_t rows, int64_t cols) { return lay_out(&(bs_head){ .isa = 0 }, rows, cols, NULL); }

static void read_dense(int type, const void * raw, int64_t at, int64_t n, float * restrict out) {
    const uint16_t * halves = (const uint16_t *) raw + at;
    if (type == BS_DENSE_F32) {
        memcpy(out, (const float *) raw + at, (size_t) n * sizeof(float));
    } else if (type == BS_DENSE_F16) {
        for (int64_t j = 0; j < n; j++) {
            out[j] = bs_half_to_float(halves[j]);
        }
    } else {
        for (int64_t j = 0; j < n; j++) {
            out[j] = float_of((uint32_t) halves[j] << 16);
        }
    }
}

static float round_to_half(float x) {
    int exponent;
    frexpf(x, &exponent);
    const float step = ldexpf(1, BS_MAX(exponent - HALF_PRECISION, HALF_LEAST_EXPONENT));
    return nearbyintf(x / step) * step;
}

void bs_head_lay_out(bs_head * head, int isa, int64_t rows, int64_t cols, void * packed) {
    lay_out(head, rows, cols, packed);
    head->isa = isa;
}

int64_t bs_head_pack(bs_head * head, int isa, int type, const void * raw, int64_t rows, int64_t cols, void * packed) {
    bs_head_lay_out(head, isa, rows, cols, packed);
    return bs_head_fill(head, type, raw, 0, rows);
}

int64_t bs_head_fill(const bs_head * head, int type, const void * raw, int64_t first, int64_t rows) {
    enum { RUN = 512 };
    assert(first >= 0 && first + rows <= head->rows);
    float w[RUN];
    const int64_t cols = head->cols;
    for (int64_t row = first; row < first + rows; row++) {
        float peak = 0;
        for (int64_t j = 0; j < cols; j += RUN) {
            read_dense(type, raw, (row - first) * cols + j, BS_MIN(RUN, cols - j), w);
            const float part = peak_of(w, BS_MIN(RUN, cols - j));
            if (!(part < ROUNDS_PAST_HALF)) {
                return row;
            }
            peak = BS_MAX(peak, part);
        }
        int8_t *high = head->high + row * head->stride, *low = head->low + row * head->stride;
        memset(high + cols, 0, (size_t) (head->stride - cols));
        memset(low + cols, 0, (size_t) (head->stride - cols));
        head->scale[row] = round_to_half(peak);
        int64_t squares = 0;
        for (int64_t j = 0; j < cols; j += RUN) {
            const int64_t n = BS_MIN(RUN, cols - j);
            read_dense(type, raw, (row - first) * cols + j, n, w);
            bs_variant_of(head->isa)->encode_planes(w, n, head->scale[row], high + j, low + j);
            int32_t part = 0;
            for (int64_t i = j; i < j + n; i++) {
                part += low[i] * low[i];
            }
            squares += part;
        }
        head->low_norm[row] = nextafterf((float) sqrt((double) squares), INFINITY);
    }
    return -1;
}

static input round_input(const bs_head * head, const float * h, int16_t * out) {
    const float peak = peak_of(h, head->cols);
    int64_t squares = 0, sum = 0;
    memset(out, 0, (size_t) head->stride * sizeof *out);
    for (int64_t j = 0; j < head->cols && peak > 0; j++) {
        out[j] = (int16_t) bits_of(h[j] / peak * INT16_MAX + ROUND_INTO_LOW_BITS);
        squares += out[j] * out[j];
        sum += out[j] < 0 ? -out[j] : out[j];
    }
    return (input){ (double) peak / ((double) INT16_MAX * SCALE_UNITS), sqrt((double) squares),
                    LARGEST_LOW * (double) sum };
}

// Never decreasing in `sum`, so a bound on the sum is a bound on the score.
static float score_of(const bs_head * head, const input * in, int64_t row, int64_t sum) {
    return (float) ((double) sum * ((double) head->scale[row] * in->unit));
}

static void dots(const bs_head * head, const int8_t * digits, int64_t row, int64_t rows, const int16_t * h,
                 int64_t * out) {
    bs_variant_of(head->isa)->digit_dots(digits + row * head->stride, head->stride, rows, h, out);
}

static void begin(const bs_head * head, const workspace * w, const float * h, size_t h_stride, int64_t tokens,
                  const bs_team * team) {
    for (int64_t t = team->ith; t < tokens; t += team->nth) {
        w->inputs[t] = round_input(head, h + (size_t) t * h_stride, w->h + t * head->stride);
    }
    if (team->ith == 0) {
        w->shared->next = 0;
        w->shared->rescored = 0;
        w->shared->cut = 0;
    }
    bs_barrier(team);
}

// Claims the next run of rows. Runs shrink towards the end, so that reads stay sequential and threads finish together.
static int64_t claim(const bs_head * head, const workspace * w, const bs_team * team, int64_t * end) {
    const int64_t left = head->rows - w->shared->next, count = CHUNK * BS_MAX(1, left / (4 * CHUNK * team->nth));
    const int64_t first = atomic_fetch_add(&w->shared->next, count);
    *end = BS_MIN(first + count, head->rows);
    return first;
}

void bs_head_scores(const bs_head * head, const float * h, size_t h_stride, float * y, size_t y_stride, int64_t tokens,
                    void * work, const bs_team * team) {
    const workspace w = workspace_of(head, tokens, work);
    begin(head, &w, h, h_stride, tokens, team);
    for (int64_t row, end; (row = claim(head, &w, team, &end)) < head->rows;) {
        for (; row < end; row += CHUNK) {
            const int64_t n = BS_MIN(CHUNK, end - row);
            for (int64_t t = 0; t < tokens; t++) {
                int64_t high[CHUNK], low[CHUNK];
                dots(head, head->high, row, n, w.h + t * head->stride, high);
                dots(head, head->low, row, n, w.h + t * head->stride, low);
                float * out = y + (size_t) t * y_stride + row;
                for (int64_t i = 0; i < n; i++) {
                    out[i] = score_of(head, w.inputs + t, row + i, HIGH_UNIT * high[i] + low[i]);
                }
            }
        }
    }
}

static void rescore(const bs_head * head, const workspace * w, int64_t row, float * y) {
    int64_t low;
    dots(head, head->low, row, 1, w->h, &low);
    y[row] = score_of(head, w->inputs, row, HIGH_UNIT * w->high[row] + low);
    w->exact[row] = 1;
}

// Rescores the `count` best estimates. The k-th best of their scores is a floor under the true k-th best.
static float seed(const bs_head * head, const workspace * w, float * y, int64_t count, int64_t k) {
    candidate * heap = w->heap;
    for (int64_t row = 0; row < count; row++) {
        heap[row] = (candidate){ y[row], (int32_t) row };
    }
    heapify(heap, count);
    for (int64_t row = count; row < head->rows; row++) {
        offer(heap, count, y[row], row);
    }
    for (int64_t i = 0; i < count; i++) {
        rescore(head, w, heap[i].row, y);
        heap[i].score = y[heap[i].row];
    }
    heapify(heap, count);
    while (count > k) {
        heap[0] = heap[--count];
        sift_down(heap, count, 0);
    }
    return heap[0].score;
}

bs_head_result bs_head_top_k(const bs_head * head, const float * h, float * y, int64_t k, int64_t cap, void * work,
                             const bs_team * team) {
    assert(k >= 1 && k <= head->rows && (cap == 0 || cap >= k));
    const workspace w = workspace_of(head, 1, work);
    const input * in = w.inputs;
    begin(head, &w, h, 0, 1, team);
    for (int64_t row, end; (row = claim(head, &w, team, &end)) < head->rows;) {
        dots(head, head->high, row, end - row, w.h, w.high + row);
        memset(w.exact + row, 0, (size_t) (end - row));
        for (; row < end; row++) {
            y[row] = score_of(head, in, row, HIGH_UNIT * w.high[row]);
        }
    }
    bs_barrier(team);
    if (team->ith == 0) {
        w.shared->rescored = BS_MIN(BS_MAX(k, cap), head->rows);
        w.shared->threshold = seed(head, &w, y, w.shared->rescored, k);
    }
    bs_barrier(team);

    int64_t passed = 0;
    const float threshold = w.shared->threshold;
    for (int64_t row = head->rows * team->ith / team->nth; row < head->rows * (team->ith + 1) / team->nth; row++) {
        const int64_t miss = (int64_t) BS_MIN(head->low_norm[row] * in->norm, in->reach);
        if (w.exact[row] || !(score_of(head, in, row, HIGH_UNIT * w.high[row] + miss) >= threshold)) {
            continue;
        }
        if (cap) {
            y[row] = fminf(y[row], nextafterf(threshold, -INFINITY));  // so that no estimate is among the top k
        } else {
            rescore(head, &w, row, y);
        }
        passed++;
    }
    if (cap) {
        w.shared->cut |= passed > 0;
    } else {
        w.shared->rescored += passed;
    }
    bs_barrier(team);
    return (bs_head_result){ w.shared->rescored, w.shared->cut, w.exact };
}
