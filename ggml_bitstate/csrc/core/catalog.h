// The kernels of kernels.def, and the variants that hold their code for each instruction set.
#pragma once

#include "../head/sketch.h"
#include "kernel.h"

// Where a kernel stands in the study.
enum bs_role {
    BS_YARDSTICK,
    BS_TUNED,    // fast enough to decode with, so it is in every comparison
    BS_PHASE_B,  // one of the brief's variants
    BS_RIVAL,    // another way to the control's sums
};

// How activations are rounded. This chooses the encoder here, and the reference in Python.
enum bs_input { BS_FLOATS, BS_LNS8, BS_LNS8_TWO_TERMS, BS_INT8, BS_INPUTS };

// What the products of one group of one row are summed in. The integers are exact, and bs_integers shows them.
enum bs_sum { BS_FLOAT_SUM, BS_ONE_INTEGER, BS_PHASE_INTEGERS, BS_LOG_SUM };

typedef struct {
    const char * name;
    const char * source;   // under kernels/
    const char * summary;  // for --help
    enum bs_role role;
    enum bs_layout layout;
    enum bs_layout sign_layout;  // for one bit a weight, with all eight phases; without one, it is widened
    enum bs_input input;
    enum bs_sum sum;
    bool takes_any;      // +2 codes, a scale for each half of a group, and a last half group; else those go to int8
    int dial, max_dial;  // the default and the largest N in NAME:N
    bool has_wide_form;  // for a matrix with one scale a row
    bool keeps_base_3;   // a file in base 3 gets BS_BASE_3, where a dot instruction reads that fast enough
    bool stays_in_log;   // through the scale and across groups, up to a result on LNS8's grid
    bool takes_phases;   // NAME:p4 and NAME:p2 round activations to that many of the eight
} bs_kernel_descriptor;

enum bs_kernel {
#define BS_KERNEL(id, ...) BS_KERNEL_##id,
#include "../kernels.def"
#undef BS_KERNEL
    BS_KERNELS
};

// Those of kernels.def, and then any plug-ins.
extern bs_kernel_descriptor bs_kernels[BS_MOST_KERNELS];
extern const bs_functions * bs_plugged_in[BS_MOST_KERNELS];

typedef struct {
    const bs_functions * functions;
    bs_kernel_descriptor descriptor;
} bs_plug_in;

int bs_choose_plug_in(bs_config * config, const char * path, char * error, size_t size);

// Encodes one group. `token` is null unless the whole token shares a gain.
typedef void (*bs_encoder)(const float * x, const bs_config * config, const bs_range * token, bs_codes * codes);

struct bs_piece;  // both are in ops/attention/jobs.h
struct bs_tile_job;

// All the code that is compiled for one instruction set.
typedef struct {
    uint32_t needs;  // bs_cpu_feature bits
    const bs_functions * kernel[BS_KERNELS];
    bs_encoder encoder[BS_INPUTS];
    bs_encoder varied_encoder;  // in place of BS_LNS8's
    bs_range (*range_of)(const float * x, int64_t cols);
    int sliced_rows;
    bool has_dot;
    void (*encode_planes)(const float * w, int64_t cols, float scale, int8_t * high, int8_t * low);
    void (*digit_dots)(const int8_t * digits, int64_t cols, int64_t rows, const int16_t * h, int64_t * dots);
    void (*rotate)(const bs_sketch * s, float * x);
    void (*encode_sketch)(const bs_sketch * s, int64_t first_row, const float * rows, void * scratch);
    void (*estimate)(const bs_sketch * s, const bs_sketch_input * in, int tokens, int64_t first_row, int64_t end,
                     float * y);
    void (*attend_piece)(const bs_attention * a, const struct bs_piece * piece);
    void (*attend_tiles)(const bs_attention * a, const struct bs_tile_job * job);
    void (*join_partials)(const float * const * partials, int count, int size, float * y);
    void (*delta_net)(const bs_delta_net * d);
    void (*hadamard)(const float * x, float * y, int64_t width);
    uint64_t (*read)(const char * memory, size_t bytes, int streams, size_t ahead);
    uint64_t (*multiply_add_for)(uint64_t rounds);
} bs_variant;

const bs_variant * bs_variant_of(int isa);  // null if this CPU cannot run it

BS_INLINE const bs_functions * bs_functions_of(const bs_config * config) {
    const int kernel = config->kernel;
    return kernel < BS_KERNELS ? bs_variant_of(config->isa)->kernel[kernel] : bs_plugged_in[kernel];
}

BS_INLINE const bs_functions * bs_form_of(const bs_matrix * m) {
    const bs_functions * kernel = bs_functions_of(&m->config);
    return kernel->form_for ? kernel->form_for(m) : kernel;
}

// Null if the kernel takes floats as they are.
BS_INLINE bs_encoder bs_encoder_of(const bs_config * config) {
    const bs_variant * variant = bs_variant_of(config->isa);
    const enum bs_input input = bs_kernels[config->kernel].input;
    return input == BS_LNS8 && config->encoding.varied ? variant->varied_encoder : variant->encoder[input];
}
