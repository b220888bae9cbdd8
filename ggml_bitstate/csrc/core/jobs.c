// A row's sum is always taken in one order: groups within a slice, then slices. A job is one piece of a tile's width
// for one chunk of the tokens, or a panel. If a tile has several pieces, whoever finishes last joins their sums. Pieces
// that are finer than the slices keep each group's term apart, so that the order stays the same.
#include "jobs.h"

#include "fetch.h"

// A helper's first block was never prefetched, so it leaves this much of the end of a run to its owner.
enum { LEFT_TO_OWNER_BYTES = 3 << 14 };

// A thread helps only this many others, so that few poll each counter.
enum { MOST_HELPED = 3 };

typedef struct {
    int64_t tile;
    int piece, chunk, token, tokens;
} job;

static job job_of(const bs_round * r, int64_t number) {
    job j = { .chunk = (int) (number % r->chunks) };
    j.piece = (int) (number / r->chunks % r->pieces);
    j.tile = number / r->chunks / r->pieces;
    j.token = j.chunk * r->tokens / r->chunks;
    j.tokens = (j.chunk + 1) * r->tokens / r->chunks - j.token;
    return j;
}

// The first step of one of `count` equal runs of the width.
static int start_of(const bs_plan * p, int index, int count) { return index * p->steps / count; }

static float * output_of(const bs_round * r, int token) {
    return r->y + (size_t) (r->y_rows ? r->y_rows[token] : token) * r->y_stride;
}

// The output of a batch is out of cache and far apart, so storing it would wait for each line in turn.
static void fetch_output(const bs_round * r, int64_t tile, int token, int tokens) {
    const int rows = r->plan->m->tile_rows;
    for (int t = token; t < token + tokens; t++) {
        for (int row = 0; row < rows; row += CACHE_LINE / (int) sizeof(float)) {
            fetch_to_write(output_of(r, t) + tile * rows + row);
        }
    }
}

// Sums one of `parts` runs of a job's tile into call.y.
static void run_part(const bs_round * r, bs_call call, const job * j, int part, int parts) {
    const bs_plan * p = r->plan;
    const int first = start_of(p, part, parts), end = start_of(p, part + 1, parts), token = j->token;
    const size_t step_bytes = (size_t) r->tokens * p->state_bytes;
    void (*const run)(const bs_call *) = call.probe ? p->f->inspect : p->f->run;
    const bool shifted = r->has_shifts;
    call.tokens = j->tokens;
    memset(call.y, 0, (size_t) call.tokens * p->sums_bytes);
    call.index = j->tile * p->m->groups + bs_step_start(p, first);
    call.blocks = bs_step_start(p, first + 1) - bs_step_start(p, first);  // a slice of runs is one run
    call.states = p->states + (size_t) first * step_bytes + (size_t) token * p->state_bytes;
    const int tokens_a_step = p->f->build_run ? 0 : BS_CEIL(call.tokens, p->steps);
    for (int step = first; step < end; step++) {
        const int fetched = step * tokens_a_step;
        fetch_output(r, j->tile, token + fetched, BS_MIN(tokens_a_step, call.tokens - fetched));
        call.next_states = step + 1 < p->steps ? call.states + step_bytes : p->states;
        if (shifted) {
            bs_run_shifted(p, &call, (size_t) (step * r->tokens + token));
        } else {
            run(&call);
        }
        call.index++;
        call.states += step_bytes;
    }
}

static void add(const bs_plan * p, void * sums, const void * terms, int tokens) {
    if (p->m->wide) {
        p->f->add(sums, terms, tokens * p->m->tile_rows);
    } else {
        add_floats(sums, terms, tokens * p->m->tile_rows);
    }
}

static void store_tile(const bs_round * r, const job * j, const char * sums) {
    const bs_plan * p = r->plan;
    const int64_t first = j->tile * p->m->tile_rows;
    const int rows = (int) BS_MIN(p->m->tile_rows, p->m->rows - first);
    for (int token = j->token; token < j->token + j->tokens; token++, sums += p->sums_bytes) {
        float * y = output_of(r, token) + first;
        if (p->m->wide) {
            p->f->finish(sums, bs_row_scales(p->m) + first, p->peaks[token], rows, y);
        } else {
            memcpy(y, sums, (size_t) rows * sizeof(float));
        }
        apply_factor(r->factor, y, rows);
        if (r->gate) {
            bs_see_gates(r->gate, y, first, rows);
        }
    }
}

static char * partial_of(const bs_round * r, const job * j, int part) {
    return r->plan->partial + (size_t) ((j->tile * r->parts + part) * r->tokens + j->token) * r->plan->sums_bytes;
}

