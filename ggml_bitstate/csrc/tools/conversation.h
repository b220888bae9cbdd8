// For patch 0024: what llama-cli tells a person about a prompt that is long, or too long.
#pragma once

#include <cstdio>
#include <string>

#include <unistd.h>

namespace bitstate {

// Empty for any other error.
template <class Json> std::string if_too_long(const Json & error) {
    if (error.value("type", std::string()) != "exceed_context_size_error") {
        return "";
    }
    return "the prompt, with any earlier turns, has " + std::to_string(error.value("n_prompt_tokens", 0)) +
           " tokens, and the context size is " + std::to_string(error.value("n_ctx", 0)) +
           ": shorten it, /clear the conversation, or start again with a larger -c";
}

// Shows the server's `prompt_progress` on stderr: redrawn in a terminal, and elsewhere as a line now and then.
class prompt_progress {
  public:
    ~prompt_progress() { erase(); }

    template <class Json> void show(const Json & progress) {
        const int cached = progress.value("cache", 0);
        const int total = progress.value("total", 0) - cached, done = progress.value("processed", 0) - cached;
        const double seconds = progress.value("time_ms", 0.0) / 1000;
        erase();
        if (done >= total || (in_terminal ? total < LONG_PROMPT : seconds < next_line)) {
            return;
        }
        fprintf(stderr, "reading %d tokens: %d%%", total, int(100.0 * done / total));
        if (done > done_before) {
            // The latest step is the best guide, since a token costs more the deeper it lies.
            const int left = int((total - done) * (seconds - seconds_before) / (done - done_before) + 0.5);
            fprintf(stderr, ", %02d:%02d left", left / 60, left % 60);
        }
        fputs(in_terminal ? "" : "\n", stderr);
        is_drawn = in_terminal;
        next_line = seconds + LINE_INTERVAL;
        done_before = done;
        seconds_before = seconds;
    }

  private:
    static constexpr int LONG_PROMPT = 256;                       // tokens
    static constexpr double QUIET_START = 3, LINE_INTERVAL = 15;  // seconds

    const bool in_terminal = isatty(STDERR_FILENO);
    bool is_drawn = false;
    int done_before = 0;
    double seconds_before = 0, next_line = QUIET_START;

    void erase() {
        fputs(is_drawn ? "\r\033[K" : "", stderr);
        is_drawn = false;
    }
};

}  // namespace bitstate
