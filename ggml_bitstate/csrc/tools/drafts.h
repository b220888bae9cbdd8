// For patch 0021: tells llama.cpp's drafters, at each step of the server, who drafts and how much. See pacing.h.
#pragma once

#include "ngram-map.h"
#include "pacing.h"
#include "speculative.h"

#include <cstdlib>
#include <map>

namespace bitstate {

// A slot that is writing an answer.
struct writer {
    int slot, task;
    bool is_repeatable;  // it has a seed, or is greedy
};

// Tokens that were proposed for a text, from one place in it.
struct proposal {
    llama_tokens tokens;
    size_t place = 0;

    static proposal after(const common_speculative_draft_params & text, llama_tokens tokens) {
        return { std::move(tokens), text.prompt->size() + 1 };
    }

    // Compares them with what has been written since, up to the first that is wrong.
    template <typename ChanceOf> void judge(const common_speculative_draft_params & text, ChanceOf chance_of) {
        bool is_right = true;
        for (size_t i = 0; is_right && i < tokens.size() && place + i <= text.prompt->size(); i++) {
            is_right = tokens[i] == (place + i < text.prompt->size() ? (*text.prompt)[place + i] : text.id_last);
            chance_of(int(i)).note(is_right);
        }
        tokens.clear();
    }
};

// Drafts what followed the last time that the text ended as it does now. The longer that match, the better its chance.
// A lookup costs next to nothing, so it is made and judged at every step, whether or not it is checked.
class lookup {
    // The lengths of match that are sought, with a first guess of the chance that each goes on.
    inline static const std::map<int, double> GUESSES = { { 2, 0.25 }, { 3, 0.35 }, { 4, 0.45 },
                                                          { 6, 0.6 },  { 8, 0.7 },  { 12, 0.85 } };
    std::map<int, chance> by_match;
    int matched = 0;

    // Each draft that is right makes the match longer.
    int match_at(int place) const { return std::prev(GUESSES.upper_bound(matched + place))->first; }

  public:
    proposal found;

    // Returns the chances of what it finds.
    std::vector<double> search(const common_speculative_draft_params & text) {
        found.judge(text, [&](int place) -> chance & { return by_match[match_at(place)]; });
        for (const auto & level : GUESSES) {
            const common_ngram_simple_config sizes = { uint16_t(level.first), MOST_CHECKED };
            llama_tokens tokens = common_ngram_simple_draft(sizes, *text.prompt, text.id_last);
            if (tokens.empty()) {
                break;
            }
            found = proposal::after(text, std::move(tokens));
            matched = level.first;
        }
        std::vector<double> chances;
        for (size_t place = 0; place < found.tokens.size(); place++) {
            const int match = match_at(int(place));
            chances.push_back(by_match[match].value(GUESSES.at(match)));
        }
        return chances;
    }
};

class draft_pacer {
    struct history {
        int task = -1;
        lookup in_context;  // of that task alone
        mtp_chances by_mtp;
        proposal predicted;
        llama_tokens given;  // to the drafter by lookup; if this is empty, the MTP layer drafts
    };

    std::map<int, history> slots;
    batch_costs costs;

    // The step that is under way. It has no tasks if it cannot be timed.
    std::vector<int> tasks;
    pace chosen;
    int64_t began_us = 0, drafted_us = 0;

    void time_the_last_step(const std::vector<int> & next_tasks) {
        const int64_t now = ggml_time_us();
        if (!tasks.empty() && tasks == next_tasks) {
            costs.note(int(tasks.size()) * (1 + chosen.length), 1e-6 * double(now - drafted_us + 1),
                       chosen.predicts * chosen.length, 1e-6 * double(drafted_us - began_us));
        } else {
            costs.interrupt();
        }
        tasks = next_tasks;
        began_us = drafted_us = now;
    }

    prospects prospects_of(const writer & one, common_speculative * drafters, bool has_mtp) {
        const common_speculative_draft_params & text = common_speculative_get_draft_params(drafters, one.slot);
        history & own = slots[one.slot];
        if (own.task != one.task) {
            own = { one.task, {}, own.by_mtp, {}, {} };
        }
        own.predicted.judge(text, [&](int place) -> chance & { return own.by_mtp.at(place); });
        const bool is_synthetic = !common_speculative_get_synth_probs(drafters).empty();  // rates for the MTP layer
        return { is_synthetic ? std::vector<double>() : own.in_context.search(text),
                 has_mtp ? own.by_mtp.for_the_next_step() : std::vector<double>() };
    }

  public:
    const bool is_on = getenv("GGML_BITSTATE_DRAFTS");

    // Sets the parameters of each writer's draft, and returns whether there are any. `longest` is 0 if the batch will
    // hold anything else.
    bool plan(common_speculative * drafters, const std::vector<writer> & writers, int longest, llama_context * target,
              bool has_mtp) {
        const int count = int(writers.size());
        longest = count && count <= MOST_CHECKED / 2 ? std::min(longest, int(llama_n_ubatch(target)) / count - 1) : 0;
        // Past a sliding window, a token's last bits depend on its batch. The clock must then have no say in that.
        const bool ignores_the_clock =
            llama_model_n_swa(llama_get_model(target)) > 0 &&
            std::any_of(writers.begin(), writers.end(), [](const writer & one) { return one.is_repeatable; });
        std::vector<int> next_tasks;
        std::vector<prospects> all;
        for (int i = 0; i < count && longest > 0; i++) {
            next_tasks.push_back(writers[i].task);
            all.push_back(prospects_of(writers[i], drafters, has_mtp && !ignores_the_clock));
        }
        time_the_last_step(next_tasks);
        for (const writer & one : writers) {
            longest = std::min(longest, common_speculative_get_draft_params(drafters, one.slot).n_max);
        }
        constexpr double CAUTIOUS_EXTRA = 0.6;  // for each token, as in a mixture, whose tokens choose other experts
        const auto cautious = [](int tokens) { return 1 + CAUTIOUS_EXTRA * (tokens - 1); };
        chosen = all.empty()         ? pace()
                 : ignores_the_clock ? best_pace(all, longest, cautious, 0)
                                     : best_pace(all, longest, costs);
        for (int i = 0; i < count; i++) {
            common_speculative_draft_params & draft = common_speculative_get_draft_params(drafters, writers[i].slot);
            history & own = slots[writers[i].slot];
            own.given = own.in_context.found.tokens;
            own.given.resize(chosen.predicts && all[i].prefers_mtp(chosen.length) ? 0 : chosen.length, draft.id_last);
            draft.drafting = chosen.length > 0;
            draft.n_max = chosen.length;
            draft.found = &own.given;
        }
        return chosen.length > 0;
    }

    // Once the drafters have run.
    void note_drafts(common_speculative * drafters, const std::vector<writer> & writers) {
        drafted_us = ggml_time_us();
        for (const writer & one : writers) {
            const common_speculative_draft_params & draft = common_speculative_get_draft_params(drafters, one.slot);
            if (history & own = slots[one.slot]; own.given.empty()) {
                own.predicted = proposal::after(draft, *draft.result);
            }
        }
    }
};

}  // namespace bitstate
