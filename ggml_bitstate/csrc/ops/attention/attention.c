// Shares attention among a team. few_tokens.h and many_tokens.h are its two forms, and jobs.h has their words.
//
// Where the rows are too few to keep many threads busy, the columns are dealt out in turn to stripes. Each stripe gives
// a partial for each row, and those are joined in order. Neither the team nor the depth changes which stripe a column
// is in, so neither changes a result or the memory needed.
#include "../../core/catalog.h"
#include "../../core/plan.h"
#include "jobs.h"

enum {
    MOST_STRIPES = 32,
    PIECE = 2 * RUN,   // the columns that are dealt at a time, for few tokens
    ENOUGH_JOBS = 64,  // for many tokens, a job being at least TILE_MULTIPLE rows of a stripe
    JOBS_A_THREAD = 4,
};

static bool cache_fits(const bs_cache * cache) {
    const int type = cache->type;
    return cache->size <= MOST_HEAD_SIZE && (type == BS_CACHE_F32 || type == BS_CACHE_F16 || type == BS_CACHE_BF16 ||
                                             type == BS_CACHE_Q8_0 || type == BS_CACHE_Q4_0);
}

int bs_attention_fits(const bs_attention * a) {
    return a->heads % a->kv_heads == 0 && cache_fits(&a->keys) && cache_fits(&a->values);
}

static bool has_few_tokens(const bs_attention * a) { return a->tokens <= BS_FEW_TOKENS; }

static int slices_at_once(const bs_attention * a) {
    return has_few_tokens(a) ? BS_MIN(a->slices, BS_FEW_TOKENS / a->tokens) : a->slices;
}

static int64_t most_groups_of_rows(const bs_attention * a) {
    return (int64_t) a->slices * a->kv_heads * BS_CEIL(rows_of_kv_head(a), TILE_MULTIPLE);
}

static int stripes_of(const bs_attention * a) {
    return has_few_tokens(a) ? MOST_STRIPES : (int) BS_MIN(MOST_STRIPES, BS_CEIL(ENOUGH_JOBS, most_groups_of_rows(a)));
}

typedef struct {
    bs_counter * taken;  // of the jobs for many tokens
    float * partials;    // [slice][stripe][KV head][row], for the slices that run at once. Null with one stripe
    void * scratch;      // this thread's own
    size_t bytes;
} attention_work;

static size_t query_bytes(const bs_attention * a) {
    return (size_t) (a->tokens * a->heads * padded_size(&a->keys)) * sizeof(float);
}

static attention_work lay_out(const bs_attention * a, void * work, int ith, int nth) {
    attention_work w = { 0 };
    w.taken = bs_take(work, &w.bytes, sizeof *w.taken);
    if (stripes_of(a) > 1) {
        const size_t partials = (size_t) slices_at_once(a) * stripes_of(a) * a->tokens * a->heads;
        w.partials = bs_take(work, &w.bytes, partials * partial_floats(a) * sizeof(float));
    }
    const size_t each =
        BS_PAD(has_few_tokens(a) ? query_bytes(a) + (size_t) (a->tokens * a->heads) * RUN * sizeof(float)
                                 : tile_scratch_bytes(a));
    w.scratch = work ? (char *) work + w.bytes + (size_t) ith * each : NULL;
    w.bytes += (size_t) nth * each;
    return w;
}

size_t bs_attention_work_bytes(const bs_attention * a, int nth) { return lay_out(a, NULL, 0, nth).bytes; }

static float * partials_of(const bs_attention * a, const attention_work * w, int slice, int stripe, int kv_head) {
    const size_t head = ((size_t) (slice % slices_at_once(a)) * stripes_of(a) + stripe) * a->kv_heads + kv_head;
    return w->partials + head * rows_of_kv_head(a) * partial_floats(a);
}

// This thread's share of a slice's outputs. `used` has a bit for each stripe that has partials.
static void join_slice(const bs_variant * variant, const bs_attention * a, const attention_work * w, int slice,
                       uint32_t used, const bs_team * team) {
    const int rows = rows_of_kv_head(a), all = a->kv_heads * rows;
    const float * stripes[MOST_STRIPES];
    int stripe_count = 0;
    for (; used; used = without_lowest_bit(used)) {
        stripes[stripe_count++] = partials_of(a, w, slice, __builtin_ctz(used), 0);
    }
    for (int i = all * team->ith / team->nth; i < all * (team->ith + 1) / team->nth; i++) {
        const float * partials[MOST_STRIPES];
        int count = 0;
        for (int s = 0; s < stripe_count; s++) {
            partials[count] = stripes[s] + (size_t) i * partial_floats(a);
            count += partials[count][PARTIAL_TOTAL] != 0;
        }
        variant->join_partials(partials, count, a->values.size, output_of(a, slice, i / rows, i % rows));
    }
}

