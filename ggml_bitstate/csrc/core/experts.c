// A mixture of experts. Each input is encoded once, and the slots are sorted by expert. After one barrier, each thread
// takes jobs: some tiles of one expert, for a group of the slots that name it. It runs those as a team of one would.
#include "jobs.h"

// Up to ROUND_TOKENS slots with one expert.
typedef struct {
    int32_t expert, first, count;  // in `slots`
} slot_group;

// What the team shares. Each thread's own plan follows it in the work buffer.
typedef struct {
    bs_plan encoded;  // of which only the states, shifts and peaks are used, as [input][step]
    bs_counter * taken;
    int32_t * ends;   // [expert], while sorting
    int32_t * slots;  // token * used + slot, by expert
    slot_group * groups;
    int32_t * group_count;
    char * threads;
    size_t thread_bytes, bytes;
} workspace;

static int most_in_a_group(const bs_routing * r) { return (int) BS_MIN(r->tokens, ROUND_TOKENS); }

static workspace workspace_of(const bs_matrix * m, const bs_routing * r, int nth, void * work) {
    workspace w = { .encoded = bs_plan_of(m, most_in_a_group(r), 1, NULL) };
    const size_t inputs = (size_t) (r->tokens * r->inputs), items = inputs * (size_t) w.encoded.steps;
    const size_t slots = (size_t) (r->tokens * r->used);
    w.thread_bytes = w.encoded.bytes;
    w.encoded.states = bs_take(work, &w.bytes, items * w.encoded.state_bytes);
    w.encoded.shifts = bs_take(work, &w.bytes, items);
    w.encoded.peaks = bs_take(work, &w.bytes, inputs * sizeof(float));
    w.taken = bs_take(work, &w.bytes, sizeof(bs_counter));
    w.ends = bs_take(work, &w.bytes, (size_t) m->experts * sizeof(int32_t));
    w.slots = bs_take(work, &w.bytes, slots * sizeof(int32_t));
    w.groups = bs_take(work, &w.bytes, slots * sizeof(slot_group));
    w.group_count = bs_take(work, &w.bytes, sizeof(int32_t));
    w.threads = bs_take(work, &w.bytes, (size_t) nth * w.thread_bytes);
    return w;
}

size_t bs_experts_work_bytes(const bs_matrix * m, const bs_routing * routing, int nth) {
    return workspace_of(m, routing, nth, NULL).bytes;
}

static int32_t expert_at(const bs_routing * r, int32_t slot) {
    return r->experts[(size_t) (slot / r->used) * r->experts_stride + (size_t) (slot % r->used)];
}

// A counting sort.
static void group_slots(const workspace * w, const bs_routing * r, int64_t experts) {
    const int32_t slots = (int32_t) (r->tokens * r->used);
    memset(w->ends, 0, (size_t) experts * sizeof *w->ends);
    for (int32_t slot = 0; slot < slots; slot++) {
        assert(expert_at(r, slot) >= BS_NO_EXPERT && expert_at(r, slot) < experts);
        if (expert_at(r, slot) != BS_NO_EXPERT) {
            w->ends[expert_at(r, slot)]++;
        }
    }
    int32_t first = 0, groups = 0;
    for (int32_t expert = 0; expert < experts; expert++) {
        const int32_t count = w->ends[expert];
        for (int32_t done = 0; done < count; done += w->groups[groups++].count) {
            w->groups[groups] = (slot_group){ expert, first + done, bs_next_round(&w->encoded, count - done) };
        }
        w->ends[expert] = first;
        first += count;
    }
    for (int32_t slot = 0; slot < slots; slot++) {
        if (expert_at(r, slot) != BS_NO_EXPERT) {
            w->slots[w->ends[expert_at(r, slot)]++] = slot;
        }
    }
    *w->group_count = groups;
}

static void zero_empty_slots(const bs_product * product, const bs_routing * r) {
    for (int32_t slot = 0; slot < r->tokens * r->used; slot++) {
        if (expert_at(r, slot) == BS_NO_EXPERT) {
            memset(product->y + (size_t) slot * product->y_stride, 0, (size_t) product->m->rows * sizeof(float));
        }
    }
}

