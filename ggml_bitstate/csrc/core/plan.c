#include "plan.h"

// With each unit's `size` cut in `pieces`: whether every thread has work, and none over an eighth more than its share.
static bool is_even(int64_t units, int size, int pieces, int nth) {
    enum { EIGHTHS = 8 };
    const int64_t busiest = BS_CEIL(BS_CEIL(units * pieces, nth) * size, pieces);
    return units * pieces >= nth && busiest * nth * EIGHTHS <= units * size * (EIGHTHS + 1);
}

static int even_pieces(int64_t units, int size, int least, int most, int nth) {
    while (least < most && !is_even(units, size, least, nth)) {
        least++;
    }
    return least;
}

// A batch is cut by tokens first, until a job would read its weights for too few. Runs cost more to cut than that.
static int chunks_of(const bs_plan * p, int nth) {
    enum { LEAST_JOB_TOKENS = 4 };
    const int least = BS_CEIL(p->round, bs_layout_of(p->m)->job_tokens);
    return even_pieces(p->m->tiles, p->round, least, p->round / (p->f->build_run ? 1 : LEAST_JOB_TOKENS), nth);
}

// Each run ends by materialising, so long ones are cheaper. But one token's threads should all have one to wire.
static int least_runs(const bs_matrix * m, int round, int nth) {
    enum { LEAST_RUN_GROUPS = 4 };
    const int wanted = round == 1 ? BS_MIN(nth, m->groups / LEAST_RUN_GROUPS) : 1;
    return BS_MAX(wanted, BS_CEIL(m->groups, MOST_RUN_GROUPS));
}

// A wide form's sums are exact, so its slices may depend on the team.
static void cut_the_width(bs_plan * p, int nth) {
    const bs_matrix * m = p->m;
    if (p->f->takes_whole_rows) {
        p->pieces = p->slices = 1;
        p->steps = m->groups;
        return;
    }
    const int least = p->f->build_run ? least_runs(m, p->round, nth) : m->slices;
    const bool stays_whole = p->round > 1 && is_even(m->tiles, p->round, p->chunks, nth);
    p->pieces = stays_whole ? 1 : even_pieces(m->tiles * p->chunks, m->groups, least, m->groups, nth);
    p->slices = m->wide ? BS_MAX(least, p->pieces) : least;
    p->steps = p->f->build_run ? p->slices : m->groups;
    p->parts = p->pieces > p->slices ? p->steps : p->pieces > 1 ? p->slices : 0;
}

bs_plan bs_plan_of(const bs_matrix * m, int64_t tokens, int nth, void * work) {
    bs_plan p = { .m = m, .f = bs_form_of(m), .encode = bs_encoder_of(&m->config) };
    p.round = (int) BS_MAX(1, BS_MIN(tokens, p.f->run_panel ? PANEL_ROUND_TOKENS : ROUND_TOKENS));
    p.chunks = chunks_of(&p, nth);
    cut_the_width(&p, nth);
    const size_t round = (size_t) p.round, job_tokens = BS_CEIL(round, (size_t) p.chunks);
    p.state_bytes = p.f->build_run ? p.f->run_state_bytes(BS_CEIL(m->groups, p.steps)) : p.f->state_bytes;
    p.sums_bytes = (size_t) m->tile_rows * (m->wide ? p.f->sum_bytes : sizeof(float));
    p.thread_bytes = BS_PAD(p.f->scratch_bytes) + BS_PAD(2 * job_tokens * p.sums_bytes);
    const size_t items = round * (size_t) p.steps;
    const size_t cut_tiles = p.parts ? (size_t) m->tiles : 0;
    p.has_panels = p.f->run_panel && !m->plus_two && p.round >= least_panel_tokens(p.f);
    if (p.has_panels) {
        p.thread_bytes = BS_MAX(p.thread_bytes, BS_PAD(p.f->panel_scratch_bytes));
    }
    p.taken = bs_take(work, &p.bytes, (size_t) nth * sizeof(bs_counter));
    p.finished = bs_take(work, &p.bytes, cut_tiles * (size_t) p.chunks * sizeof(bs_counter));
    p.partial = bs_take(work, &p.bytes, cut_tiles * (size_t) p.parts * round * p.sums_bytes);
    p.states = bs_take(work, &p.bytes, items * p.state_bytes);
    p.shifts = bs_take(work, &p.bytes, items);
    p.peaks = bs_take(work, &p.bytes, round * sizeof(float));
    p.threads = bs_take(work, &p.bytes, (size_t) nth * p.thread_bytes);
    if (m->by_rows && tokens == 1) {
        p.gated_bytes = BS_PAD(2 * (size_t) m->rows * sizeof(int32_t)) +
                        BS_PAD(p.f->rows_scratch_bytes + (size_t) m->groups * p.f->rows_scratch_bytes_a_group);
        p.gated = bs_take(work, &p.bytes, (size_t) nth * p.gated_bytes);
        p.skips = bs_take(work, &p.bytes, sizeof(bool));
    }
    return p;
}

bs_matrix bs_columns_for(const bs_matrix * m, int nth) {
    enum { THREADS_A_TILE = 4 };  // whoever finishes a tile adds up the sums of the others
    bs_matrix cut = *m->by_columns;
    const int64_t lines = cut.tiles;
    cut.tiles = BS_MIN(lines, BS_CEIL(nth, THREADS_A_TILE));
    while (lines % cut.tiles) {
        cut.tiles++;
    }
    cut.tile_rows *= (int) (lines / cut.tiles);
    cut.block_bytes *= (size_t) (lines / cut.tiles);
    return cut;
}

size_t bs_work_bytes(const bs_matrix * m, int64_t tokens, int nth) {
    const bs_matrix other = m->by_columns && tokens == 1 ? bs_columns_for(m, nth) : *m;
    const size_t own = bs_plan_of(m, tokens, nth, NULL).bytes, others = bs_plan_of(&other, tokens, nth, NULL).bytes;
    return BS_MAX(own, others);
}