// Few tokens

// What a slice's tokens see: nothing outside these columns, of which each stripe has so many.
typedef struct {
    int64_t first, end;
    int64_t columns[MOST_STRIPES];
    uint32_t used;  // a bit for each stripe that has any
} slice_view;

static bool is_seen(const bs_attention * a, int slice, int64_t column) {
    for (int token = 0; token < a->tokens; token++) {
        if (*mask_of(a, slice, token, column) != HIDDEN) {
            return true;
        }
    }
    return false;
}

static slice_view view_of(const bs_attention * a, int slice) {
    slice_view view = { .end = a->columns };
    while (view.end && !is_seen(a, slice, view.end - 1)) {
        view.end--;
    }
    while (view.first < view.end && !is_seen(a, slice, view.first)) {
        view.first++;
    }
    view.first -= view.first % RUN;
    for (int64_t piece = view.first / PIECE; piece * PIECE < view.end; piece++) {
        view.columns[piece % MOST_STRIPES] += BS_MIN((piece + 1) * PIECE, view.end) - BS_MAX(piece * PIECE, view.first);
        view.used |= 1u << piece % MOST_STRIPES;
    }
    return view;
}

typedef struct {
    int first, end;
} kv_heads;

// Every KV head of every stripe is laid in a line, as long as it has columns, and each thread has an equal stretch of
// `all` of it. A head goes to the thread that has its middle. `before` is the line's length up to this stripe.
static kv_heads own_heads(const bs_attention * a, int64_t columns, int64_t before, int64_t all, const bs_team * team) {
    kv_heads own = { 0, 0 };
    for (int head = 0; columns && head < a->kv_heads; head++) {
        const int64_t middle = (before + head * columns + columns / 2) * team->nth;
        own.first += middle < all * team->ith;
        own.end += middle < all * (team->ith + 1);
    }
    return own;
}

static void scale_queries(const bs_attention * a, int slice, float * scaled) {
    const int size = a->keys.size, padded = padded_size(&a->keys);
    const float scale = a->scale * LOG2_E;
    for (int kv_head = 0; kv_head < a->kv_heads; kv_head++) {
        for (int row = 0; row < rows_of_kv_head(a); row++, scaled += padded) {
            const float * query = query_of(a, slice, kv_head, row);
            for (int d = 0; d < size; d++) {
                scaled[d] = query[d] * scale;
            }
            memset(scaled + size, 0, (size_t) (padded - size) * sizeof *scaled);
        }
    }
}

static void clear_partials(const bs_attention * a, float * partials, int count) {
    memset(partials, 0, (size_t) count * partial_floats(a) * sizeof *partials);
    for (int i = 0; i < count; i++) {
        partials[(size_t) i * partial_floats(a) + PARTIAL_LARGEST] = NO_SCORE;
    }
}

static int64_t attend_own_pieces(const bs_variant * variant, const bs_attention * a, const attention_work * w,
                                 int slice, const slice_view * view, const kv_heads own[MOST_STRIPES]) {
    bs_piece piece = { .slice = slice, .scores = (float *) ((char *) w->scratch + query_bytes(a)) };
    int64_t jobs = 0;
    for (int64_t at = view->first / PIECE; at * PIECE < view->end; at++) {
        const int stripe = at % MOST_STRIPES;
        const kv_heads heads = own[stripe], next = own[(stripe + 1) % MOST_STRIPES];
        if (heads.first == heads.end) {
            continue;
        }
        if (!piece.queries) {
            scale_queries(a, slice, w->scratch);
            piece.queries = w->scratch;
        }
        if (at - view->first / PIECE < MOST_STRIPES) {
            clear_partials(a, partials_of(a, w, slice, stripe, heads.first),
                           (heads.end - heads.first) * rows_of_kv_head(a));
        }
        piece.first_kv_head = heads.first;
        piece.end_kv_head = heads.end;
        piece.first = BS_MAX(at * PIECE, view->first);
        piece.end = BS_MIN((at + 1) * PIECE, view->end);
        piece.fetch_end = next.first == next.end ? piece.end : view->end;
        piece.partials = partials_of(a, w, slice, stripe, 0);
        variant->attend_piece(a, &piece);
        jobs += heads.end - heads.first;
    }
    return jobs;
}

