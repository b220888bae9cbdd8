// A dense head's best rows, found from three bits of each weight.
//
// Each row loses the mean row and is rotated, so that its values are nearly Gaussian, and so is the error of its
// estimate. A row is scored in full unless its estimate lies six deviations under a floor: the k-th best full score of
// the best estimates. So each of the true best k is missed with a chance of about 1e-9.
//
// `residual` is the square of the length that a row's codes miss, and `norm` bounds the square of its own.
#include "../core/catalog.h"
#include "../core/floats.h"
#include "heap.h"

enum {
    DEVIATIONS = 6,
    SAMPLED_ROWS = 1024,  // for the mean
    CHUNK = 256,          // rows in a job
    SEEDS_A_TOP = 3,      // so that the floor is near the true k-th best
};

static size_t lay_out(bs_sketch * s, int64_t rows, int64_t cols, void * packed) {
    *s = (bs_sketch){ .rows = rows, .cols = cols, .stride = BS_CEIL(cols, BS_GROUP) * BS_GROUP };
    const size_t bands = (size_t) BS_CEIL(rows, BAND_ROWS), stride = (size_t) s->stride;
    size_t used = 0;
    s->codes = bs_take(packed, &used, bands * stride / TRIPLE_COLUMNS * TRIPLE_BYTES);
    s->scale = bs_take(packed, &used, bands * BAND_ROWS * sizeof(float));
    s->residual = bs_take(packed, &used, bands * BAND_ROWS * sizeof(float));
    s->norm = bs_take(packed, &used, bands * BAND_ROWS * sizeof(float));
    s->mean = bs_take(packed, &used, stride * sizeof(float));
    s->signs = bs_take(packed, &used, 2 * stride * sizeof(float));
    return used;
}

size_t bs_sketch_bytes(int64_t rows, int64_t cols) { return lay_out(&(bs_sketch){ .isa = 0 }, rows, cols, NULL); }

size_t bs_sketch_scratch_bytes(int64_t cols) {
    return 2 * BAND_ROWS * (size_t) BS_CEIL(cols, BS_GROUP) * BS_GROUP * sizeof(float);
}

static void read_row(const bs_dense_rows * dense, int64_t row, float * weights) {
    dense->read(dense->context, dense->data + (size_t) row * dense->row_bytes, weights);
}

void bs_sketch_lay_out(bs_sketch * s, int isa, const bs_dense_rows * dense, int64_t rows, int64_t cols, void * packed,
                       void * scratch) {
    lay_out(s, rows, cols, packed);
    s->isa = isa;
    uint64_t random = 1;
    for (int64_t j = 0; j < 2 * s->stride; j++) {
        random = random * 6364136223846793005u + 1442695040888963407u;  // Knuth's generator
        s->signs[j] = random >> 63 ? -1 : 1;
    }
    const int64_t sampled = BS_MIN(rows, SAMPLED_ROWS);
    float * weights = scratch;
    memset(s->mean, 0, (size_t) s->stride * sizeof(float));
    for (int64_t i = 0; i < sampled; i++) {
        read_row(dense, i * rows / sampled, weights);
        for (int64_t j = 0; j < cols; j++) {
            s->mean[j] += weights[j] / (float) sampled;
        }
    }
}

static double dot(const float * a, const float * b, int64_t count) {
    double sum = 0;
    for (int64_t j = 0; j < count; j++) {
        sum += (double) a[j] * b[j];
    }
    return sum;
}

