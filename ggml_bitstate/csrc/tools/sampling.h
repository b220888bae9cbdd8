// For patch 0018: a model's sampling settings may depend on whether it thinks, which each request decides.
#pragma once

#include "json.h"

#include <cstdlib>

namespace bitstate {

// GGML_BITSTATE_SAMPLING is JSON, with a request's default fields under "thinking" and under "plain".
inline void supply_sampling(common_json & request, bool thinks) {
    const char * const text = getenv("GGML_BITSTATE_SAMPLING");
    if (!text) {
        return;
    }
    common_json defaults = common_json::parse(text).at(thinks ? "thinking" : "plain");
    for (const auto & field : defaults.items()) {
        if (!request.contains(field.key()) || request.at(field.key()).is_null()) {
            request[field.key()] = field.value();
        }
    }
}

}  // namespace bitstate