static int64_t attend_few_tokens(const bs_variant * variant, const bs_attention * a, const attention_work * w,
                                 int first_slice, int slices, const bs_team * team) {
    slice_view views[BS_FEW_TOKENS];
    int64_t all = 0, before = 0, jobs = 0;
    for (int i = 0; i < slices; i++) {
        views[i] = view_of(a, first_slice + i);
        all += (views[i].end - views[i].first) * a->kv_heads;
    }
    for (int i = 0; i < slices; i++) {
        kv_heads own[MOST_STRIPES];
        for (int stripe = 0; stripe < MOST_STRIPES; stripe++) {
            own[stripe] = own_heads(a, views[i].columns[stripe], before, all, team);
            before += views[i].columns[stripe] * a->kv_heads;
        }
        jobs += attend_own_pieces(variant, a, w, first_slice + i, views + i, own);
    }
    bs_barrier(team);
    for (int i = 0; i < slices; i++) {
        join_slice(variant, a, w, first_slice + i, views[i].used, team);
    }
    return jobs;
}

// Many tokens

// A job with more rows rounds the cache fewer times, and one with fewer is easier to share.
static int rows_of_job(const bs_attention * a, int nth) {
    const int64_t groups = most_groups_of_rows(a) * stripes_of(a) / (JOBS_A_THREAD * nth);
    const int most = (int) BS_MIN(BS_MAX(groups, 1) * TILE_MULTIPLE, most_rows_of_job(a)), rows = rows_of_kv_head(a);
    return BS_CEIL(BS_CEIL(rows, BS_CEIL(rows, most)), TILE_MULTIPLE) * TILE_MULTIPLE;
}

// The last tokens see the most, so they go first.
static int64_t attend_many_tokens(const bs_variant * variant, const bs_attention * a, const attention_work * w,
                                  const bs_team * team) {
    const int stripes = stripes_of(a), rows = rows_of_job(a, team->nth), groups = BS_CEIL(rows_of_kv_head(a), rows);
    const int64_t jobs_of_group = (int64_t) a->slices * stripes * a->kv_heads, all = groups * jobs_of_group;
    if (team->ith == 0) {
        atomic_store_explicit(&w->taken->value, 0, memory_order_relaxed);
    }
    bs_barrier(team);
    int64_t jobs = 0;
    for (int64_t i; (i = atomic_fetch_add_explicit(&w->taken->value, 1, memory_order_relaxed)) < all; jobs++) {
        bs_tile_job job = { .stripes = stripes, .scratch = w->scratch };
        job.kv_head = (int) (i % a->kv_heads);
        job.stripe = (int) (i / a->kv_heads % stripes);
        job.slice = (int) (i / a->kv_heads / stripes % a->slices);
        job.first_row = (groups - 1 - (int) (i / jobs_of_group)) * rows;
        job.end_row = BS_MIN(job.first_row + rows, rows_of_kv_head(a));
        job.partials = stripes > 1 ? partials_of(a, w, job.slice, job.stripe, job.kv_head) : NULL;
        variant->attend_tiles(a, &job);
    }
    if (stripes > 1) {
        bs_barrier(team);
        for (int slice = 0; slice < a->slices; slice++) {
            join_slice(variant, a, w, slice, UINT32_MAX >> (MOST_STRIPES - stripes), team);
        }
    }
    return jobs;
}

int64_t bs_attend(int isa, const bs_attention * a, void * work, const bs_team * team) {
    assert(bs_attention_fits(a) && BS_IS_ALIGNED(work, BS_ALIGN));
    const bs_variant * variant = bs_variant_of(isa);
    const attention_work w = lay_out(a, work, team->ith, team->nth);
    if (!has_few_tokens(a)) {
        return attend_many_tokens(variant, a, &w, team);
    }
    int64_t jobs = 0;
    for (int slice = 0; slice < a->slices; slice += slices_at_once(a)) {
        if (slice) {
            bs_barrier(team);
        }
        jobs += attend_few_tokens(variant, a, &w, slice, BS_MIN(slices_at_once(a), a->slices - slice), team);
    }
    return jobs;
}
