// Shares one product among a team: prepare each activation group once, then run jobs over the packed blocks.
//
// A row's sum is always taken in one order: groups within a slice, then slices. For one token a job is one slice of one
// tile, and whoever finishes a tile last adds up its slices. For a batch a job is a whole tile for some of the tokens.
#include "../layouts/lanes.h"
#include "plan.h"

// A helper's first block was never prefetched, so it leaves this much of the end of a run to its owner.
enum { LEFT_TO_OWNER_BYTES = 1 << 17 };

// The tokens that are prepared together, and their jobs.
typedef struct {
    const bs_plan * plan;
    const float * x;
    float * y;
    size_t x_stride, y_stride;
    int tokens;
    bool by_slice;
    bool has_shifts;  // known once the tokens are prepared
    int jobs_per_tile;
    int64_t jobs;
} round_of_tokens;

static int slice_start(const bs_matrix * m, int slice) { return slice * m->groups / m->slices; }

// Where thread `ith`'s contiguous share of `count` things begins.
static int64_t share_start(int64_t count, int ith, int nth) { return count * ith / nth; }

static bool any_shift(const round_of_tokens * r) {
    int8_t any = 0;
    for (int item = 0; item < r->plan->m->groups * r->tokens; item++) {
        any |= r->plan->shifts[item];
    }
    return any;
}

// Sums one slice of one tile into call.y, from the round's `token` on.
static void run_slice(const round_of_tokens * r, bs_call call, int64_t tile, int slice, int token) {
    const bs_plan * p = r->plan;
    const int first = slice_start(p->m, slice), end = slice_start(p->m, slice + 1);
    const size_t group_bytes = (size_t) r->tokens * p->f->state_bytes;
    void (*const run)(const bs_call *) = call.probe ? p->f->inspect : p->f->run;
    const bool shifted = r->has_shifts;
    memset(call.y, 0, (size_t) call.tokens * (size_t) p->m->tile_rows * sizeof(float));
    call.index = tile * p->m->groups + first;
    call.states = p->states + (size_t) first * group_bytes + (size_t) token * p->f->state_bytes;
    for (int g = first; g < end; g++) {
        if (shifted) {
            bs_run_shifted(p, &call, (size_t) (g * r->tokens + token));
        } else {
            run(&call);
        }
        call.index++;
        call.states += group_bytes;
    }
}

static void add(float * restrict sum, const float * restrict term, int n) {
    for (int i = 0; i < n; i++) {
        sum[i] += term[i];
    }
}

static void store_tile(const bs_matrix * m, int64_t tile, const float * sum, float * y) {
    const int64_t first = tile * m->tile_rows;
    memcpy(y + first, sum, (size_t) BS_MIN(m->tile_rows, m->rows - first) * sizeof(float));
}

static void slice_job(const round_of_tokens * r, bs_call call, int64_t job) {
    const bs_plan * p = r->plan;
    const bs_matrix * m = p->m;
    const int64_t tile = job / m->slices;
    float * sum = call.y;
    call.y = p->partial + job * m->tile_rows;
    run_slice(r, call, tile, (int) (job % m->slices), 0);
    if (atomic_fetch_add_explicit(&p->finished[tile].value, 1, memory_order_acq_rel) + 1 < m->slices) {
        return;
    }
    const float * partial = p->partial + tile * m->slices * m->tile_rows;
    memcpy(sum, partial, (size_t) m->tile_rows * sizeof(float));
    for (int slice = 1; slice < m->slices; slice++) {
        add(sum, partial + slice * m->tile_rows, m->tile_rows);
    }
    store_tile(m, tile, sum, r->y);
}

static void tile_job(const round_of_tokens * r, bs_call call, int64_t job) {
    const bs_plan * p = r->plan;
    const bs_matrix * m = p->m;
    const int64_t tile = job / r->jobs_per_tile;
    const int token = (int) (job % r->jobs_per_tile) * p->job_tokens;
    float * sum = call.y;
    call.tokens = BS_MIN(p->job_tokens, r->tokens - token);
    for (int slice = 0; slice < m->slices; slice++) {
        run_slice(r, call, tile, slice, token);
        if (slice) {
            add(sum, call.y, call.tokens * m->tile_rows);
        }
        call.y = sum + p->job_tokens * m->tile_rows;  // later slices go to the second set of sums
    }
    for (int t = 0; t < call.tokens; t++) {
        store_tile(m, tile, sum + t * m->tile_rows, r->y + (size_t) (token + t) * r->y_stride);
    }
}

static int64_t first_block(const round_of_tokens * r, int64_t job) {
    const bs_matrix * m = r->plan->m;
    return job / r->jobs_per_tile * m->groups + (r->by_slice ? slice_start(m, (int) (job % r->jobs_per_tile)) : 0);
}

// Fetches the line that is read `line` lines after the start of `block`.
BS_INLINE void fetch_line(const bs_matrix * m, int64_t block, size_t line) {
    if (bs_is_lanes(m)) {
        fetch_lanes_line(m, block, line);
    } else {
        fetch_to_l2(bs_block_at(m, block) + line * CACHE_LINE);
    }
}

