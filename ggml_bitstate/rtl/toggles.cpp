// Runs a netlist of simple gates with no delays, and prints how often its nets changed. toggles.py writes its input.
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

namespace {

struct gate {
    int out, in[3], truth, counted;  // bit i of `truth` is the output for the inputs that spell i
};

}  // namespace

int main() {
    std::ifstream file("netlist");
    size_t nets, flop_count, gate_count, input_count, uncounted_cycles;
    file >> nets >> flop_count >> gate_count >> input_count >> uncounted_cycles;
    std::vector<gate> cells(flop_count + gate_count);  // the flip-flops, then each gate after those that feed it
    for (gate & g : cells) {
        file >> g.out >> g.in[0] >> g.in[1] >> g.in[2] >> g.truth >> g.counted;
    }
    std::vector<int> inputs(input_count);
    for (int & net : inputs) {
        file >> net;
    }
    std::vector<char> now(nets), before;
    now[1] = 1;  // nets 0 and 1 are the constants
    long toggles = 0;
    std::string bits;
    for (size_t cycle = 0; file >> bits; cycle++) {
        before = now;
        for (size_t i = 0; i < input_count; i++) {
            now[inputs[i]] = bits[i] == '1';
        }
        for (size_t i = 0; i < cells.size(); i++) {
            const gate & g = cells[i];
            const std::vector<char> & from = i < flop_count ? before : now;
            now[g.out] = g.truth >> (from[g.in[0]] | from[g.in[1]] << 1 | from[g.in[2]] << 2) & 1;
            toggles += g.counted && cycle >= uncounted_cycles && now[g.out] != before[g.out];
        }
    }
    std::printf("%ld\n", toggles);
    return 0;
}
