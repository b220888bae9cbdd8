// What the environment asks of a model as it loads. adaptor.h lists the variables.
#pragma once

#include "../include/bitstate.h"
#include "ggml.h"

#include <string>

namespace bitstate {

std::string variable(const char * name, const char * unset);

struct settings {
    bs_config config, of_the_rest;
    bool kernel, planes, sketch;
    int64_t cap = 0;
    int threads;  // that will run the model, and so repack it
    std::string only = variable("GGML_BITSTATE_ONLY", "");
    std::string rounding = variable("GGML_BITSTATE_ROUNDING", "");

    settings();  // throws, so that a bad name fails the model's load with its message

    bs_config config_for(const ggml_tensor * t) const;
    bool reads_in_place(const ggml_tensor * t) const;
    bool sketches(const ggml_tensor * t) const;
    bool takes(const ggml_tensor * t) const;
};

// The bs_order of the copy that a weight should have, or 0. The loader leaves it where a weight has no use for
// settings.
int order_of_copy(const ggml_tensor * t);

}  // namespace bitstate