static void encode_share(const bs_plan * p, const bs_routing * r, const bs_team * team, bs_probe * probe) {
    const int64_t items = r->tokens * r->inputs * p->steps;
    const int64_t begin = share_start(items, team->ith, team->nth), end = share_start(items, team->ith + 1, team->nth);
    bs_fetcher nothing = { .start = p->m->data };
    bs_range range = { .peak = 0 };
    for (int64_t item = begin; item < end; item++) {
        const int64_t input = item / p->steps;
        const int step = (int) (item % p->steps);
        const float * x =
            r->x + (size_t) (input / r->inputs) * r->token_stride + (size_t) (input % r->inputs) * r->input_stride;
        if (!p->m->wide) {
            bs_prepare(p, x, step, (size_t) item, probe);
            continue;
        }
        if (item == begin || step == 0) {
            range = bs_variant_of(p->m->config.isa)->range_of(x, p->m->cols);
        }
        if (step == 0) {
            p->peaks[input] = range.peak;
        }
        bs_prepare_wide(p, x, range, step, (size_t) item, &nothing, probe);
    }
}

// A kernel wants the states of its tokens side by side.
static void gather_states(const bs_plan * own, const workspace * w, const bs_routing * r, slot_group group) {
    const bs_plan * all = &w->encoded;
    for (int token = 0; token < group.count; token++) {
        const size_t input = (size_t) (w->slots[group.first + token] / (r->used / r->inputs));
        own->peaks[token] = own->m->wide ? all->peaks[input] : 0;
        for (int step = 0; step < own->steps; step++) {
            const size_t from = input * (size_t) all->steps + (size_t) step, to = (size_t) (step * group.count + token);
            memcpy(own->states + to * own->state_bytes, all->states + from * all->state_bytes, own->state_bytes);
            own->shifts[to] = all->shifts[from];
        }
    }
}

void bs_expert_matmuls(const bs_product * products, int count, const bs_routing * routing, void * work,
                       const bs_team * team, bs_probe * probe) {
    enum { JOBS_A_THREAD = 4 };
    const bs_matrix * first = products->m;
    assert(BS_IS_ALIGNED(work, BS_ALIGN) && routing->used % routing->inputs == 0);
    const workspace w = workspace_of(first, routing, team->nth, work);
    if (team->ith == team->nth - 1) {
        group_slots(&w, routing, first->experts);
        atomic_store_explicit(&w.taken->value, 0, memory_order_relaxed);
    }
    if (probe) {
        probe->mark = bs_ticks();
    }
    encode_share(&w.encoded, routing, team, probe);
    bs_barrier(team);

    for (int i = team->ith; i < count; i += team->nth) {
        zero_empty_slots(products + i, routing);
    }
    bs_plan own = bs_plan_of(first, most_in_a_group(routing), 1, w.threads + (size_t) team->ith * w.thread_bytes);
    const int64_t matrices = *w.group_count * count;
    const int64_t parts = BS_MIN(first->tiles, BS_CEIL(JOBS_A_THREAD * team->nth, BS_MAX(matrices, 1)));
    int64_t gathered = -1;
    for (int64_t job; (job = atomic_fetch_add_explicit(&w.taken->value, 1, memory_order_relaxed)) < matrices * parts;) {
        const int64_t part = job % parts, number = job / parts / count;
        const bs_product * product = products + job / parts % count;
        const slot_group group = w.groups[number];
        const bs_matrix expert = bs_expert_of(product->m, group.expert);
        const int64_t first_tile = expert.tiles * part / parts, end_tile = expert.tiles * (part + 1) / parts;
        assert(bs_share_states(first, &expert) && expert.rows == first->rows);
        own.m = &expert;
        if (!own.f->build_run) {  // which fetches for itself
            bs_layout_of(&expert)->fetch_start(&expert, first_tile * expert.groups, 0, 1);
        }
        if (number != gathered) {
            gather_states(&own, &w, routing, group);
            gathered = number;
        }
        bs_run_tiles(&own, product, w.slots + group.first, group.count, first_tile, end_tile, probe);
    }
}
