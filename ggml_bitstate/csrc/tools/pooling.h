// For patch 0020: the embedding of an input that is longer than a batch. A causal model can read one in parts.
#pragma once

#include "llama.h"

#include <vector>

namespace bitstate {

class pooled_parts {
  public:
    // One for each token without pooling, and otherwise one in all.
    std::vector<std::vector<float>> rows;

    void clear() {
        rows.clear();
        tokens = 0;
    }

    // For each token of a batch, with its embedding or with that which the context pooled for its part.
    void add(const float * values, int width, enum llama_pooling_type pooling) {
        tokens++;
        if (rows.empty() || pooling == LLAMA_POOLING_TYPE_NONE) {
            rows.emplace_back(values, values + width);
        } else if (pooling == LLAMA_POOLING_TYPE_MEAN) {
            for (int i = 0; i < width; i++) {
                rows[0][i] += (values[i] - rows[0][i]) / float(tokens);
            }
        } else if (pooling != LLAMA_POOLING_TYPE_CLS) {
            rows[0].assign(values, values + width);
        }
    }

  private:
    int tokens = 0;
};

}  // namespace bitstate
