// For patch 0012: gives the samplers only the logits that they can see. Each of them passes over all its candidates,
// and on one thread, so with a whole vocabulary they take up to a tenth of a server's time.
#pragma once

#include "logits.h"
#include "reasoning-budget.h"

#include <set>
#include <vector>

namespace bitstate {

// Among fewer candidates, the sampler of biases would apply only a token's first.
inline bool biases_a_token_twice(const common_params_sampling & sampling) {
    std::set<llama_token> tokens;
    return !std::all_of(sampling.logit_bias.begin(), sampling.logit_bias.end(),
                        [&](auto & one) { return tokens.insert(one.token).second; });
}

// Returns false, and does nothing, if the samplers need every logit or a great many.
inline bool shortlist(const common_params_sampling & sampling, const llama_sampler * reasoning_budget,
                      const llama_vocab * vocab, const float * logits, std::vector<llama_token_data> & best) {
    constexpr int BLOCK = 64, LEAST_SAVING = 8;
    const int64_t wanted = logits_seen_by(sampling, vocab), count = llama_vocab_n_tokens(vocab);
    if (!logits || wanted > count / LEAST_SAVING || biases_a_token_twice(sampling) ||
        common_reasoning_budget_get_state(reasoning_budget) == REASONING_BUDGET_FORCING) {
        return false;
    }
    const auto is_better = [](const llama_token_data & a, const llama_token_data & b) { return a.logit > b.logit; };
    best.clear();
    for (llama_token token = 0; token < wanted; token++) {
        best.push_back({ token, logits[token], 0 });
    }
    std::make_heap(best.begin(), best.end(), is_better);  // with the worst in front
    for (auto first = llama_token(wanted); first < count; first += BLOCK) {
        const auto end = llama_token(std::min<int64_t>(first + BLOCK, count));
        const float worst = best.front().logit;
        int entrants = 0;
        for (llama_token token = first; token < end; token++) {
            entrants += logits[token] > worst;
        }
        for (llama_token token = first; entrants && token < end; token++) {
            if (logits[token] > best.front().logit) {
                std::pop_heap(best.begin(), best.end(), is_better);
                best.back() = { token, logits[token], 0 };
                std::push_heap(best.begin(), best.end(), is_better);
            }
        }
    }
    return true;
}

}  // namespace bitstate
