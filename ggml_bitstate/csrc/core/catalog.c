// Kernels and instruction sets by name.
#include "catalog.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

bs_kernel_descriptor bs_kernels[BS_MOST_KERNELS] = {
#define BS_KERNEL(id, ...) [BS_KERNEL_##id] = { __VA_ARGS__ },
#include "../kernels.def"
#undef BS_KERNEL
};

const char * bs_kernel_name(int kernel) {
    return kernel >= 0 && kernel < BS_MOST_KERNELS ? bs_kernels[kernel].name : NULL;
}
int bs_kernel_takes_any(int kernel) { return bs_kernels[kernel].takes_any; }
int bs_kernel_reads_in_place(int kernel) { return bs_kernels[kernel].layout == BS_AS_STORED; }

static void append(char * text, size_t size, const char * word) {
    const size_t used = strlen(text);
    snprintf(text + used, size - used, " %s", word);
}

static int takes_half_steps(const bs_kernel_descriptor * k) { return k->input == BS_LNS8_TWO_TERMS; }

// Each of these reads its setting if `text` starts with a valid one, and returns the rest.
static const char * read_dial(bs_config * config, const char * text) {
    const int largest = bs_kernels[config->kernel].max_dial;
    if (!largest || text[0] != ':' || !isdigit((unsigned char) text[1])) {
        return text;
    }
    char * end;
    const long dial = strtol(text + 1, &end, 10);
    if (dial > largest) {
        return text;
    }
    config->dial = (int) dial;
    config->half_step = takes_half_steps(bs_kernels + config->kernel) && dial < largest && !strncmp(end, ".5", 2);
    return end + 2 * config->half_step;
}

static const char * read_phases(bs_config * config, const char * text) {
    static const char * const SETTINGS[] = { ":p8", ":p4", ":p2" };  // by the bits that they drop
    for (size_t i = 0; bs_kernels[config->kernel].takes_phases && i < BS_COUNT(SETTINGS); i++) {
        if (!strcmp(text, SETTINGS[i])) {
            config->dropped_bits = (int) i;
            return "";
        }
    }
    return text;
}

static void explain_settings(const bs_kernel_descriptor * k, const char * text, char * error, size_t size) {
    if (k->max_dial) {
        snprintf(error, size, "bad setting in kernel '%s': use a whole %snumber from 0 to %d%s", text,
                 takes_half_steps(k) ? "or half " : "", k->max_dial,
                 k->takes_phases ? ", and after it :p4 or :p2 for fewer phases" : "");
    } else if (k->takes_phases) {
        snprintf(error, size, "kernel '%s' takes no setting but its phases: write %s, or add :p4 or :p2", text,
                 k->name);
    } else {
        snprintf(error, size, "kernel '%s' takes no setting: write %s", text, k->name);
    }
}

static int choose_kernel(bs_config * config, const char * text, char * error, size_t size) {
    if (*text == '/') {
        return bs_choose_plug_in(config, text, error, size);
    }
    const size_t length = strcspn(text, ":");
    for (int k = 0; k < BS_KERNELS; k++) {
        if (strlen(bs_kernels[k].name) != length || strncmp(bs_kernels[k].name, text, length)) {
            continue;
        }
        config->kernel = k;
        config->dial = bs_kernels[k].dial;
        if (*read_phases(config, read_dial(config, text + length))) {
            explain_settings(bs_kernels + k, text, error, size);
            return 1;
        }
        return 0;
    }
    snprintf(error, size, "unknown kernel '%s': choose from", text);
    for (int k = 0; k < BS_KERNELS; k++) {
        append(error, size, bs_kernels[k].name);
    }
    return 1;
}

static int choose_isa(bs_config * config, const char * name, char * error, size_t size) {
    name = name && *name ? name : bs_isa_name(bs_best_isa());
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (!strcmp(name, bs_isa_name(isa)) && bs_isa_available(isa)) {
            config->isa = isa;
            return 0;
        }
    }
    snprintf(error, size, "instruction set '%s' is not available on this CPU, or needs `bitstate build`: choose from",
             name);
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (bs_isa_available(isa)) {
            append(error, size, bs_isa_name(isa));
        }
    }
    return 1;
}

int bs_configure(bs_config * config, const char * kernel, const char * isa, char * error, size_t error_size) {
    *config = (bs_config){ 0 };
    if (choose_kernel(config, kernel, error, error_size) || choose_isa(config, isa, error, error_size)) {
        return 1;
    }
    const bs_functions * functions = bs_functions_of(config);
    if (functions->tables && !(config->tables = functions->tables(config->dial))) {
        snprintf(error, error_size, "out of memory for the tables of '%s': use a lower setting", kernel);
        return 1;
    }
    return 0;
}
