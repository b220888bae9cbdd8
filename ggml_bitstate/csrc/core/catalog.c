// Kernels and instruction sets by name.
#include "internal.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const struct {
    const char * name;
    int layout, dial, max_dial;
} KERNELS[BS_KERNELS] = {
    [BS_F32]             = { "f32",             BS_LANES,  0, 0 },
    [BS_BITSTATE]        = { "bitstate",        BS_SLICED, 0, 0 },
    [BS_FINE]            = { "bitstate-fine",   BS_SLICED, 3, 4 },
    [BS_INT8]            = { "int8",            BS_LANES,  0, 0 },
    [BS_DECODED]         = { "decoded",         BS_LANES,  0, 0 },
    [BS_DIRECT8]         = { "direct8",         BS_LANES,  0, 0 },
    [BS_TILE64]          = { "tile64",          BS_MASKS,  0, 0 },
    [BS_HISTOGRAM]       = { "histogram",       BS_MASKS,  0, 0 },
    [BS_HISTOGRAM_LOCAL] = { "histogram-local", BS_MASKS,  0, 0 },
    [BS_LNS]             = { "lns",             BS_MASKS,  6, LNS_MAX_BITS },
    [BS_INT8_LOOKUP]     = { "int8-lookup",     BS_BYTES,  0, 0 },
    [BS_INT8_SELECT]     = { "int8-select",     BS_MASKS,  0, 0 },
    [BS_INT8_BITSERIAL]  = { "int8-bitserial",  BS_MASKS,  0, 0 },
};

enum { PORTABLE, AVX2, AVXVNNI, AVX512, AVX512VNNI, NEON, NEON_DOTPROD, ISAS };   // slowest first
static const char * const ISA_NAMES[ISAS] = { "portable", "avx2", "avxvnni", "avx512", "avx512vnni", "neon", "neon-dotprod" };

extern const bs_tier bs_portable, bs_avx2, bs_avxvnni, bs_avx512, bs_avx512vnni, bs_avx512vpopcnt, bs_neon, bs_neon_dotprod;

// Where an instruction set is compiled twice, the better compilation comes first.
static const struct {
    int isa;
    const bs_tier * tier;
} TIERS[] = {
    { PORTABLE, &bs_portable },
#if defined(__x86_64__)
    { AVX2, &bs_avx2 },
#if defined(BS_AVXVNNI)
    { AVXVNNI, &bs_avxvnni },
#endif
    { AVX512, &bs_avx512 },
    { AVX512VNNI, &bs_avx512vpopcnt },
    { AVX512VNNI, &bs_avx512vnni },
#elif defined(__aarch64__)
    { NEON, &bs_neon },
    { NEON_DOTPROD, &bs_neon_dotprod },
#endif
};

static const bs_tier * tier_for(int isa, uint32_t features) {
    for (size_t i = 0; i < sizeof TIERS / sizeof *TIERS; i++) {
        if (TIERS[i].isa == isa && !(TIERS[i].tier->needs & ~features)) return TIERS[i].tier;
    }
    return NULL;
}

int bs_isa_runs_on(int isa, uint32_t features) { return tier_for(isa, features) != NULL; }

const bs_tier * bs_tier_of(int isa) {
    static _Atomic(const bs_tier *) found[ISAS];
    if (!found[isa]) found[isa] = tier_for(isa, bs_cpu_features());
    return found[isa];
}

int bs_layout_of(int kernel) { return KERNELS[kernel].layout; }
const char * bs_kernel_name(int kernel) { return kernel >= 0 && kernel < BS_KERNELS ? KERNELS[kernel].name : NULL; }
const char * bs_isa_name(int isa) { return isa >= 0 && isa < ISAS ? ISA_NAMES[isa] : NULL; }
int bs_kernel_takes_any(int kernel) { return kernel == BS_INT8 || kernel == BS_F32; }
int bs_isa_available(int isa) { return bs_isa_name(isa) && bs_tier_of(isa); }

