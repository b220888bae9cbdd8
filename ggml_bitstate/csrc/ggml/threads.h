// Work on several threads while a model loads.
#pragma once

#include <functional>
#include <vector>

namespace bitstate {

using step = std::function<void(int ith, int nth)>;

// Every thread runs each step, and waits for the others before the next.
void run_on_threads(int threads, const std::vector<step> & steps);

}  // namespace bitstate
