// `histogram-local`: `histogram` with phase-local masks. It forms phase mask AND band mask as it goes.
//
// Contract: that of `histogram`.
#pragma once

#include "histogram.h"

static void build_local(const bs_codes * codes, void * state) { build_selectors(codes, state); }

BS_INLINE void histogram_local(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const selectors * s = (const selectors *) call->states + token;
    const bs_masks_block * block = bs_masks_at(call->m, call->index);
    populations * h = call->scratch;
    state_list list;
    int n = 0;
    for (int p = 0; p < PHASES; p++) {
        fetch_part_ahead(block, sizeof *block, p, PHASES);
        for (int band = 0; band < CODE_BANDS; band++) {
            const uint64_t lanes[2] = { s->phase[p][0] & s->band[band][0], s->phase[p][1] & s->band[band][1] };
            if (!(lanes[0] | lanes[1])) {
                continue;
            }
            signed_population(block, lanes, s->sign, h->count[n], probe);
            list.state[n++] = (uint8_t) (PHASES * band + p);
        }
        list.end[p] = (uint8_t) n;
    }
    bs_lap(probe, BS_ROUTE);
    dyadic_tail(call, token, &list, s->gain, integers, probe);
}

BS_COMPILE_BY_TOKEN(histogram_local)

static const bs_functions histogram_local_kernel = {
    .state_bytes = sizeof(selectors),
    .scratch_bytes = sizeof(populations),
    .build = build_local,
    .run = run_histogram_local,
    .inspect = inspect_histogram_local,
};