uint64_t bs_ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t) t.tv_sec * 1000000000 + (uint64_t) t.tv_nsec;
#endif
}

static bs_lns_tables * make_lns_tables(int bits) {
    const int band = 8 << bits, reach = band * (bits + 5);
    bs_lns_tables * t = malloc(sizeof *t + 2 * (size_t) (reach + 1) * sizeof(int32_t) + (size_t) band * sizeof(float));
    if (!t) return NULL;
    int32_t * kappa = (int32_t *) (t + 1);
    float * linear = (float *) (kappa + 2 * (reach + 1));
    *t = (bs_lns_tables) { .bits = bits, .reach = reach, .kappa = kappa, .linear = linear };
    for (int n = 1; n <= BS_GROUP; n++) t->fold[n] = (int32_t) lrint(band * log2(n));
    for (int diff = 0; diff <= reach; diff++) {
        const double ratio = exp2(-(double) diff / band);
        kappa[2 * diff] = (int32_t) lrint(band * log2(1 + ratio));
        kappa[2 * diff + 1] = diff ? (int32_t) lrint(band * log2(1 - ratio)) : 0;
    }
    for (int i = 0; i < band; i++) linear[i] = (float) exp2((double) i / band);
    return t;
}

static const bs_lns_tables * lns_tables(int bits) {
    static _Atomic(bs_lns_tables *) made[LNS_MAX_BITS + 1];
    if (!made[bits]) {
        bs_lns_tables * none = NULL, * fresh = make_lns_tables(bits);
        if (!atomic_compare_exchange_strong(&made[bits], &none, fresh)) free(fresh);
    }
    return made[bits];
}

static void append(char * text, size_t size, const char * word) {
    const size_t used = strlen(text);
    snprintf(text + used, size - used, " %s", word);
}

static int choose_kernel(bs_config * config, const char * text, char * error, size_t size) {
    const size_t length = strcspn(text, ":");
    for (int k = 0; k < BS_KERNELS; k++) {
        if (strlen(KERNELS[k].name) != length || strncmp(KERNELS[k].name, text, length)) continue;
        config->kernel = k;
        config->dial = KERNELS[k].dial;
        if (!text[length]) return 0;
        char * end;
        const long dial = strtol(text + length + 1, &end, 10);
        if (!KERNELS[k].max_dial) {
            snprintf(error, size, "kernel '%s' takes no setting: write %s", text, KERNELS[k].name);
        } else if (*end || end == text + length + 1 || dial < 0 || dial > KERNELS[k].max_dial) {
            snprintf(error, size, "bad setting in kernel '%s': use a whole number from 0 to %d", text, KERNELS[k].max_dial);
        } else {
            config->dial = (int) dial;
            return 0;
        }
        return 1;
    }
    snprintf(error, size, "unknown kernel '%s': choose from", text);
    for (int k = 0; k < BS_KERNELS; k++) append(error, size, KERNELS[k].name);
    return 1;
}

static int choose_isa(bs_config * config, const char * name, char * error, size_t size) {
    for (int isa = ISAS - 1; isa >= 0; isa--) {
        if ((!name || !*name || !strcmp(name, ISA_NAMES[isa])) && bs_isa_available(isa)) {
            config->isa = isa;
            return 0;
        }
    }
    snprintf(error, size, "instruction set '%s' is not available on this CPU: choose from", name);
    for (int isa = 0; isa < ISAS; isa++) {
        if (bs_isa_available(isa)) append(error, size, ISA_NAMES[isa]);
    }
    return 1;
}

int bs_configure(bs_config * config, const char * kernel, const char * isa, char * error, size_t error_size) {
    *config = (bs_config) { 0 };
    if (choose_kernel(config, kernel, error, error_size) || choose_isa(config, isa, error, error_size)) return 1;
    if (config->kernel == BS_LNS && !(config->tables = lns_tables(config->dial))) {
        snprintf(error, error_size, "out of memory for the tables of '%s': use fewer fractional bits", kernel);
        return 1;
    }
    return 0;
}
