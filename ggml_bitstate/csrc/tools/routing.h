// For patch 0025: a router whose models are started by run/tools/routed.py, which plans each and asks for its room.
#pragma once

#include "json.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace bitstate {

// GGML_BITSTATE_ROUTER is JSON. "launcher" is a command that takes the server's arguments, and "models" has paths by
// their names. It is null under any other router.
inline const common_json & router_settings() {
    static const char * const text = getenv("GGML_BITSTATE_ROUTER");
    static const common_json settings = text ? common_json::parse(text) : common_json();
    return settings;
}

// Ours take the place of llama.cpp's own finds in the hub's cache, which it would offer to delete.
template <class Context, class Presets>
void offer_our_models(const Context & context, Presets & cached, Presets & local) {
    if (router_settings().is_null()) {
        return;
    }
    cached.clear();
    common_json models = router_settings().at("models");
    for (const auto & model : models.items()) {
        local[model.key()].name = model.key();
        local[model.key()].set_option(context, "LLAMA_ARG_MODEL", model.value().template get<std::string>());
    }
}

inline std::vector<std::string> through_the_launcher(const std::vector<std::string> & command) {
    if (router_settings().is_null()) {
        return command;
    }
    auto launcher = router_settings().at("launcher").get<std::vector<std::string>>();
    launcher.insert(launcher.end(), command.begin() + 1, command.end());
    return launcher;
}

// What the launchers have said, by their models' names. The router's lock guards it.
class rooms {
  public:
    static bool is_ours(const std::string & line) { return line.rfind(PREFIX, 0) == 0; }

    // A line has "refusal", or the bytes that a model "needs" and those that all "may_hold". Then the answer is "yes"
    // or "wait", and `evict` is called unless the room is about to be free anyway.
    template <class Running, class Stopping, class Evict>
    void hear(const std::string & name, const std::string & line, FILE * answers, Running is_running,
              Stopping is_stopping, Evict evict) {
        const common_json said = common_json::parse(line.substr(std::string(PREFIX).size()));
        if (said.contains("refusal")) {
            refusals[name] = said.at("refusal").get<std::string>();
            return;
        }
        const int64_t needs = said.at("needs").get<int64_t>(), may_hold = said.at("may_hold").get<int64_t>();
        int64_t by_all = 0, by_those_that_stay = 0;
        for (const auto & [other, bytes] : held) {
            by_all += is_running(other) ? bytes : 0;
            by_those_that_stay += is_running(other) && !is_stopping(other) ? bytes : 0;
        }
        const auto fits_beside = [&](int64_t others) { return others == 0 || others + needs <= may_hold; };
        if (fits_beside(by_all)) {
            held[name] = needs;
        } else if (!fits_beside(by_those_that_stay)) {
            evict();
        }
        fputs(fits_beside(by_all) ? "yes\n" : "wait\n", answers);
        fflush(answers);
    }

    void forget(const std::string & name) {
        held.erase(name);
        refusals.erase(name);
    }

    // std::invalid_argument becomes status 400, which clients do not try again.
    void throw_any_refusal(const std::string & name) const {
        if (refusals.count(name)) {
            throw std::invalid_argument(refusals.at(name));
        }
    }

  private:
    static constexpr const char * PREFIX = "bitstate:";
    std::map<std::string, int64_t> held;
    std::map<std::string, std::string> refusals;
};

inline rooms all_rooms;

}  // namespace bitstate
