// A row's sum is always taken in one order: groups within a slice, then slices. For one token a job is one slice of one
// tile, and whoever finishes a tile last adds up its slices. For a batch a job is a whole tile for some of the tokens,
// or a panel.
#include "jobs.h"

#include "fetch.h"

// A helper's first block was never prefetched, so it leaves this much of the end of a run to its owner.
enum { LEFT_TO_OWNER_BYTES = 3 << 14 };

// The first step of a slice.
static int slice_start(const bs_plan * p, int slice) { return slice * p->steps / p->slices; }

// The output of a batch is out of cache and far apart, so storing it would wait for each line in turn.
static void fetch_output(const bs_round * r, int64_t tile, int token, int tokens) {
    const int rows = r->plan->m->tile_rows;
    for (int t = token; t < token + tokens; t++) {
        for (int row = 0; row < rows; row += CACHE_LINE / (int) sizeof(float)) {
            fetch_to_write(r->y + (size_t) t * r->y_stride + tile * rows + row);
        }
    }
}

// Sums one slice of one tile into call.y, from the round's `token` on.
static void run_slice(const bs_round * r, bs_call call, int64_t tile, int slice, int token) {
    const bs_plan * p = r->plan;
    const int first = slice_start(p, slice), end = slice_start(p, slice + 1);
    const size_t step_bytes = (size_t) r->tokens * p->state_bytes;
    void (*const run)(const bs_call *) = call.probe ? p->f->inspect : p->f->run;
    const bool shifted = r->has_shifts;
    memset(call.y, 0, (size_t) call.tokens * p->sums_bytes);
    call.index = tile * p->m->groups + bs_step_start(p, first);
    call.blocks = bs_step_start(p, first + 1) - bs_step_start(p, first);  // a slice of runs is one run
    call.states = p->states + (size_t) first * step_bytes + (size_t) token * p->state_bytes;
    const int tokens_a_step = p->f->build_run ? 0 : BS_CEIL(call.tokens, p->steps);
    for (int step = first; step < end; step++) {
        const int fetched = step * tokens_a_step;
        fetch_output(r, tile, token + fetched, BS_MIN(tokens_a_step, call.tokens - fetched));
        if (shifted) {
            bs_run_shifted(p, &call, (size_t) (step * r->tokens + token));
        } else {
            run(&call);
        }
        call.index++;
        call.states += step_bytes;
    }
}

static void add_floats(float * restrict sum, const float * restrict term, int n) {
    for (int i = 0; i < n; i++) {
        sum[i] += term[i];
    }
}

static void add(const bs_plan * p, void * sums, const void * terms, int tokens) {
    if (p->m->wide) {
        p->f->add(sums, terms, tokens * p->m->tile_rows);
    } else {
        add_floats(sums, terms, tokens * p->m->tile_rows);
    }
}

static void apply_factor(const bs_round * r, float * y, int64_t rows) {
    const float factor = r->factor ? *r->factor : 1;
    for (int64_t row = 0; r->factor && row < rows; row++) {
        y[row] *= factor;
    }
}

static void store_tile(const bs_round * r, int64_t tile, int token, const void * sums) {
    const bs_plan * p = r->plan;
    const int64_t first = tile * p->m->tile_rows;
    const int rows = (int) BS_MIN(p->m->tile_rows, p->m->rows - first);
    float * y = r->y + (size_t) token * r->y_stride + first;
    if (p->m->wide) {
        p->f->finish(sums, bs_row_scales(p->m) + first, p->peaks[token], rows, y);
    } else {
        memcpy(y, sums, (size_t) rows * sizeof(float));
    }
    apply_factor(r, y, rows);
}