static void piece_job(const bs_round * r, bs_call call, int64_t number) {
    const bs_plan * p = r->plan;
    const job j = job_of(r, number);
    for (int part = j.piece * r->parts / r->pieces; part < (j.piece + 1) * r->parts / r->pieces; part++) {
        call.y = (float *) partial_of(r, &j, part);
        run_part(r, call, &j, part, r->parts);
    }
    _Atomic int64_t * finished = &p->finished[j.tile * r->chunks + j.chunk].value;
    if (atomic_fetch_add_explicit(finished, 1, memory_order_acq_rel) + 1 < r->pieces) {
        return;
    }
    for (int slice = 0; slice < p->slices; slice++) {
        const int first = slice * r->parts / p->slices, end = (slice + 1) * r->parts / p->slices;
        for (int part = first + 1; part < end; part++) {
            add(p, partial_of(r, &j, first), partial_of(r, &j, part), j.tokens);
        }
        if (slice) {
            add(p, partial_of(r, &j, 0), partial_of(r, &j, first), j.tokens);
        }
    }
    store_tile(r, &j, partial_of(r, &j, 0));
}

static void tile_job(const bs_round * r, bs_call call, int64_t number) {
    const bs_plan * p = r->plan;
    const job j = job_of(r, number);
    char * sums = (char *) call.y;
    for (int slice = 0; slice < p->slices; slice++) {
        run_part(r, call, &j, slice, p->slices);
        if (slice) {
            add(p, sums, call.y, j.tokens);
        }
        call.y = (float *) (sums + (size_t) j.tokens * p->sums_bytes);  // later slices go to the second set
    }
    store_tile(r, &j, sums);
}

// One of the round's panels of tokens, on up to MOST_PANEL_TILES tiles.
static void run_panel(const bs_round * r, const bs_call * call, int64_t first_tile, int64_t end_tile, int chunk) {
    const bs_plan * p = r->plan;
    const int token = chunk * p->f->panel_tokens;
    bs_panel panel = {
        .m = p->m,
        .first_tile = first_tile,
        .tiles = (int) (end_tile - first_tile),
        .tokens = BS_MIN(p->f->panel_tokens, r->tokens - token),
        .states = p->states + (size_t) token * p->state_bytes,
        .group_bytes = (size_t) r->tokens * p->state_bytes,
        .peaks = p->peaks + token,
        .factor = r->factor,
        .scratch = call->scratch,
    };
    for (int t = 0; t < panel.tokens; t++) {
        panel.y[t] = output_of(r, token + t);
    }
    p->f->run_panel(&panel);
    bs_lap(call->probe, BS_ROUTE);
}

// The panels that the round's tokens make, or 0 if they are better off without.
static int panel_chunks(const bs_round * r) {
    const int chunks = r->plan->has_panels && !r->has_shifts ? BS_CEIL(r->tokens, r->plan->f->panel_tokens) : 0;
    return r->tokens < chunks * least_panel_tokens(r->plan->f) ? 0 : chunks;
}

static void panel_job(const bs_round * r, bs_call call, int64_t number) {
    const int64_t first_tile = number / panel_chunks(r) * r->panel_tiles;
    const int64_t end_tile = BS_MIN(first_tile + r->panel_tiles, r->plan->m->tiles);
    run_panel(r, &call, first_tile, end_tile, (int) (number % panel_chunks(r)));
}

// Tall panels are faster, but every thread needs two. Where even short ones are too few, the jobs stay as they are.
static void choose_panels(bs_round * r, int nth) {
    enum { JOBS_PER_THREAD = 2 };
    const int chunks = panel_chunks(r);
    if (!chunks) {
        return;
    }
    const int64_t tiles = r->plan->m->tiles;
    const int64_t panels = BS_MAX(BS_CEIL(tiles, MOST_PANEL_TILES), BS_CEIL(JOBS_PER_THREAD * nth, chunks));
    if (tiles >= panels * LEAST_PANEL_TILES) {
        r->panel_tiles = (int) BS_CEIL(tiles, panels);
        r->jobs = BS_CEIL(tiles, r->panel_tiles) * chunks;
    }
}

// A term that is kept apart has the same bits only if the kernel would have added it in one go.
static void keep_to_slices_if_need_be(bs_round * r) {
    const bs_plan * p = r->plan;
    bool adds_once = bs_layout_of(p->m)->spans == 1;
    for (int item = 0; r->pieces > p->slices && p->f->adds_once && item < p->steps * r->tokens; item++) {
        adds_once &= p->f->adds_once(p->m, p->states + (size_t) item * p->state_bytes);
    }
    if (r->pieces > p->slices && !adds_once) {
        r->pieces = r->parts = p->slices;
        r->jobs = p->m->tiles * r->pieces * r->chunks;
    }
}

