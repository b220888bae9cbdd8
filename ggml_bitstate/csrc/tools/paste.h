// For patch 0024: tells pasted text from keys, so that its line breaks do not send it.
#pragma once

#include <cstdio>
#include <cwchar>
#include <deque>
#include <string>

#include <poll.h>
#include <unistd.h>

namespace bitstate {

// A terminal marks the ends of a paste if it is asked to. One that cannot is known by more input coming at once.
class keyboard {
  public:
    static constexpr const char *MARK_PASTES = "\033[?2004h", *STOP_MARKING = "\033[?2004l";

    bool is_pasted = false;  // the last character

    char32_t next() {
        if (pasted.empty()) {
            const char32_t key = getwchar();
            is_pasted = key != char32_t(WEOF) && has_input();
            return key;
        }
        const char32_t character = pasted.front();
        pasted.pop_front();
        is_pasted = true;
        return character;
    }

    // After the mark of its start. It is taken whole, since the console may ask the terminal things as it draws.
    void take_paste() {
        const std::u32string end = U"\033[201~";
        std::u32string text;
        for (wint_t character; (character = getwchar()) != WEOF;) {
            text += char32_t(character);
            if (text.size() >= end.size() && !text.compare(text.size() - end.size(), end.size(), end)) {
                text.resize(text.size() - end.size());
                break;
            }
        }
        for (size_t i = 0; i < text.size(); i++) {
            const char32_t c = text[i];
            const bool is_text = c == '\n' || c == '\t' || (c >= ' ' && c != 0x7f);
            if (is_text || (c == '\r' && text[i + 1] != '\n')) {
                pasted.push_back(c);
            }
        }
    }

  private:
    std::deque<char32_t> pasted;

    static bool has_input() {  // stdin must be unbuffered
        pollfd input = { STDIN_FILENO, POLLIN, 0 };
        return isatty(STDIN_FILENO) && poll(&input, 1, 0) > 0 && input.revents == POLLIN;
    }
};

}  // namespace bitstate
