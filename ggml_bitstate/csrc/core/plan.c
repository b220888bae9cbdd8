#include "plan.h"

bs_plan bs_plan_of(const bs_matrix * m, int64_t tokens, int nth, void * work) {
    bs_plan p = { .m = m, .f = bs_form_of(m), .encode = bs_encoder_of(&m->config) };
    const size_t round = (size_t) BS_MIN(tokens, ROUND_TOKENS);
    const size_t items = round * (size_t) m->groups;
    const size_t split_tiles = m->slices > 1 ? (size_t) m->tiles : 0;
    const size_t sums_bytes = (size_t) m->tile_rows * sizeof(float);
    p.job_tokens = (int) BS_MIN(round, m->layout == BS_SLICED ? SLICED_JOB_TOKENS : ROUND_TOKENS);
    p.thread_bytes = BS_PAD(p.f->scratch_bytes) + BS_PAD(2 * (size_t) p.job_tokens * sums_bytes);
    p.has_panels =
        p.f->run_panel && m->layout == BS_LANES && m->slices == 1 && !m->plus_two && round >= LEAST_PANEL_TOKENS;
    if (p.has_panels) {
        p.thread_bytes = BS_MAX(p.thread_bytes, BS_PAD(p.f->panel_scratch_bytes));
    }
    p.taken = bs_take(work, &p.bytes, (size_t) nth * sizeof(bs_counter));
    p.finished = bs_take(work, &p.bytes, split_tiles * sizeof(bs_counter));
    p.partial = bs_take(work, &p.bytes, split_tiles * (size_t) m->slices * sums_bytes);
    p.states = bs_take(work, &p.bytes, items * p.f->state_bytes);
    p.shifts = bs_take(work, &p.bytes, items);
    p.threads = bs_take(work, &p.bytes, (size_t) nth * p.thread_bytes);
    return p;
}

size_t bs_work_bytes(const bs_matrix * m, int64_t tokens, int nth) { return bs_plan_of(m, tokens, nth, NULL).bytes; }