static int64_t first_block(const bs_round * r, int64_t number) {
    const job j = job_of(r, number);
    return j.tile * r->plan->m->groups + bs_step_start(r->plan, start_of(r->plan, j.piece, r->pieces));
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

static bs_round round_of(const bs_plan * p, int tokens) {
    bs_round r = { .plan = p, .tokens = tokens, .pieces = p->pieces, .parts = p->parts };
    r.chunks = BS_CEIL(tokens * p->chunks, p->round);
    r.jobs = p->m->tiles * r.pieces * r.chunks;
    return r;
}

int64_t bs_own_blocks(const bs_matrix * m, int tokens, int ith, int nth) {
    const bs_plan p = bs_plan_of(m, tokens, nth, NULL);
    const bs_round r = round_of(&p, p.round);
    int64_t blocks = 0;
    for (int64_t number = share_start(r.jobs, ith, nth); number < share_start(r.jobs, ith + 1, nth); number++) {
        const job j = job_of(&r, number);
        blocks += j.tokens * (first_block(&r, number + r.chunks) - first_block(&r, number));
    }
    return blocks;
}

bs_round bs_begin_round(const bs_plan * p, const bs_product * product, int64_t first_token, int tokens,
                        const bs_team * team) {
    bs_round r = round_of(p, tokens);
    r.y_stride = product->y_stride;
    r.y = product->y + (size_t) first_token * r.y_stride;
    r.factor = product->factor;
    r.fetcher =
        fetcher_of(&r, share_start(r.jobs, team->ith, team->nth), share_start(r.jobs, team->ith + 1, team->nth));

    atomic_store_explicit(&p->taken[team->ith].value, 0, memory_order_relaxed);
    const int64_t counters = r.parts ? p->m->tiles * r.chunks : 0,
                  end = share_start(counters, team->ith + 1, team->nth);
    for (int64_t i = share_start(counters, team->ith, team->nth); i < end; i++) {
        atomic_store_explicit(&p->finished[i].value, 0, memory_order_relaxed);
    }
    return r;
}

// Each thread starts on its own run of jobs, which is contiguous in memory, and then helps a few others. Taking a job
// waits for every read in flight, so a thread takes a part of what is left at a time.
static int64_t share_jobs(const bs_round * r, const bs_team * team, bs_probe * probe) {
    enum { PARTS_OF_THE_REST = 4 };
    const bs_matrix * m = r->plan->m;
    bs_fetcher fetcher = r->fetcher;
    bs_call call = bs_call_for(r->plan, team->ith, probe);
    call.fetcher = &fetcher;
    const size_t tile_bytes = m->block_bytes * (size_t) m->groups;
    const int64_t left_to_owner = r->tokens > 1 ? 0 : (int64_t) (LEFT_TO_OWNER_BYTES * (size_t) r->pieces / tile_bytes);
    int64_t done = 0;
    for (int helped = 0; helped <= BS_MIN(team->nth - 1, MOST_HELPED); helped++) {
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
            if (helped && first < end && bs_layout_of(m)->bring_in) {
                bs_layout_of(m)->bring_in(m, first_block(r, first));
            }
            for (int64_t number = first; number < BS_MIN(first + count, end); number++) {
                (r->panel_tiles ? panel_job : r->parts ? piece_job : tile_job)(r, call, number);
                done++;
            }
        }
    }
    return done;
}

int64_t bs_run_jobs(bs_round r, bool has_shifts, const bs_team * team, bs_probe * probe) {
    r.has_shifts = has_shifts;
    keep_to_slices_if_need_be(&r);
    choose_panels(&r, team->nth);
    return share_jobs(&r, team, probe);
}

void bs_run_tiles(const bs_plan * p, const bs_product * product, const int32_t * y_rows, int tokens, int64_t first_tile,
                  int64_t end_tile, bs_probe * probe) {
    bs_round r = round_of(p, tokens);
    r.y = product->y;
    r.y_stride = product->y_stride;
    r.y_rows = y_rows;
    r.factor = product->factor;
    r.pieces = 1;
    r.has_shifts = bs_any_shift(p, tokens);
    r.fetcher = fetcher_of(&r, first_tile * r.chunks, end_tile * r.chunks);
    bs_call call = bs_call_for(p, 0, probe);
    call.fetcher = &r.fetcher;
    const int64_t tiles = end_tile - first_tile, panels = BS_CEIL(tiles, MOST_PANEL_TILES);
    const int chunks = tiles < LEAST_PANEL_TILES ? 0 : panel_chunks(&r);
    for (int64_t number = 0; number < panels * chunks; number++) {
        const int64_t panel = number / chunks;
        run_panel(&r, &call, first_tile + tiles * panel / panels, first_tile + tiles * (panel + 1) / panels,
                  (int) (number % chunks));
    }
    for (int64_t number = first_tile * r.chunks; !chunks && number < end_tile * r.chunks; number++) {
        tile_job(&r, call, number);
    }
}
