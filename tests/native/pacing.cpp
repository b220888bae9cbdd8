// Runs csrc/tools/pacing.h against a made-up machine and drafter, and prints the speed over that of no drafts.
// Arguments: the cost of each further token, that of a prediction, the chance of a draft, and the busy slots.
#include "tools/pacing.h"

#include <cstdio>
#include <cstdlib>
#include <random>

int main(int, char ** argv) {
    using namespace bitstate;
    const double extra = atof(argv[1]), of_a_prediction = atof(argv[2]), rate = atof(argv[3]);
    const int slots = atoi(argv[4]);
    const auto true_cost = [&](int tokens) { return 1 + extra * (tokens - 1); };
    std::mt19937 random(1);
    std::lognormal_distribution<double> noise(0, 0.1);
    std::bernoulli_distribution is_right(rate), is_held_up(0.02);

    batch_costs costs;
    std::vector<mtp_chances> chances(slots);
    double tokens = 0, spent = 0;
    for (int step = 0; step < 3000; step++) {
        std::vector<prospects> all;
        for (mtp_chances & own : chances) {
            all.push_back({ {}, own.for_the_next_step() });
        }
        const pace chosen = best_pace(all, 15, costs);
        for (mtp_chances & own : chances) {
            bool goes_on = true;
            for (int place = 0; goes_on; place++) {
                tokens++;
                goes_on = place < chosen.length && is_right(random);
                if (place < chosen.length) {
                    own.at(place).note(goes_on);
                }
            }
        }
        const int batch = slots * (1 + chosen.length);
        const double load = (step / 200 % 2 ? 3 : 1) * (is_held_up(random) ? 10 : 1);
        costs.note(batch, true_cost(batch) * load * noise(random), chosen.length,
                   chosen.length * of_a_prediction * load * noise(random));
        spent += true_cost(batch) + chosen.length * of_a_prediction;
    }
    printf("%f\n", tokens / spent * true_cost(slots) / slots);
}
