#include "bench.h"

#include "../core/catalog.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#if defined(__linux__)
#include <linux/perf_event.h>
#include <sys/syscall.h>
#endif

void bs_repeat(const bs_matrix * m, const bs_workload * load, bs_probe * probe) {
    const bs_team alone = { .ith = 0, .nth = 1 };
    bs_matrix copy = *m;
    for (int64_t i = load->first; i < load->first + load->repetitions; i++) {
        copy.data = load->weights + (size_t) (i % load->copies) * load->stride;
        const float * x = load->x + i % load->inputs * load->tokens * load->cols;
        bs_matmul(&copy, x, (size_t) load->cols, load->y, (size_t) load->rows, load->tokens, load->work, &alone, probe);
    }
}

uint64_t bs_read(int isa, const char * memory, size_t bytes, int streams, size_t ahead) {
    return bs_variant_of(isa)->read(memory, bytes, streams, ahead);
}

uint64_t bs_multiply_add(int isa, uint64_t rounds) { return bs_variant_of(isa)->multiply_add_for(rounds); }

uint64_t bs_add_chain(uint64_t adds) {
    uint64_t sum = 1;
    for (uint64_t i = 0; i < adds; i += 16) {
        BS_UNROLL
        for (int k = 0; k < 16; k++) {
            sum += adds;
            __asm__ volatile("" : "+r"(sum));
        }
    }
    return sum;
}

int bs_counter_open(uint32_t type, uint64_t config) {
#if defined(__linux__)
    struct perf_event_attr attr = {
        .type = type, .size = sizeof attr, .config = config, .exclude_kernel = 1, .exclude_hv = 1
    };
    return (int) syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
#else
    (void) type;
    (void) config;
    return -1;
#endif
}

static char crash_message[1024];
static int crash_status;

static void explain_crash(int number) {
    (void) number;
    (void) !write(STDERR_FILENO, crash_message, strlen(crash_message));
    _exit(crash_status);
}

void bs_explain_crashes(const char * message, int status) {
    static char spare_stack[1 << 16];  // for a crash that is an overflow of the usual one
    static const int SIGNALS[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP };
    snprintf(crash_message, sizeof crash_message, "%s", message);
    crash_status = status;
    sigaltstack(&(stack_t){ .ss_sp = spare_stack, .ss_size = sizeof spare_stack }, NULL);
    for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++) {
        sigaction(SIGNALS[i], &(struct sigaction){ .sa_handler = explain_crash, .sa_flags = SA_ONSTACK }, NULL);
    }
}
