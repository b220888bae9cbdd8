// `bitstate` and `bitstate-fine`: the eight phase integers A[p] of 256 or 512 rows at once, by bit-sliced addition.
//
// A column of the block is one signed digit for each row. Its activation's state, 8 * band + phase, names the place
// where that digit counts: A[phase], at weight 2^band. A negative activation swaps the digit's two planes. The stages
// are encode.h and wiring.h, once for all rows, and then route.h, reduce.h and materialise.h for each block.
//
// Contract: it reads BS_SLICED or BS_SIGN_PLANES at this instruction set's height, with one scale a group. Its
// integers are exact for any 256 codes of the grid's phases. The encoder's codes nearly always fit one window, and
// others take up to three.
#pragma once

#include "../../core/kernel.h"
#include "materialise.h"
#include "reduce.h"
#include "route.h"
#include "wide/wide.h"

BS_INLINE void bitstate(grid g, const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const wiring * w = (const wiring *) call->states + token;
    const char * block = sliced_at(call->m, call->index, g.planes);
    const uint16_t * scale = (const uint16_t *) (block + columns_bytes(g.planes));
    sliced_scratch * s = call->scratch;
    const char * next = block + sliced_bytes(g.planes);
    assert(w->windows >= 1 && w->windows <= MAX_WINDOWS && w->adders <= MAX_ADDERS);
    assert(BS_IS_ALIGNED(block, sizeof(digit)));
    if (probe) {
        probe->adders += w->adders;
    }
    if (probe && probe->trace_adders) {
        probe->depth += (uint64_t) (adder_depth(g, w) + sum_bits(g));
        probe->mark = bs_ticks();
    }
    route(g, w, block, s, &next);
    bs_lap(probe, BS_ROUTE);
    float unit = w->unit;
    for (int window = 0; window < w->windows; window++) {
        reduce(g, window, s, &next);
        bs_lap(probe, BS_REDUCE);
        materialise(g, s, w->signs[window], scale, unit, call->y + token * SLICED_ROWS, integers,
                    w->low_band + window * g.window, &next);
        bs_lap(probe, BS_MATERIALISE);
        unit *= (float) (1 << g.window);
    }
}

static bool has_one_window(const bs_matrix * m, const void * state) {
    (void) m;
    return ((const wiring *) state)->windows == 1;
}

// Defines NAME_kernel, the form for one grid.
#define COMPILE_FOR_GRID(name, its_grid)                                                                               \
    BS_INLINE void name(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {                       \
        bitstate(its_grid, call, token, integers, probe);                                                              \
    }                                                                                                                  \
    BS_COMPILE_BY_TOKEN(name)                                                                                          \
    static void build_##name(const bs_codes * codes, void * state) { build_wiring(its_grid, codes, state); }           \
    static const bs_functions name##_kernel = {                                                                        \
        .state_bytes = sizeof(wiring),                                                                                 \
        .scratch_bytes = sizeof(sliced_scratch),                                                                       \
        .build = build_##name,                                                                                         \
        .adds_once = has_one_window,                                                                                   \
        .run = run_##name,                                                                                             \
        .inspect = inspect_##name,                                                                                     \
    };

COMPILE_FOR_GRID(eight_phases, grid_of(0))
COMPILE_FOR_GRID(four_phases, grid_of(1))
COMPILE_FOR_GRID(two_phases, grid_of(2))
COMPILE_FOR_GRID(one_plane, grid_of_signs())

static const bs_functions * bitstate_form(const bs_matrix * m) {
    static const bs_functions * const FORMS[] = { &eight_phases_kernel, &four_phases_kernel, &two_phases_kernel };
    if (m->layout == BS_SIGN_PLANES) {
        return &one_plane_kernel;
    }
    return m->wide ? &wide_bitstate_kernel : FORMS[m->config.dropped_bits];
}

static const bs_functions bitstate_kernel = { .form_for = bitstate_form };

// A second term is one more digit for the same adders, so only the encoder differs.
#define fine_kernel bitstate_kernel
