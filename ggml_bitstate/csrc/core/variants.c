// Which compilation of the kernels serves each instruction set: one that is built in, or a module that was built later.
#include "catalog.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

static const struct {
    const char *name, *flags;
} ISAS[] = {
#define BS_ISA(id, ...) { __VA_ARGS__ },
#include "../isas.def"
#undef BS_ISA
};

#define BS_VARIANT(isa, variant) extern const bs_variant variant;
#include "variants.def"  // written by CMake
#undef BS_VARIANT

static const struct {
    const char * isa;
    const bs_variant * variant;
} BUILT_IN[] = {
#define BS_VARIANT(isa, variant) { isa, &variant },
#include "variants.def"
#undef BS_VARIANT
};

static const bs_variant * module_for(const char * isa) {
#if defined(BS_MODULES)
    char path[sizeof BS_MODULES + 64];
    snprintf(path, sizeof path, "%s/libbitstate-%s.so", BS_MODULES, isa);
    void * module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return module ? dlsym(module, "bs_module") : NULL;
#else
    (void) isa;
    return NULL;
#endif
}

static const bs_variant * variant_for(int isa, uint32_t features) {
    for (size_t i = 0; i < BS_COUNT(BUILT_IN); i++) {
        if (!strcmp(BUILT_IN[i].isa, ISAS[isa].name) && !(BUILT_IN[i].variant->needs & ~features)) {
            return BUILT_IN[i].variant;
        }
    }
    const bs_variant * variant = module_for(ISAS[isa].name);
    return variant && !(variant->needs & ~features) ? variant : NULL;
}

const bs_variant * bs_variant_of(int isa) {
    static _Atomic(const bs_variant *) found[BS_COUNT(ISAS)];
    if (!found[isa]) {
        found[isa] = variant_for(isa, bs_cpu_features());
    }
    return found[isa];
}

const char * bs_isa_name(int isa) { return isa >= 0 && (size_t) isa < BS_COUNT(ISAS) ? ISAS[isa].name : NULL; }
int bs_isa_runs_on(int isa, uint32_t features) { return bs_isa_name(isa) && variant_for(isa, features); }
int bs_isa_available(int isa) { return bs_isa_name(isa) && bs_variant_of(isa); }
int bs_isa_has_dot(int isa) { return bs_variant_of(isa)->has_dot; }

int bs_best_isa(void) {
    static _Atomic int best = -1;
    for (int isa = (int) BS_COUNT(ISAS) - 1; best < 0; isa--) {
        if (isa == 0 || bs_isa_available(isa)) {
            best = isa;
        }
    }
    return best;
}
