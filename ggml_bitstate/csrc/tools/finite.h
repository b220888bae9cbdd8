// For patch 0015. The server turns the exception into status 500, and abort_handler.cpp ends any other tool with it.
#pragma once

#include <cmath>
#include <stdexcept>

namespace bitstate {

// Minus infinity is how some graphs rule a token out.
inline void require_finite(const float * outputs, int count) {
    int faults = 0;
    for (int i = 0; i < count; i++) {
        faults += !(outputs[i] < INFINITY);
    }
    if (faults) {
        throw std::runtime_error(
            "bitstate: the model's outputs are not finite: `bitstate inspect --scan` looks for a damaged scale, and "
            "if the file is sound, an adapter or a setting is to blame");
    }
}

}  // namespace bitstate
