// The wide form of `bitstate`, for a matrix with one scale a row. The eight integers are formed once for a run of up to
// 3584 columns, as the brief's section 3.1 intends, so nearly all of the work is counting: about nine two-input logic
// operations for a column of a tile, or four with vpternlog. A column whose activation is zero costs nothing.
//
// Contract: it reads wide BS_SLICED. Its integers are exact for any codes. Its sums are those of A[p] * F_FIXED[p], as
// doubles, which hold them exactly.
#pragma once

#include "../encode.h"
#include "integers.h"

// The counters read a whole run in about five eighths of its time. So by the end of this run, the fetcher must be three
// eighths into the next, and a span more. A longer lead would leave memory idle at the end of a matrix.
BS_INLINE pacer pacer_for(const bs_call * call, const wide_wiring * w, const char * run) {
    const size_t bytes = (size_t) call->blocks * sizeof(wide_block), lead = bytes * 3 / 8 + SPAN_BYTES;
    pacer p = { .fetcher = *call->fetcher };
    const size_t at = (size_t) (run - p.fetcher.start);
    p.wanted = p.fetcher.fetched = BS_MAX(p.fetcher.fetched, at / SPAN_BYTES * SPAN_BYTES);
    const size_t beats = w->counters + w->adders / (size_t) ADDERS_A_BEAT + materialise_beats(w);
    p.beat_bytes = (BS_MAX(p.wanted, at + bytes + lead) - p.wanted) / beats;
    return p;
}

BS_INLINE void run_stages(const wide_wiring * w, const char * run, wide_scratch * s, double * sums, int32_t * integers,
                          pacer * p, bs_probe * probe) {
    clear_cells(w, s);
    run_counters(w, run, s, p);
    bs_lap(probe, BS_ROUTE);
    run_pair_adders(w, s, p);
    bs_lap(probe, BS_REDUCE);
    for (int part = 0; part < PARTS; part++) {
        materialise_wide(w, s, part, sums, integers, p);
    }
    bs_lap(probe, BS_MATERIALISE);
}

BS_INLINE void wide_bitstate(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const wide_wiring * w = (const wide_wiring *) (call->states + (size_t) token * call->state_bytes);
    const char * run = (const char *) wide_at(call->m, call->index);
    double * sums = (double *) call->y + token * SLICED_ROWS;
    assert(call->blocks <= MOST_RUN_GROUPS && w->counters <= MOST_COUNTERS);
    if (probe) {
        probe->adders += (uint64_t) (w->counters * (COUNTER_COLUMNS - 1) + w->adders);
    }
    if (token) {
        run_stages(w, run, call->scratch, sums, integers, NULL, probe);
        return;
    }
    pacer p = pacer_for(call, w, run);
    run_stages(w, run, call->scratch, sums, integers, &p, probe);
    *call->fetcher = p.fetcher;
}

BS_COMPILE_BY_TOKEN(wide_bitstate)

static void add_wide_sums(void * restrict sums, const void * restrict terms, int count) {
    for (int i = 0; i < count; i++) {
        ((double *) sums)[i] += ((const double *) terms)[i];
    }
}

static void finish_wide(const void * restrict sums, const float * restrict scales, float peak, int rows,
                        float * restrict y) {
    const double unit = (double) peak * GAIN_OF_PEAK / (PAYLOAD_OF_ONE * F_ONE);
    for (int row = 0; row < rows; row++) {
        y[row] = (float) (((const double *) sums)[row] * scales[row] * unit);
    }
}

static const bs_functions wide_bitstate_kernel = {
    .scratch_bytes = sizeof(wide_scratch),
    .run = run_wide_bitstate,
    .inspect = inspect_wide_bitstate,
    .sum_bytes = sizeof(double),
    .add = add_wide_sums,
    .finish = finish_wide,
    .build_run = build_wide_wiring,
    .run_state_bytes = wide_wiring_bytes,
};