void bs_sketch_fill(const bs_sketch * s, const bs_dense_rows * dense, int share, int shares, void * scratch) {
    const int64_t bands = BS_CEIL(s->rows, BAND_ROWS);
    const float mean_square = (float) dot(s->mean, s->mean, s->cols);
    float * rows = scratch;
    memset(rows, 0, BAND_ROWS * (size_t) s->stride * sizeof *rows);  // for the columns past the head's own
    for (int64_t band = bands * share / shares; band < bands * (share + 1) / shares; band++) {
        for (int64_t i = 0; i < BAND_ROWS; i++) {
            read_row(dense, BS_MIN(band * BAND_ROWS + i, s->rows - 1), rows + i * s->stride);
            s->norm[band * BAND_ROWS + i] = mean_square;
        }
        bs_variant_of(s->isa)->encode_sketch(s, band * BAND_ROWS, rows, rows + BAND_ROWS * s->stride);
    }
}

// The part of the work buffer for one thread and one token.
typedef struct {
    candidate *seeds, *best;
    float * rotated;
    int8_t * x;
    size_t bytes;
} workspace;

static workspace workspace_of(const bs_sketch * s, void * work) {
    workspace w = { .bytes = 0 };
    w.seeds = bs_take(work, &w.bytes, SEEDS_A_TOP * BS_MOST_SKETCHED_TOP * sizeof(candidate));
    w.best = bs_take(work, &w.bytes, BS_MOST_SKETCHED_TOP * sizeof(candidate));
    w.rotated = bs_take(work, &w.bytes, (size_t) s->stride * sizeof(float));
    w.x = bs_take(work, &w.bytes, (size_t) s->stride);
    return w;
}

size_t bs_sketch_work_bytes(const bs_sketch * s, int tokens, int nth) {
    return (size_t) tokens * (size_t) nth * workspace_of(s, NULL).bytes;
}

static workspace workspace_for(const bs_sketch * s, void * work, int token, int ith, int nth) {
    return workspace_of(s, (char *) work + bs_sketch_work_bytes(s, 1, token * nth + ith));
}

// Every thread does this for itself, which is cheaper than a barrier.
static bs_sketch_input prepare(const bs_sketch * s, const float * h, const workspace * w) {
    memset(w->rotated, 0, (size_t) s->stride * sizeof(float));
    memcpy(w->rotated, h, (size_t) s->cols * sizeof(float));
    bs_variant_of(s->isa)->rotate(s, w->rotated);
    const float peak = peak_of(w->rotated, s->stride);
    int32_t sum = 0;
    for (int64_t j = 0; j < s->stride; j++) {
        w->x[j] = (int8_t) (peak > 0 ? bits_of(w->rotated[j] / peak * INT8_MAX + ROUND_INTO_LOW_BITS) : 0);
        sum += w->x[j];
    }
    return (bs_sketch_input){ w->x, peak / INT8_MAX, MIDDLE_CODE * (float) sum, (float) dot(s->mean, h, s->cols) };
}

static void empty(candidate * heap, int64_t size) {
    for (int64_t i = 0; i < size; i++) {
        heap[i] = (candidate){ -INFINITY, -1 };
    }
}

// While one row is scored, the next is on its way. Rows under 0 are left out.
static int64_t score_rows(const bs_dense_rows * dense, int token, candidate * rows, int64_t count, float * y) {
    int64_t scored = 0;
    for (int64_t i = 0; i < count; i++) {
        for (size_t at = 0; i + 1 < count && rows[i + 1].row >= 0 && at < dense->row_bytes; at += CACHE_LINE) {
            fetch_to_l2(dense->data + (size_t) rows[i + 1].row * dense->row_bytes + at);
        }
        if (rows[i].row >= 0) {
            rows[i].score = dense->score(dense->context, dense->data + (size_t) rows[i].row * dense->row_bytes, token);
            y[rows[i].row] = rows[i].score;
            scored++;
        }
    }
    return scored;
}

