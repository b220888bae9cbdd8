#include "plan.h"

// Each run ends by materialising, so long ones are cheaper. But one token's threads should all have one to wire, and
// its jobs are runs of tiles. This may depend on the team, since a wide form's sums are exact.
static int runs_of(const bs_matrix * m, int64_t tokens, int nth) {
    enum { LEAST_RUN_GROUPS = 4 };
    const int wanted = tokens == 1 ? BS_MIN(nth, m->groups / LEAST_RUN_GROUPS) : 1;
    return BS_MAX(wanted, BS_CEIL(m->groups, MOST_RUN_GROUPS));
}

static int job_tokens_of(const bs_matrix * m, int round, int nth) {
    enum { JOBS_PER_THREAD = 4 };
    if (m->layout != BS_SLICED) {
        return round;
    }
    const int64_t enough_jobs = m->wide ? BS_MAX(1, round * m->tiles / (JOBS_PER_THREAD * nth)) : round;
    return (int) BS_MIN(enough_jobs, BS_MIN(round, SLICED_JOB_TOKENS));
}

bs_plan bs_plan_of(const bs_matrix * m, int64_t tokens, int nth, void * work) {
    bs_plan p = { .m = m, .f = bs_form_of(m), .encode = bs_encoder_of(&m->config) };
    const size_t round = (size_t) BS_MIN(tokens, ROUND_TOKENS);
    p.steps = p.f->build_run ? runs_of(m, tokens, nth) : m->groups;
    p.slices = p.f->build_run ? p.steps : m->slices;
    p.state_bytes = p.f->build_run ? p.f->run_state_bytes(BS_CEIL(m->groups, p.steps)) : p.f->state_bytes;
    p.sums_bytes = (size_t) m->tile_rows * (m->wide ? p.f->sum_bytes : sizeof(float));
    p.job_tokens = job_tokens_of(m, (int) round, nth);
    p.thread_bytes = BS_PAD(p.f->scratch_bytes) + BS_PAD(2 * (size_t) p.job_tokens * p.sums_bytes);
    const size_t items = round * (size_t) p.steps;
    const size_t split_tiles = p.slices > 1 ? (size_t) m->tiles : 0;
    p.has_panels =
        p.f->run_panel && m->layout == BS_LANES && m->slices == 1 && !m->plus_two && round >= LEAST_PANEL_TOKENS;
    if (p.has_panels) {
        p.thread_bytes = BS_MAX(p.thread_bytes, BS_PAD(p.f->panel_scratch_bytes));
    }
    p.taken = bs_take(work, &p.bytes, (size_t) nth * sizeof(bs_counter));
    p.finished = bs_take(work, &p.bytes, split_tiles * sizeof(bs_counter));
    p.partial = bs_take(work, &p.bytes, split_tiles * (size_t) p.slices * p.sums_bytes);
    p.states = bs_take(work, &p.bytes, items * p.state_bytes);
    p.shifts = bs_take(work, &p.bytes, items);
    p.peaks = bs_take(work, &p.bytes, round * sizeof(float));
    p.threads = bs_take(work, &p.bytes, (size_t) nth * p.thread_bytes);
    return p;
}

size_t bs_work_bytes(const bs_matrix * m, int64_t tokens, int nth) { return bs_plan_of(m, tokens, nth, NULL).bytes; }
