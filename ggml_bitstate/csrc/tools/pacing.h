// How long a draft should be: the arithmetic, apart from llama.cpp. drafts.h applies it.
//
// A step checks a token and its drafts in one batch. It yields that token, and each draft that is right along with all
// those before it. The best length yields the most tokens for what the step costs, and may be 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace bitstate {

constexpr int MOST_CHECKED = 16;  // tokens in a batch, up to which each has the logits that it would have alone

// That a drafted token is right, from the latest trials. A guess stands in while they are few.
class chance {
    static constexpr double GUESS_TRIALS = 4, REMEMBERED_TRIALS = 32;
    double right = 0, tried = 0;

  public:
    double value(double guess) const { return (right + GUESS_TRIALS * guess) / (tried + GUESS_TRIALS); }

    void forget(double share) {
        right *= 1 - share;
        tried *= 1 - share;
    }

    void note(bool was_right) {
        forget(1 / REMEMBERED_TRIALS);
        right += was_right;
        tried += 1;
    }
};

// What a batch of each size costs on this machine, in single tokens.
//
// The time of a step drifts with the depth and the machine's load, so only the ratio of two steps in a row is trusted.
// A Kalman filter takes those ratios, and holds the logarithm of each cost over a usual one. The sizes are correlated,
// so trying one tells of the others. Estimates drift back to the usual, so that no size is given up for good.
class batch_costs {
    static constexpr double USUAL_EXTRA = 0.2;                                     // for each token after the first
    static constexpr double SHARED_SPREAD = 0.5, OWN_SPREAD = 0.05, NOISE = 0.15;  // deviations of logarithms
    static constexpr double KEPT = 1 - 1.0 / 4096;                                 // of an estimate, in a step
    static constexpr int SIZES = MOST_CHECKED + 1;

    double excess[SIZES] = {}, covariance[SIZES][SIZES] = {};
    int last_tokens = 0, repeats = 0, patience = 1;  // steps in a row of that size, and how many are let pass
    double last_seconds = 0;

    static double usual(int tokens) { return 1 + USUAL_EXTRA * (tokens - 1); }

    void drift(double kept) {
        for (int a = 1; a < SIZES; a++) {
            excess[a] *= kept;
            for (int b = 1; b < SIZES; b++) {
                const double shared = SHARED_SPREAD * SHARED_SPREAD * (1 - 1 / usual(a)) * (1 - 1 / usual(b));
                const double at_first = shared + (a == b) * OWN_SPREAD * OWN_SPREAD;
                covariance[a][b] = kept * kept * covariance[a][b] + (1 - kept * kept) * at_first;
            }
        }
    }

    void compare(int tokens, int others, double ratio) {
        double along[SIZES];
        for (int a = 0; a < SIZES; a++) {
            along[a] = covariance[a][tokens] - covariance[a][others];
        }
        const double variance = along[tokens] - along[others] + NOISE * NOISE, bound = 2 * std::sqrt(variance);
        const double surprise = std::clamp(std::log(ratio * of(others) / of(tokens)), -bound, bound);
        for (int a = 0; a < SIZES; a++) {
            excess[a] += along[a] * surprise / variance;
            for (int b = 0; b < SIZES; b++) {
                covariance[a][b] -= along[a] * along[b] / variance;
            }
        }
    }

  public:
    double of_a_prediction = 0.2;  // one pass of an MTP layer and the head

    batch_costs() { drift(0); }

    double of(int tokens) const { return usual(tokens) * std::exp(excess[tokens] - excess[1]); }

    // Steps of one size teach nothing, so a run of them should now and then be broken.
    bool is_unchecked(int tokens) const { return tokens && tokens == last_tokens && repeats >= patience; }

    // A step took `seconds`, after `predicting` seconds for that many `predictions`.
    void note(int tokens, double seconds, int predictions, double predicting) {
        constexpr int REMEMBERED_STEPS = 8, MOST_PATIENCE = 32;
        if (tokens < last_tokens && is_unchecked(last_tokens)) {
            patience = std::min(2 * patience, MOST_PATIENCE);
        }
        repeats = tokens == last_tokens ? repeats + 1 : 1;
        drift(KEPT);
        if (last_tokens && last_tokens != tokens) {
            compare(tokens, last_tokens, seconds / last_seconds);
        }
        if (predictions) {
            const double seen = std::min(predicting / predictions / seconds * of(tokens), 2 * of_a_prediction);
            of_a_prediction += (seen - of_a_prediction) / REMEMBERED_STEPS;
        }
        last_tokens = tokens;
        last_seconds = seconds;
    }

    // The next step cannot be compared with the last.
    void interrupt() { last_tokens = 0; }
};

// The tokens that a step is expected to yield with `length` drafts, given each one's chance if those before are right.
inline double expected_tokens(const std::vector<double> & chances, int length) {
    double tokens = 1, reached = 1;
    for (int i = 0; i < std::min(length, int(chances.size())); i++) {
        reached *= chances[i];
        tokens += reached;
    }
    return tokens;
}

// Of one sequence: the chances of the drafts that each source would give.
struct prospects {
    std::vector<double> by_lookup, by_mtp;

    bool prefers_mtp(int length) const { return expected_tokens(by_mtp, length) > expected_tokens(by_lookup, length); }
};

struct pace {
    int length = 0;
    bool predicts = false;  // whether the MTP layer runs, for the sequences that prefer it
};

// All sequences get one length, since llama.cpp would read a recurrent model's weights again for each other length.
template <typename Cost>
pace best_pace(const std::vector<prospects> & sequences, int longest, Cost cost_of, double cost_of_a_prediction) {
    constexpr double LEAST_GAIN = 1.05;  // since a change of the batch's size makes llama.cpp build its graph again
    const int count = int(sequences.size());
    pace best;
    double best_rate = LEAST_GAIN * count / cost_of(count);
    for (int length = 1; length <= longest && count * (1 + length) <= MOST_CHECKED; length++) {
        for (const bool predicts : { false, true }) {
            double tokens = 0;
            for (const prospects & own : sequences) {
                tokens += expected_tokens(predicts && own.prefers_mtp(length) ? own.by_mtp : own.by_lookup, length);
            }
            const double rate = tokens / (cost_of(count * (1 + length)) + predicts * length * cost_of_a_prediction);
            if (rate > best_rate) {
                best = { length, predicts };
                best_rate = rate;
            }
        }
    }
    return best;
}

inline pace best_pace(const std::vector<prospects> & sequences, int longest, const batch_costs & costs) {
    const pace best = best_pace(sequences, longest, [&](int count) { return costs.of(count); }, costs.of_a_prediction);
    return costs.is_unchecked(int(sequences.size()) * (1 + best.length)) ? pace() : best;
}

// The chances of an MTP layer's drafts, by their place. Only drafting shows them, so they fade until it is tried again.
class mtp_chances {
    static constexpr double GUESS = 0.8, REMEMBERED_STEPS = 512;
    chance places[MOST_CHECKED];

  public:
    chance & at(int place) { return places[place]; }

    std::vector<double> for_the_next_step() {
        std::vector<double> values;
        for (chance & own : places) {
            own.forget(1 / REMEMBERED_STEPS);
            values.push_back(own.value(values.empty() ? GUESS : values.back()));
        }
        return values;
    }
};

}  // namespace bitstate