static void slice_job(const bs_round * r, bs_call call, int64_t job) {
    const bs_plan * p = r->plan;
    const int64_t tile = job / p->slices;
    float * sums = call.y;
    call.y = (float *) (p->partial + (size_t) job * p->sums_bytes);
    run_slice(r, call, tile, (int) (job % p->slices), 0);
    if (atomic_fetch_add_explicit(&p->finished[tile].value, 1, memory_order_acq_rel) + 1 < p->slices) {
        return;
    }
    const char * partial = p->partial + (size_t) (tile * p->slices) * p->sums_bytes;
    memcpy(sums, partial, p->sums_bytes);
    for (int slice = 1; slice < p->slices; slice++) {
        add(p, sums, partial + (size_t) slice * p->sums_bytes, 1);
    }
    store_tile(r, tile, 0, sums);
}

static void tile_job(const bs_round * r, bs_call call, int64_t job) {
    const bs_plan * p = r->plan;
    const int64_t tile = job / r->jobs_per_tile;
    const int token = (int) (job % r->jobs_per_tile) * p->job_tokens;
    char * sums = (char *) call.y;
    call.tokens = BS_MIN(p->job_tokens, r->tokens - token);
    for (int slice = 0; slice < p->slices; slice++) {
        run_slice(r, call, tile, slice, token);
        if (slice) {
            add(p, sums, call.y, call.tokens);
        }
        call.y = (float *) (sums + (size_t) p->job_tokens * p->sums_bytes);  // later slices go to the second set
    }
    for (int t = 0; t < call.tokens; t++) {
        store_tile(r, tile, token + t, sums + (size_t) t * p->sums_bytes);
    }
}

static void panel_job(const bs_round * r, bs_call call, int64_t job) {
    const bs_plan * p = r->plan;
    const int chunks = BS_CEIL(r->tokens, PANEL_TOKENS), token = (int) (job % chunks) * PANEL_TOKENS;
    const int64_t first_tile = job / chunks * r->panel_tiles;
    const bs_panel panel = {
        .m = p->m,
        .first_tile = first_tile,
        .tiles = (int) BS_MIN(r->panel_tiles, p->m->tiles - first_tile),
        .tokens = BS_MIN(PANEL_TOKENS, r->tokens - token),
        .states = p->states + (size_t) token * p->state_bytes,
        .group_bytes = (size_t) r->tokens * p->state_bytes,
        .peaks = p->peaks + token,
        .y = r->y + (size_t) token * r->y_stride,
        .y_stride = r->y_stride,
        .scratch = call.scratch,
    };
    p->f->run_panel(&panel);
    const int64_t first_row = first_tile * TILE_ROWS;
    for (int t = 0; t < panel.tokens; t++) {
        apply_factor(r, panel.y + (size_t) t * r->y_stride + first_row,
                     BS_MIN(panel.tiles * TILE_ROWS, p->m->rows - first_row));
    }
    bs_lap(call.probe, BS_ROUTE);
}

// Tall panels are faster, but every thread needs two. Where even short ones are too few, the jobs stay as they are.
static void choose_panels(bs_round * r, int nth) {
    enum { JOBS_PER_THREAD = 2 };
    const int chunks = BS_CEIL(r->tokens, PANEL_TOKENS);
    if (!r->plan->has_panels || r->has_shifts || r->tokens < chunks * LEAST_PANEL_TOKENS) {
        return;
    }
    const int64_t tiles = r->plan->m->tiles;
    const int64_t panels = BS_MAX(BS_CEIL(tiles, MOST_PANEL_TILES), BS_CEIL(JOBS_PER_THREAD * nth, chunks));
    if (tiles >= panels * LEAST_PANEL_TILES) {
        r->panel_tiles = (int) BS_CEIL(tiles, panels);
        r->jobs = BS_CEIL(tiles, r->panel_tiles) * chunks;
    }
}

static int64_t first_block(const bs_round * r, int64_t job) {
    const bs_plan * p = r->plan;
    const int step = r->by_slice ? slice_start(p, (int) (job % r->jobs_per_tile)) : 0;
    return job / r->jobs_per_tile * p->m->groups + bs_step_start(p, step);
}

int64_t bs_first_block(const bs_round * r, const bs_team * team) {
    return first_block(r, share_start(r->jobs, team->ith, team->nth));
}

