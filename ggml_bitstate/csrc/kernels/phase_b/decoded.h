// `decoded`: the float dot product of `f32`, with activations decoded from LNS8.
//
// Contract: that of `f32`, for any 128 codes.
#pragma once

#include "../controls/f32.h"

static void build_decoded(const bs_codes * codes, void * state) {
    float_state * s = state;
    for (int j = 0; j < BS_GROUP; j++) {
        s->x[j] =
            (float) payload_of(codes->code[j]) * F_FLOAT[phase_of(codes->code[j])] * (codes->gain / PAYLOAD_OF_ONE);
    }
}

static const bs_functions decoded_kernel = {
    .state_bytes = sizeof(float_state),
    .build = build_decoded,
    .run = run_float_dot,
    .inspect = inspect_float_dot,
};
