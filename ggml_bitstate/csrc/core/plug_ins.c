// Kernels from outside the package. Each is a shared library made with plug_in.h, for one instruction set.
#include "catalog.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

const bs_functions * bs_plugged_in[BS_MOST_KERNELS];

// Its number, or BS_MOST_KERNELS if there is no room.
static int enrol(const bs_plug_in * own) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int kernel = BS_KERNELS;
    while (kernel < BS_MOST_KERNELS && bs_plugged_in[kernel] && bs_plugged_in[kernel] != own->functions) {
        kernel++;
    }
    if (kernel < BS_MOST_KERNELS && !bs_plugged_in[kernel]) {
        bs_plugged_in[kernel] = own->functions;
        bs_kernels[kernel] = own->descriptor;
    }
    pthread_mutex_unlock(&lock);
    return kernel;
}

int bs_choose_plug_in(bs_config * config, const char * path, char * error, size_t size) {
    void * library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const bs_plug_in * own = library ? dlsym(library, "bs_this_plug_in") : NULL;
    if (!own) {
        snprintf(error, size, "the kernel cannot be loaded (%s): mend its file", dlerror());
        return 1;
    }
    if (!own->functions->form_for && !(own->functions->run && own->functions->inspect)) {
        snprintf(error, size, "'%s' has no functions: define ID_kernel, with .run and .inspect", own->descriptor.name);
        return 1;
    }
    if ((config->kernel = enrol(own)) == BS_MOST_KERNELS) {
        snprintf(error, size, "this process holds %d kernels already: start another", BS_MOST_KERNELS);
        return 1;
    }
    config->dial = own->descriptor.dial;
    return 0;
}
