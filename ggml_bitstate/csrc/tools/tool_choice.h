// For patch 0014: the tools that a chat request asks for. std::invalid_argument becomes status 400.
#pragma once

#include "chat.h"
#include "json.h"
#include "log.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <stdexcept>
#include <string>

namespace bitstate {

// Of a tool or a choice of one, in the form of any of the APIs.
inline std::string name_in(const common_json & object) {
    return (object.contains("function") ? object.at("function") : object).value("name", std::string());
}

// The server knows only whether some tool is required, so those that a choice names become the only ones.
inline void narrow_to_the_chosen_tools(common_json & request) {
    if (!request.contains("tool_choice") || !request.at("tool_choice").is_object()) {
        return;
    }
    const common_json choice = request.at("tool_choice");
    std::string mode = "required";
    std::set<std::string> names;
    if (choice.value("type", std::string()) == "allowed_tools") {
        const common_json allowed = choice.contains("allowed_tools") ? choice.at("allowed_tools") : choice;
        mode = allowed.value("mode", std::string("auto"));
        for (const common_json & tool : allowed.value("tools", common_json::array())) {
            names.insert(name_in(tool));
        }
    } else {
        names.insert(name_in(choice));
    }
    common_json chosen = common_json::array();
    for (const common_json & tool : request.value("tools", common_json::array())) {
        if (names.erase(name_in(tool))) {
            chosen.push_back(tool);
        }
    }
    if (!names.empty()) {
        throw std::invalid_argument("tool_choice names '" + *names.begin() +
                                    "', which is none of the tools: name one, or use auto, none or required");
    }
    request["tools"] = chosen;
    request["tool_choice"] = mode;
}

inline void check_tools(const common_chat_templates_inputs & inputs, const common_chat_session & session) {
    const bool required = inputs.tool_choice == COMMON_CHAT_TOOL_CHOICE_REQUIRED;
    if (required && inputs.tools.empty()) {
        throw std::invalid_argument("tool_choice requires a tool, and the request has none: add tools");
    }
    if (inputs.tools.empty() || inputs.tool_choice == COMMON_CHAT_TOOL_CHOICE_NONE) {
        return;
    }
    const std::string prompt = session.prompt().str();
    const bool shown = std::any_of(inputs.tools.begin(), inputs.tools.end(),
                                   [&](const auto & tool) { return prompt.find(tool.name) != std::string::npos; });
    const char * const problem =
        "this model's chat template has no tools, so none can be called: serve it with a --chat-template-file that has";
    if (required && (!shown || session.grammar().empty())) {
        throw std::invalid_argument(problem);
    }
    static std::atomic<bool> is_said;
    if (!shown && !is_said.exchange(true)) {
        LOG_WRN("%s\n", problem);
    }
}

// Thinking gets half of the request's limit, unless it has a budget already.
inline void leave_room_for_a_required_call(common_json & request, const common_chat_templates_inputs & inputs,
                                           int servers_budget) {
    if (inputs.tool_choice != COMMON_CHAT_TOOL_CHOICE_REQUIRED || servers_budget >= 0 ||
        request.contains("reasoning_budget_tokens") || request.contains("thinking_budget_tokens")) {
        return;
    }
    for (const char * const field : { "max_tokens", "max_completion_tokens", "n_predict" }) {
        if (request.contains(field) && request.at(field).is_number_integer() && request.at(field).get<int>() > 1) {
            request["reasoning_budget_tokens"] = request.at(field).get<int>() / 2;
        }
    }
}

}  // namespace bitstate
