// The stages of a product one at a time, for the tests.
#include "plan.h"

void bs_encode(const bs_config * config, const float * x, bs_codes * codes) {
    const bs_encoder encode = bs_encoder_of(config);
    memset(codes, 0, sizeof *codes);
    if (encode) {
        encode(x, config, codes);
    }
}

int bs_integers(const bs_matrix * m, int64_t tile, int group, const bs_codes * codes, int32_t * integers, void * work) {
    const enum bs_sum sum = bs_kernels[m->config.kernel].sum;
    if (sum != BS_ONE_INTEGER && sum != BS_PHASE_INTEGERS) {
        return 0;
    }
    const bs_plan p = bs_plan_of(m, 1, 1, work);
    bs_probe probe = { .mark = 0 };
    bs_call call = bs_call_for(&p, 0, &probe);
    call.index = tile * m->groups + group;
    call.states = p.states;
    call.integers = integers;
    memset(call.y, 0, (size_t) m->tile_rows * sizeof(float));
    p.f->build(codes, p.states);
    bs_run(&p, &call);
    return 1;
}