// Prepares this thread's share of the activations, while the start of its first job is on its way from memory.
static void prepare_share(const round_of_tokens * r, const bs_team * team, bs_probe * probe) {
    enum { ASK_AGAIN_AFTER = FETCH_AHEAD / 2 / CACHE_LINE };  // lines; a busy core drops prefetches
    const bs_matrix * m = r->plan->m;
    const int64_t block = first_block(r, share_start(r->jobs, team->ith, team->nth));
    const int begin = (int) share_start(m->groups * r->tokens, team->ith, team->nth);
    const int end = (int) share_start(m->groups * r->tokens, team->ith + 1, team->nth);
    const size_t lines = (FETCH_AHEAD + (m->layout == BS_SLICED ? m->block_bytes : 0)) / CACHE_LINE;
    const size_t lines_per_item = BS_CEIL(lines, (size_t) BS_MAX(1, end - begin));
    size_t line = 0;
    for (int item = begin; item < end; item++) {
        for (const size_t until = BS_MIN(line + lines_per_item, lines); line < until; line++) {
            fetch_line(m, block, line);
            if (line >= ASK_AGAIN_AFTER) {
                fetch_line(m, block, line - ASK_AGAIN_AFTER);
            }
        }
        bs_prepare(r->plan, r->x + (size_t) (item % r->tokens) * r->x_stride, item / r->tokens, (size_t) item, probe);
    }
}

static void reset_counters(const round_of_tokens * r, const bs_team * team) {
    const bs_plan * p = r->plan;
    atomic_store_explicit(&p->next[team->ith].value, share_start(r->jobs, team->ith, team->nth), memory_order_relaxed);
    const int64_t end = r->by_slice ? share_start(p->m->tiles, team->ith + 1, team->nth) : 0;
    for (int64_t tile = share_start(p->m->tiles, team->ith, team->nth); tile < end; tile++) {
        atomic_store_explicit(&p->finished[tile].value, 0, memory_order_relaxed);
    }
}

// Brings in a block that was never prefetched, in the order that the hardware can follow.
static void read_in_order(const char * block, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE) {
        (void) *(const volatile char *) (block + at);
    }
}

// Each thread starts on its own run of jobs, which is contiguous in memory, and then helps the others.
static int64_t run_jobs(const round_of_tokens * r, const bs_team * team, bs_probe * probe) {
    const bs_matrix * m = r->plan->m;
    const bs_call call = bs_call_for(r->plan, team->ith, probe);
    const size_t tile_bytes = m->block_bytes * (size_t) m->groups;
    const int64_t left_to_owner = r->tokens > 1 ? 0 : (int64_t) (LEFT_TO_OWNER_BYTES * (size_t) m->slices / tile_bytes);
    int64_t done = 0;
    for (int helped = 0; helped < team->nth; helped++) {
        const int owner = (team->ith + helped) % team->nth;
        const int64_t end = share_start(r->jobs, owner + 1, team->nth);
        _Atomic int64_t * next = &r->plan->next[owner].value;
        while (atomic_load_explicit(next, memory_order_relaxed) + (helped ? left_to_owner : 0) < end) {
            const int64_t job = atomic_fetch_add_explicit(next, 1, memory_order_relaxed);
            if (job >= end) {
                break;
            }
            if (helped && m->layout == BS_SLICED) {
                read_in_order(bs_block_at(m, first_block(r, job)), m->block_bytes);
            }
            (r->by_slice ? slice_job : tile_job)(r, call, job);
            done++;
        }
    }
    return done;
}

int64_t bs_matmul(const bs_matrix * m, const float * x, size_t x_stride, float * y, size_t y_stride, int64_t tokens,
                  void * work, const bs_team * team, bs_probe * probe) {
    assert(BS_IS_ALIGNED(work, BS_ALIGN));
    assert(team->ith >= 0 && team->ith < team->nth);
    assert(team->nth == 1 || team->barrier);
    assert(tokens <= 1 || y_stride >= (size_t) m->rows);
    const bs_plan plan = bs_plan_of(m, tokens, team->nth, work);
    int64_t done = 0;
    for (int64_t token = 0; token < tokens; token += ROUND_TOKENS) {
        round_of_tokens r = {
            .plan = &plan,
            .x = x + (size_t) token * x_stride,
            .y = y + (size_t) token * y_stride,
            .x_stride = x_stride,
            .y_stride = y_stride,
            .tokens = (int) BS_MIN(ROUND_TOKENS, tokens - token),
        };
        r.by_slice = r.tokens == 1 && m->slices > 1;
        r.jobs_per_tile = r.by_slice ? m->slices : BS_CEIL(r.tokens, plan.job_tokens);
        r.jobs = m->tiles * r.jobs_per_tile;

        if (token) {
            bs_barrier(team);
        }
        if (probe) {
            probe->mark = bs_ticks();
        }
        prepare_share(&r, team, probe);
        reset_counters(&r, team);
        bs_barrier(team);
        r.has_shifts = any_shift(&r);
        if (probe) {
            probe->mark = bs_ticks();
        }
        done += run_jobs(&r, team, probe);
    }
    return done;
}
