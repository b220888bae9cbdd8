// The stages of a product one at a time, for the tests.
#include "../kernels/lns8.h"
#include "plan.h"

void bs_encode(const bs_config * config, const float * x, bs_codes * codes) {
    const bs_encoder encode = bs_encoder_of(config);
    memset(codes, 0, sizeof *codes);
    if (encode) {
        encode(x, config, NULL, codes);
    }
}

void bs_encode_wide(const bs_config * config, const float * x, int64_t cols, bs_codes * groups) {
    const bs_range range = bs_variant_of(config->isa)->range_of(x, cols);
    for (int64_t g = 0; g < cols / BS_GROUP; g++) {
        bs_encoder_of(config)(x + g * BS_GROUP, config, &range, groups + g);
    }
}

static void show_integers(const bs_plan * p, int64_t block, int groups, const bs_codes * codes, int32_t * integers) {
    bs_probe probe = { .mark = 0 };
    bs_call call = bs_call_for(p, 0, &probe);
    bs_fetcher nothing = { .start = p->m->data };
    call.fetcher = &nothing;
    call.index = block;
    call.blocks = groups;
    call.states = p->states;
    call.integers = integers;
    memset(call.y, 0, p->sums_bytes);
    bs_build(p, codes, groups, p->states, &nothing);
    bs_run(p, &call);
}

int bs_integers(const bs_matrix * m, int64_t tile, int group, const bs_codes * codes, int32_t * integers, void * work) {
    const enum bs_sum sum = bs_kernels[m->config.kernel].sum;
    if (sum != BS_ONE_INTEGER && sum != BS_PHASE_INTEGERS) {
        return 0;
    }
    const bs_plan p = bs_plan_of(m, 1, 1, work);
    show_integers(&p, tile * m->groups + group, 1, codes, integers);
    return 1;
}

void bs_wide_integers(const bs_matrix * m, int64_t tile, const bs_codes * groups, int64_t * integers, void * work) {
    assert(m->wide);
    const bs_plan p = bs_plan_of(m, 1, 1, work);
    for (int step = 0; step < p.steps; step++) {
        const int first = bs_step_start(&p, step);
        int32_t own[PHASES * MAX_TILE_ROWS] = { 0 };
        show_integers(&p, tile * m->groups + first, bs_step_start(&p, step + 1) - first, groups + first, own);
        for (int i = 0; i < PHASES * m->tile_rows; i++) {
            integers[i] += own[i];
        }
    }
}
