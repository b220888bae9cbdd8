// Drives a narrow core under Verilator. It reads commands from the file `stimulus`, and prints what the core gives.
//
//   r  reset, and print r     x HEX  an activation     w HEX  a beat of weights, offered until it is taken
//   i  an idle cycle          f      print f, then wait for the last result
#include "Vcore.h"

#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>

namespace {

constexpr int FLUSH_CYCLES = 400;
constexpr int MOST_WAITING_CYCLES = 1000;

// Verilator keeps a port of any width as little-endian bytes.
template <typename Port> void set(Port & port, const std::string & hex) {
    auto * bytes = reinterpret_cast<unsigned char *>(&port);
    std::memset(bytes, 0, sizeof port);
    for (size_t i = 0; i < hex.size() / 2; i++) {
        bytes[i] = static_cast<unsigned char>(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
    }
}

template <typename Port> void print(char label, const Port & port) {
    std::printf("%c ", label);
    for (size_t i = 0; i < sizeof port; i++) {
        std::printf("%02x", reinterpret_cast<const unsigned char *>(&port)[i]);
    }
    std::printf("\n");
}

// Returns whether the core was ready for weights.
bool cycle(Vcore & core) {
    core.clk = 0;
    core.eval();
    const bool was_ready = core.w_ready;
    core.clk = 1;
    core.eval();
    if (core.a_valid) {
        print('a', core.a_data);
    }
    if (core.y_valid) {
        print('y', core.y_data);
    }
    return was_ready;
}

}  // namespace

int main() {
    VerilatedContext context;
    context.randSeed(1);
    context.randReset(2);  // every register starts with random bits
    Vcore core(&context);
    std::ifstream stimulus("stimulus");
    for (std::string command, hex; stimulus >> command;) {
        core.rst = command == "r";
        core.x_valid = command == "x";
        core.w_valid = command == "w";
        if (core.x_valid || core.w_valid) {
            stimulus >> hex;
            core.x_valid ? set(core.x_data, hex) : set(core.w_data, hex);
        }
        if (command == "f") {
            std::printf("f\n");
            for (int i = 0; i < FLUSH_CYCLES; i++) {
                cycle(core);
            }
        }
        for (int waited = 0; !cycle(core) && core.w_valid; waited++) {
            if (waited == MOST_WAITING_CYCLES) {
                std::printf("error: the core never became ready\n");
                return 1;
            }
        }
        if (core.rst) {
            std::printf("r\n");
        }
    }
    return 0;
}
