// The grid of cells, phase by band, in which digits are summed. The brief has eight phases. With four or two,
// activations are rounded to every second or fourth state down from the top, so there are fewer integers to form, and
// each is longer.
#pragma once

#include "../lns8.h"

enum {
    FLOOR_STATE = 64,  // 1/245 of the peak; the kernels' own encoder makes anything smaller zero
    MOST_DROPPED_BITS = 2,
    LEAST_WINDOW = 10,  // with eight phases: the encoder's eight bands, and their carries
    MOST_WINDOW = LEAST_WINDOW + MOST_DROPPED_BITS,
};

// Every stage takes one as a constant, so each grid gets its own code.
typedef struct {
    int dropped_bits;  // of a state, to make its cell
    int phases;
    int window;  // bands that are summed together
    int planes;  // of a digit: a plus and a minus, or 1 for a sign
} grid;

BS_INLINE grid grid_of(int dropped_bits) {
    return (grid) { .dropped_bits = dropped_bits,
                    .phases = PHASES >> dropped_bits,
                    .window = LEAST_WINDOW + dropped_bits,
                    .planes = 2 };
}

// A sign's plane is set for +1 and clear for -1. An ordinary full adder turns three such digits into two.
BS_INLINE grid grid_of_signs(void) { return (grid) { .phases = PHASES, .window = LEAST_WINDOW, .planes = 1 }; }

// Which of the brief's eight is the grid's phase `p`.
BS_INLINE int brief_phase(grid g, int p) { return ((p + 1) << g.dropped_bits) - 1; }
