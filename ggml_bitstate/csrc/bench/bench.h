// Loops and counters for the microbenchmark.
#pragma once

#include "../include/bitstate.h"

// cffi: begin
// Repetition i multiplies copy i % copies of a matrix by batch i % inputs of `tokens` tokens, for i from `first` on.
typedef struct bs_workload {
    char * weights;
    size_t stride;
    int64_t copies, inputs, first, repetitions, rows, cols, tokens;
    const float * x;
    float * y;
    void * work;
} bs_workload;

void bs_repeat(const bs_matrix * m, const bs_workload * load, bs_probe * probe);
uint64_t bs_read(int isa, const char * memory, size_t bytes, int streams, size_t ahead);
uint64_t bs_multiply_add(int isa, uint64_t rounds);  // in int8, at the peak rate; returns how many
uint64_t bs_add_chain(uint64_t adds);                // dependent additions: one a cycle

// A perf_event_open counter of this thread in user space, to be read and closed as a file; -1 if there is none.
int bs_counter_open(uint32_t type, uint64_t config);

// From now on, a crash of the calling thread prints `message` and ends the process with `status`.
void bs_explain_crashes(const char * message, int status);
// cffi: end
