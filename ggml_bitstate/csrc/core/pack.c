// The form that a kernel gives a matrix, and its size.
#include "../layouts/lines.h"
#include "catalog.h"

enum { SCALE_BYTES = sizeof(uint16_t) };

static bool can_be_wide(const bs_config * config, int64_t cols) {
    return bs_kernels[config->kernel].has_wide_form && !config->encoding.varied && cols > BS_GROUP &&
           cols <= BS_MOST_WIDE_COLS && cols % BS_GROUP == 0;
}

// No wide form keeps a weight in one bit.
static bool can_be_wide_as(int type, const bs_config * config, int64_t cols) {
    return !bs_format_of(type)->is_signs && can_be_wide(config, cols);
}

static const char * fallback_reason_for(int64_t cols, bool split_scales, bool plus_two) {
    if (cols % BS_GROUP) {
        return "its width is an odd multiple of 64";
    }
    if (split_scales) {
        return "the halves of a group have different scales";
    }
    return plus_two ? "it has +2 codes" : NULL;
}

// Slices fix the order of a row's sum, so they must not depend on the team or the CPU. There are enough for the
// teams of most machines, and plan.c cuts finer for the rest.
static int slices_of(int64_t tiles, int groups) {
    enum { PARTS = 32, LEAST_GROUPS = 2 };
    return (int) BS_MAX(1, BS_MIN(BS_CEIL(PARTS, tiles), groups / LEAST_GROUPS));
}

static bs_matrix shape_of(const bs_config * config, int layout, bool wide, int64_t rows, int64_t cols) {
    bs_matrix m = { .config = *config, .layout = layout, .wide = wide, .rows = rows, .cols = cols, .experts = 1 };
    const bs_layout_descriptor * own = bs_layout_of(&m);
    m.groups = (int) BS_CEIL(cols, BS_GROUP);
    m.slices = slices_of(BS_CEIL(rows, own->slice_rows), m.groups);
    m.tile_rows = own->rows;
    m.block_bytes = (size_t) (own->code_bytes + (wide ? 0 : own->rows * own->spans * SCALE_BYTES));
    if (own->reshape) {
        own->reshape(&m);
    }
    m.tiles = BS_CEIL(rows, m.tile_rows);
    m.bytes =
        (size_t) m.tiles * ((size_t) m.groups * m.block_bytes + (wide ? (size_t) m.tile_rows * sizeof(float) : 0));
    return m;
}

static int layout_for(const bs_config * config, int type) {
    const bs_kernel_descriptor * kernel = bs_kernels + config->kernel;
    if (bs_format_of(type)->is_signs && kernel->sign_layout && !config->dropped_bits) {
        return kernel->sign_layout;
    }
    const bool keeps = kernel->keeps_base_3 && bs_format_of(type)->in_base_3 && bs_isa_has_dot(config->isa);
    return keeps ? BS_BASE_3 : kernel->layout;
}

size_t bs_packed_bytes(const bs_config * config, int type, int64_t rows, int64_t cols) {
    if (bs_kernel_reads_in_place(config->kernel)) {
        return (size_t) rows * bs_row_bytes(bs_format_of(type), cols);
    }
    const bs_format * f = bs_format_of(type);
    const int layout = layout_for(config, type), if_odd = can_split_scales(f) ? BS_LANES_HALVES : BS_LANES;
    const size_t grouped = shape_of(config, layout, false, rows, cols).bytes;
    const size_t wide = shape_of(config, layout, can_be_wide_as(type, config, cols), rows, cols).bytes;
    const size_t odd = can_be_odd(f) ? shape_of(config, if_odd, false, rows, cols).bytes : 0;
    return BS_MAX(BS_MAX(grouped, wide), odd);
}

void bs_lay_out(bs_matrix * m, const bs_config * config, int type, int found, int64_t rows, int64_t cols,
                int64_t experts, void * packed) {
    assert(bs_format_of(type) && rows > 0 && cols > 0 && cols % bs_format_of(type)->weights == 0);
    const bool in_place = bs_kernel_reads_in_place(config->kernel);
    assert(in_place || BS_IS_ALIGNED(packed, BS_ALIGN));
    found = in_place ? BS_PLUS_TWO | BS_MANY_SCALES : found;
    const bool wide = can_be_wide_as(type, config, cols) && !(found & BS_MANY_SCALES);
    const bool split_scales = !wide && found & BS_SPLIT_SCALES;
    const char * fallback_reason =
        bs_kernels[config->kernel].takes_any ? NULL : fallback_reason_for(cols, split_scales, found & BS_PLUS_TWO);
    bs_config runs = *config;
    runs.kernel = fallback_reason ? BS_KERNEL_int8 : config->kernel;
    *m = shape_of(&runs, split_scales ? BS_LANES_HALVES : layout_for(&runs, type), wide, rows, cols);
    m->fallback_reason = fallback_reason;
    m->plus_two = (found & BS_PLUS_TWO) != 0;
    m->split_scales = split_scales;
    m->type = type;
    m->stored_row_bytes = bs_row_bytes(bs_format_of(type), cols);
    m->data = packed;
    m->experts = experts;
    m->slices = experts > 1 ? 1 : m->slices;  // a team shares out experts and their tiles
    if (in_place) {
        m->block_bytes = bs_row_bytes(bs_format_of(type), TILE_ROWS * BS_GROUP);
        m->bytes = (size_t) rows * m->stored_row_bytes;
    }
}

// Wide BS_SLICED has its columns apart already.
static bs_matrix copy_of(const bs_config * config, int order, int64_t rows, int64_t cols) {
    const bool by_rows = order == BS_BY_ROWS;
    const bool is_used = by_rows ? cols % LINE_CODES == 0 : bs_kernels[config->kernel].input == BS_INT8;
    if (!is_used || !can_be_wide(config, cols)) {
        return (bs_matrix){ .bytes = 0 };
    }
    bs_config runs = *config;
    runs.kernel = by_rows ? config->kernel : BS_KERNEL_int8;
    return shape_of(&runs, by_rows ? BS_ROWS : BS_COLUMNS, true, rows, cols);
}

size_t bs_copy_bytes(const bs_config * config, int order, int64_t rows, int64_t cols) {
    return copy_of(config, order, rows, cols).bytes;
}

int bs_lay_out_copy(bs_matrix * m, int order, bs_matrix * copy, void * packed) {
    *copy = copy_of(&m->config, order, m->rows, m->cols);
    if (!m->wide || m->fallback_reason || !copy->bytes) {
        return 0;
    }
    copy->data = packed;
    *(order == BS_BY_ROWS ? &m->by_rows : &m->by_columns) = copy;
    return 1;
}

void bs_pack(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols,
             void * packed) {
    const int found = bs_kernel_reads_in_place(config->kernel) ? 0 : bs_survey(type, raw, rows, cols, 0, 1);
    bs_lay_out(m, config, type, found, rows, cols, 1, packed);
    bs_fill(m, type, raw, 0, 1);
}
