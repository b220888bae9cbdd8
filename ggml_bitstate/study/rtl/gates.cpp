// Runs a netlist of simple gates with no delays, from random values. gates.py writes its input. For each cycle it
// prints the outputs before the clock's edge, and how many nets changed.
#include <cstdio>
#include <fstream>
#include <random>
#include <string>
#include <vector>

namespace {

struct gate {
    int out, in[3], truth, counted;  // bit i of `truth` is the output for the inputs that spell i
};

std::vector<int> read_nets(std::ifstream & file, size_t count) {
    std::vector<int> nets(count);
    for (int & net : nets) {
        file >> net;
    }
    return nets;
}

}  // namespace

int main() {
    std::ifstream file("netlist");
    size_t nets, flop_count, gate_count, input_count, output_count;
    file >> nets >> flop_count >> gate_count >> input_count >> output_count;
    std::vector<gate> cells(flop_count + gate_count);  // the flip-flops, then each gate after those that feed it
    for (gate & g : cells) {
        file >> g.out >> g.in[0] >> g.in[1] >> g.in[2] >> g.truth >> g.counted;
    }
    const std::vector<int> inputs = read_nets(file, input_count);
    const std::vector<int> outputs = read_nets(file, output_count);
    std::vector<char> now(nets), before;
    std::mt19937 random(1);
    for (char & net : now) {
        net = random() & 1;
    }
    now[0] = 0;  // these two are the constants
    now[1] = 1;
    for (std::string bits; file >> bits;) {
        before = now;
        for (size_t i = 0; i < input_count; i++) {
            now[inputs[i]] = bits[i] == '1';
        }
        long toggles = 0;
        for (size_t i = 0; i < cells.size(); i++) {
            const gate & g = cells[i];
            const std::vector<char> & from = i < flop_count ? before : now;
            now[g.out] = g.truth >> (from[g.in[0]] | from[g.in[1]] << 1 | from[g.in[2]] << 2) & 1;
            toggles += g.counted & (now[g.out] ^ before[g.out]);
        }
        for (int net : outputs) {
            std::putchar('0' + now[net]);
        }
        std::printf(" %ld\n", toggles);
    }
    return 0;
}
