// For patch 0014: what coding agents send, made to fit a strict chat template.
#pragma once

#include "chat.h"
#include "common.h"
#include "json.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

namespace bitstate {

using turns = std::vector<common_chat_msg>;

inline bool instructs(const common_chat_msg & turn) { return turn.role == "system" || turn.role == "developer"; }

inline void append_to(common_chat_msg & turn, const common_chat_msg & more) {
    if (!turn.contains_media() && !more.contains_media()) {
        turn.content = turn.render_content() + "\n\n" + more.render_content();
        turn.content_parts.clear();
        return;
    }
    std::vector<common_chat_msg_content_part> parts;
    for (const common_chat_msg & own : { turn, more }) {
        parts.insert(parts.end(), own.content_parts.begin(), own.content_parts.end());
        if (!own.content.empty()) {
            parts.emplace_back();
            parts.back().type = "text";
            parts.back().text = own.content;
        }
    }
    turn.content.clear();
    turn.content_parts = parts;
}

// Each later system turn joins the turn before it. Moved to the start, it would change all that the server has read.
// After the assistant's it opens the user's next turn.
inline turns with_one_system_turn(const turns & given) {
    turns kept;
    bool is_open = false;
    for (const common_chat_msg & turn : given) {
        const bool is_late = instructs(turn) && !kept.empty();
        if ((is_late && kept.back().role != "assistant") || (is_open && turn.role == "user")) {
            append_to(kept.back(), turn);
            is_open &= is_late;
        } else {
            kept.push_back(turn);
            kept.back().role = is_late ? "user" : turn.role;
            is_open = is_late;
        }
    }
    return kept;
}

inline bool shows_late_system_turns(const turns & given, const std::string & prompt) {
    return std::all_of(given.begin() + 1, given.end(), [&](const common_chat_msg & turn) {
        return !instructs(turn) || prompt.find(string_strip(turn.render_content("\n"))) != std::string::npos;
    });
}

// An effort that the template refuses becomes the nearest that it has, or the higher of two.
inline void fit_the_effort(common_chat_templates_inputs & inputs, const common_json & capabilities) {
    const std::vector<std::string> scale = { "minimal", "low", "medium", "high", "xhigh", "max" };
    const auto refused = capabilities.at("reasoning_effort_rejected").get<std::vector<std::string>>();
    const auto effort = inputs.chat_template_kwargs.find("reasoning_effort");
    const auto as_json = [](const std::string & level) { return '"' + level + '"'; };
    const int levels = int(scale.size());
    for (int asked = 0; effort != inputs.chat_template_kwargs.end() && asked < levels; asked++) {
        for (int distance = 0; effort->second == as_json(scale[asked]) && distance < levels; distance++) {
            for (const int level : { asked + distance, asked - distance }) {
                if (level >= 0 && level < levels && !std::count(refused.begin(), refused.end(), scale[level])) {
                    effort->second = as_json(scale[level]);
                    return;
                }
            }
        }
    }
}

// The same request would fail again, so any failure is std::invalid_argument, which becomes status 400.
inline common_chat_session open_session(const common_chat_templates * templates, const llama_vocab * vocab,
                                        common_chat_templates_inputs & inputs,
                                        const common_chat_session_params & params) {
    fit_the_effort(inputs, common_chat_templates_get_caps(templates));
    if (!inputs.messages.empty() && std::any_of(inputs.messages.begin() + 1, inputs.messages.end(), instructs)) {
        try {
            common_chat_session session(templates, vocab, inputs, params);
            if (shows_late_system_turns(inputs.messages, session.prompt().str())) {
                return session;
            }
        } catch (const std::exception &) {  // any other cause is met again below
        }
        inputs.messages = with_one_system_turn(inputs.messages);
    }
    try {
        return common_chat_session(templates, vocab, inputs, params);
    } catch (const std::exception & error) {
        const std::string said = error.what(), mark = "Error: Jinja Exception: ";
        const size_t at = said.find(mark);
        throw std::invalid_argument("the model's chat template refuses this request: " +
                                    (at == std::string::npos ? said : said.substr(at + mark.size())));
    }
}

}  // namespace bitstate
