// The control's encoder: 128 activations to int8, with their peak, or the token's, on 127.
#pragma once

#include "../../core/floats.h"
#include "../../core/kernel.h"

static void encode_int8(const float * restrict x, const bs_config * config, const bs_range * token,
                        bs_codes * restrict out) {
    (void) config;
    const float peak = token ? token->peak : peak_of(x, BS_GROUP);
    out->gain = peak / INT8_MAX;
    out->underflows = 0;
    memset(out->code, 0, sizeof out->code);
    if (!(peak > 0)) {
        return;
    }
    for (int j = 0; j < BS_GROUP; j++) {
        out->code[j] = (uint8_t) bits_of(x[j] / peak * INT8_MAX + ROUND_INTO_LOW_BITS);
    }
}
