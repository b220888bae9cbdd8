// Preloaded into a process, this counts the barriers that its first OpenMP thread passes, in the file BARRIER_COUNT.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

static void (*barrier)(void);
static int (*thread_number)(void);
static uint64_t * count;

__attribute__((constructor)) static void start(void) {
    void * openmp = dlopen("libgomp.so.1", RTLD_NOW);
    barrier = (void (*)(void)) dlsym(openmp, "GOMP_barrier");
    thread_number = (int (*)(void)) dlsym(openmp, "omp_get_thread_num");
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("BARRIER_COUNT"), O_RDWR), 0);
}

void GOMP_barrier(void) {
    if (thread_number() == 0) {
        ++*count;
    }
    barrier();
}
