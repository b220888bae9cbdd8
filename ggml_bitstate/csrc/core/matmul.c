// Shares products of one input among a team: prepare each activation group once, then run each product's jobs.
#include "jobs.h"

// Prepares this thread's share of the activations, while the start of its first job is on its way from memory.
static void prepare_share(bs_round * r, const float * x, size_t x_stride, const bs_team * team, bs_probe * probe) {
    const bs_plan * p = r->plan;
    const bs_matrix * m = p->m;
    const int64_t block = bs_first_block(r, team);
    const int begin = (int) share_start(p->steps * r->tokens, team->ith, team->nth);
    const int end = (int) share_start(p->steps * r->tokens, team->ith + 1, team->nth);
    bs_range range = { .peak = 0 };
    for (int item = begin; item < end; item++) {
        if (!p->f->build_run) {  // which fetches for itself
            bs_layout_of(m)->fetch_start(m, block, item - begin, end - begin);
        }
        const int token = item / p->steps, step = item % p->steps;  // in the order of x
        const float * own = x + (size_t) token * x_stride;
        const size_t place = (size_t) (step * r->tokens + token);
        if (!m->wide) {
            bs_prepare(p, own, step, place, probe);
            continue;
        }
        if (item == begin || step == 0) {  // threads that share a token each scan it, which is cheaper than a barrier
            range = bs_variant_of(m->config.isa)->range_of(own, m->cols);
        }
        if (step == 0) {
            p->peaks[token] = range.peak;
        }
        bs_prepare_wide(p, own, range, step, place, &r->fetcher, probe);
    }
}

int bs_share_states(const bs_matrix * a, const bs_matrix * b) {
    return a->cols == b->cols && a->config.kernel == b->config.kernel && a->config.isa == b->config.isa &&
           a->config.dial == b->config.dial && a->config.half_step == b->config.half_step &&
           a->config.dropped_bits == b->config.dropped_bits &&
           !memcmp(&a->config.encoding, &b->config.encoding, sizeof(bs_encoding)) && bs_form_of(a) == bs_form_of(b);
}

// Judged by the first values, on which every thread agrees.
static bool has_many_zeros(const float * x, int64_t cols) {
    enum { SAMPLE = 512, LEAST_PERCENT = 20 };
    const int sample = (int) BS_MIN(cols, SAMPLE);
    int zeros = 0;
    for (int j = 0; j < sample; j++) {
        zeros += x[j] == 0;
    }
    return 100 * zeros >= LEAST_PERCENT * sample;
}

static bool is_gated(const bs_product * products, const bs_plan * plans, int i) {
    return products[i].open_percent && plans[i].gated && products[i - 1].m->wide &&
           products[i - 1].m->rows == products[i].m->rows;
}

static void count_unread_columns(const bs_plan * p, const bs_matrix * whole, bs_probe * probe) {
    size_t read = 0;
    for (int step = 0; step < p->steps; step++) {
        read += (size_t) p->f->columns_read(p->states + (size_t) step * p->state_bytes);
    }
    probe->unread_bytes += whole->bytes - p->m->bytes * read / (size_t) p->m->cols;
}

int64_t bs_matmuls(const bs_product * products, int count, const float * x, size_t x_stride, int64_t tokens,
                   void * work, const bs_team * team, bs_probe * probe) {
    assert(BS_IS_ALIGNED(work, BS_ALIGN));
    assert(count >= 1 && count <= BS_MOST_PRODUCTS);
    assert(team->ith >= 0 && team->ith < team->nth);
    assert(team->nth == 1 || team->barrier);
    bs_plan plans[BS_MOST_PRODUCTS] = { { .m = NULL } };
    int prepared_by[BS_MOST_PRODUCTS] = { 0 };
    char * unused = work;
    const bool by_columns =
        count == 1 && tokens == 1 && products->m->by_columns && has_many_zeros(x, products->m->cols);
    const bs_matrix first = by_columns ? bs_columns_for(products->m, team->nth) : *products->m;
    assert(!products->open_percent);
    for (int i = 0; i < count; i++) {
        assert(bs_share_states(products[0].m, products[i].m));
        assert(tokens <= 1 || products[i].y_stride >= (size_t) products[i].m->rows);
        plans[i] = bs_plan_of(i ? products[i].m : &first, tokens, team->nth, unused);
        while (plans[prepared_by[i]].steps != plans[i].steps) {  // runs are cut to suit each matrix
            prepared_by[i]++;
        }
        plans[i].states = plans[prepared_by[i]].states;
        plans[i].shifts = plans[prepared_by[i]].shifts;
        plans[i].peaks = plans[prepared_by[i]].peaks;
        unused += plans[i].bytes;
    }
    int64_t done = 0;
    for (int64_t token = 0, end; token < tokens; token = end) {
        const int round_tokens = bs_next_round(plans, tokens - token);
        end = token + round_tokens;
        if (token) {
            bs_barrier(team);
        }
        bs_round rounds[BS_MOST_PRODUCTS] = { { .plan = NULL } };
        for (int i = 0; i < count; i++) {
            rounds[i] = bs_begin_round(plans + i, products + i, token, round_tokens, team);
            if (is_gated(products, plans, i)) {
                bs_choose_skipping(rounds + i, products[i].open_percent, team);
            }
        }
        if (probe) {
            probe->mark = bs_ticks();
        }
        for (int i = 0; i < count; i++) {
            if (prepared_by[i] == i) {
                prepare_share(rounds + i, x + (size_t) token * x_stride, x_stride, team, probe);
            }
        }
        bs_barrier(team);
        const bool has_shifts = bs_any_shift(plans, round_tokens);
        if (probe) {
            probe->mark = bs_ticks();
        }
        for (int i = 0; i < count; i++) {
            if (probe && tokens == 1 && plans[i].f->columns_read) {
                count_unread_columns(plans + i, products[i].m, probe);
            }
            if (i + 1 < count && is_gated(products, plans, i + 1)) {
                done += bs_run_gated(rounds[i], rounds[i + 1], products[i + 1].open_percent, team, probe);
                i++;
            } else {
                done += bs_run_jobs(rounds[i], has_shifts, team, probe);
            }
        }
    }
    return done;
}

int64_t bs_matmul(const bs_matrix * m, const float * x, size_t x_stride, float * y, size_t y_stride, int64_t tokens,
                  void * work, const bs_team * team, bs_probe * probe) {
    const bs_product product = { .m = m, .y = y, .y_stride = y_stride };
    return bs_matmuls(&product, 1, x, x_stride, tokens, work, team, probe);
}