// Runs shrink towards the end, so that reads stay sequential and threads finish together.
static void estimate_runs(const bs_sketch * s, const bs_sketch_input * in, const workspace * w, int tokens, float * y,
                          int64_t * next, int nth, int64_t seeds) {
    for (;;) {
        const int64_t left = s->rows - __atomic_load_n(next, __ATOMIC_RELAXED);
        const int64_t count = CHUNK * BS_MAX(1, left / (4 * CHUNK * nth));
        const int64_t first = __atomic_fetch_add(next, count, __ATOMIC_RELAXED), end = BS_MIN(first + count, s->rows);
        if (first >= end) {
            return;
        }
        bs_variant_of(s->isa)->estimate(s, in, tokens, first, end, y);
        for (int t = 0; t < tokens; t++) {
            for (int64_t row = first; row < end; row++) {
                offer(w[t].seeds, seeds, y[t * s->rows + row], row);
            }
        }
    }
}

// The variance of a row's error is residual * of_residual + norm * of_norm. The second term is for rounding h to 8
// bits, both here and in the dense head, and is doubled because a row is the sum of two parts.
typedef struct {
    float of_residual, of_norm;
} variance;

static variance variance_for(const bs_sketch * s, const float * h, const bs_sketch_input * in) {
    enum { UNIFORM = 12 };  // a step squared, over the variance of rounding to it
    const float step = peak_of(h, s->cols) / INT8_MAX;
    return (variance){ (float) (dot(h, h, s->cols) / (double) (s->stride - 1)),
                       2 * (step * step + in->unit * in->unit) / UNIFORM };
}

// Scores this thread's share of the rows that may reach the floor. `waiting` has room for BS_MOST_SKETCHED_TOP.
static int64_t score_contenders(const bs_sketch * s, const bs_dense_rows * dense, int token, float floor, variance v,
                                candidate * waiting, float * y, const bs_team * team) {
    int64_t count = 0, scored = 0;
    for (int64_t first = CHUNK * team->ith; first < s->rows; first += CHUNK * team->nth) {
        for (int64_t row = first; row < BS_MIN(first + CHUNK, s->rows); row++) {
            const float gap = (floor - y[row]) / DEVIATIONS;
            const bool is_out = (gap > 0) & (gap * gap > s->residual[row] * v.of_residual + s->norm[row] * v.of_norm);
            waiting[count].row = (int32_t) row;
            count += !is_out;
        }
        if (count + CHUNK > BS_MOST_SKETCHED_TOP) {
            scored += score_rows(dense, token, waiting, count, y);
            count = 0;
        }
    }
    return scored + score_rows(dense, token, waiting, count, y);
}

int64_t bs_sketch_top_k(const bs_sketch * s, const bs_dense_rows * dense, const float * h, float * y, int tokens,
                        int64_t k, int64_t * next, void * work, const bs_team * team) {
    assert(k >= 1 && k <= BS_MOST_SKETCHED_TOP && tokens <= BS_FEW_TOKENS);
    const int64_t seeds = BS_MAX(k, SEEDS_A_TOP * k / team->nth);
    workspace w[BS_FEW_TOKENS];
    bs_sketch_input in[BS_FEW_TOKENS];
    for (int t = 0; t < tokens; t++) {
        w[t] = workspace_for(s, work, t, team->ith, team->nth);
        in[t] = prepare(s, h + t * s->cols, w + t);
        empty(w[t].seeds, seeds);
    }
    estimate_runs(s, in, w, tokens, y, next, team->nth, seeds);
    int64_t scored = 0;
    for (int t = 0; t < tokens; t++) {
        scored += score_rows(dense, t, w[t].seeds, seeds, y + t * s->rows);
    }
    bs_barrier(team);

    for (int t = 0; t < tokens; t++) {
        empty(w[t].best, k);
        for (int ith = 0; ith < team->nth; ith++) {
            const candidate * own = workspace_for(s, work, t, ith, team->nth).seeds;
            for (int64_t i = 0; i < seeds; i++) {
                offer(w[t].best, k, own[i].score, own[i].row);
            }
        }
        const variance v = variance_for(s, h + t * s->cols, in + t);
        scored += score_contenders(s, dense, t, w[t].best[0].score, v, w[t].best, y + t * s->rows, team);
    }
    return scored;
}
