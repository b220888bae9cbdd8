// llama.cpp checks many flags, and much of a file, only by assertions. With GGML_BITSTATE_ABORT_HANDLER set, a failed
// one or an uncaught exception ends the program as any other refusal does.
#include "ggml.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>

namespace {

[[noreturn]] void refuse(const char * cause) {
    constexpr int REFUSED = 2;
    constexpr char OUR_WORDS[] = "bitstate: ", OUR_SOURCES[] = "ggml-cpu/bitstate/";
    if (!strncmp(cause, OUR_WORDS, strlen(OUR_WORDS))) {
        fprintf(stderr, "\nbitstate: error: %s.\n", cause + strlen(OUR_WORDS));
    } else if (const char * place = strstr(cause, OUR_SOURCES)) {
        fprintf(stderr, "\nbitstate: error: this is a fault in BitState (%s): please report it.\n",
                place + strlen(OUR_SOURCES));
    } else {
        fprintf(stderr,
                "\nbitstate: error: llama.cpp cannot run this model with these settings (%s): leave out your flags "
                "one at a time, and if none is to blame, get the file again.\n",
                cause);
    }
    std::_Exit(REFUSED);
}

[[noreturn]] void refuse_for_an_exception() {
    try {
        if (std::current_exception()) {
            throw;
        }
    } catch (const std::exception & error) {
        refuse(error.what());
    } catch (...) {
    }
    refuse("it gave no cause");
}

[[gnu::constructor]] void install() {
    if (getenv("GGML_BITSTATE_ABORT_HANDLER")) {
        ggml_set_abort_callback(refuse);
        std::set_terminate(refuse_for_an_exception);
    }
}

}  // namespace