static bs_fetcher fetcher_of(const bs_round * r, int64_t first_job, int64_t end_job) {
    const bs_matrix * m = r->plan->m;
    if (!r->plan->f->build_run) {
        return (bs_fetcher){ .start = NULL };
    }
    const int64_t first = first_block(r, first_job), end = first_block(r, end_job);
    return (bs_fetcher){ .start = bs_block_at(m, first), .bytes = (size_t) (end - first) * m->block_bytes };
}

bs_round bs_begin_round(const bs_plan * p, const bs_product * product, int64_t first_token, int tokens,
                        const bs_team * team) {
    const bs_matrix * m = p->m;
    bs_round r = { .plan = p, .y_stride = product->y_stride, .factor = product->factor, .tokens = tokens };
    r.y = product->y + (size_t) first_token * r.y_stride;
    r.by_slice = tokens == 1 && p->slices > 1;
    r.jobs_per_tile = r.by_slice ? p->slices : BS_CEIL(tokens, p->job_tokens);
    r.jobs = m->tiles * r.jobs_per_tile;
    r.fetcher =
        fetcher_of(&r, share_start(r.jobs, team->ith, team->nth), share_start(r.jobs, team->ith + 1, team->nth));

    atomic_store_explicit(&p->taken[team->ith].value, 0, memory_order_relaxed);
    const int64_t end = r.by_slice ? share_start(m->tiles, team->ith + 1, team->nth) : 0;
    for (int64_t tile = share_start(m->tiles, team->ith, team->nth); tile < end; tile++) {
        atomic_store_explicit(&p->finished[tile].value, 0, memory_order_relaxed);
    }
    return r;
}

// Brings in a block that was never prefetched, in the order that the hardware can follow.
static void read_in_order(const char * block, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) {
        (void) *(const volatile char *) (block + at);
    }
}

// Each thread starts on its own run of jobs, which is contiguous in memory, and then helps the others. Taking a job
// waits for every read in flight, so a thread takes a part of what is left at a time.
static int64_t share_jobs(const bs_round * r, const bs_team * team, bs_probe * probe) {
    enum { PARTS_OF_THE_REST = 4 };
    const bs_matrix * m = r->plan->m;
    bs_fetcher fetcher = r->fetcher;
    bs_call call = bs_call_for(r->plan, team->ith, probe);
    call.fetcher = &fetcher;
    const size_t tile_bytes = m->block_bytes * (size_t) m->groups;
    const int64_t left_to_owner =
        r->tokens > 1 ? 0 : (int64_t) (LEFT_TO_OWNER_BYTES * (size_t) r->plan->slices / tile_bytes);
    int64_t done = 0;
    for (int helped = 0; helped < team->nth; helped++) {
        const int owner = (team->ith + helped) % team->nth;
        const int64_t start = share_start(r->jobs, owner, team->nth), end = share_start(r->jobs, owner + 1, team->nth);
        _Atomic int64_t * taken = &r->plan->taken[owner].value;
        for (;;) {
            const int64_t left = end - start - atomic_load_explicit(taken, memory_order_relaxed);
            if (left <= (helped ? left_to_owner : 0)) {
                break;
            }
            const int64_t count = BS_CEIL(left, PARTS_OF_THE_REST);
            const int64_t first = start + atomic_fetch_add_explicit(taken, count, memory_order_relaxed);
            if (helped && first < end) {
                fetcher = fetcher_of(r, first, BS_MIN(first + count, end));
            }
            for (int64_t job = first; job < BS_MIN(first + count, end); job++) {
                if (helped && job == first && m->layout == BS_SLICED && !m->wide) {
                    read_in_order(bs_block_at(m, first_block(r, job)), m->block_bytes);
                }
                (r->panel_tiles ? panel_job : r->by_slice ? slice_job : tile_job)(r, call, job);
                done++;
            }
        }
    }
    return done;
}

int64_t bs_run_jobs(bs_round r, bool has_shifts, const bs_team * team, bs_probe * probe) {
    r.has_shifts = has_shifts;
    choose_panels(&r, team->nth);
    return share_jobs(&r, team, probe);
}
