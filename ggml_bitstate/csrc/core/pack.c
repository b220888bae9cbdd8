// From the blocks of a format to the blocks of a layout.
#include "../layouts/lines.h"
#include "all_codings.h"  // written by CMake from formats.def
#include "catalog.h"
#include "floats.h"

enum { SCALE_BYTES = sizeof(uint16_t) };
enum { FOUR_ZERO_WEIGHTS = 0x55 };  // as a byte of codes
#define LOW_BIT_OF_EACH_CODE 0x5555555555555555

#define BS_FORMAT(symbol, id, ...) static const bs_format symbol = { .type_id = id, __VA_ARGS__ };
#include "../formats.def"
#undef BS_FORMAT

static const bs_format * const FORMATS[] = {
#define BS_FORMAT(symbol, ...) &symbol,
#include "../formats.def"
#undef BS_FORMAT
};

const bs_format * bs_format_at(int index) {
    return index >= 0 && (size_t) index < BS_COUNT(FORMATS) ? FORMATS[index] : NULL;
}

const bs_format * bs_format_of(int type) {
    for (size_t i = 0; i < BS_COUNT(FORMATS); i++) {
        if (FORMATS[i]->type_id == type) {
            return FORMATS[i];
        }
    }
    return NULL;
}

int bs_type_of(int id, int64_t weights, size_t bytes) {
    for (size_t i = 0; bs_format_of(id) && i < BS_COUNT(FORMATS); i++) {
        if (FORMATS[i]->weights == weights && (size_t) FORMATS[i]->bytes == bytes) {
            return FORMATS[i]->type_id;
        }
    }
    return -1;
}

typedef struct {
    int type;
    const uint8_t * raw;
    int64_t rows, cols;
} source;

BS_INLINE void read_group_as(const bs_format * f, const source * s, int64_t row, int64_t g, bs_group * out) {
    const int count = BS_MIN(f->weights, BS_GROUP);
    BS_UNROLL
    for (int done = 0; done < BS_GROUP; done += count) {
        if (done && BS_GROUP * g + done >= s->cols) {
            break;
        }
        const uint64_t weight = (uint64_t) (row * s->cols + BS_GROUP * g + done);
        const uint8_t * block = s->raw + weight / (uint64_t) f->weights * (uint64_t) f->bytes;
        f->coding(block + f->codes_at, (int) (weight % (uint64_t) f->weights), count,
                  out->codes + done / CODES_PER_BYTE);
        memcpy(&out->scale[1], block + f->scale_at, sizeof(uint16_t));
        if (!done) {
            out->scale[0] = out->scale[1];
        }
    }
}

// Past the matrix's last row or column the weights are zero. There is a case for each format so that its fields are
// constants.
static bs_group read_group(const source * s, int64_t row, int64_t g) {
    bs_group out = { .scale = { 0, 0 } };
    memset(out.codes, FOUR_ZERO_WEIGHTS, sizeof out.codes);
    if (row >= s->rows) {
        return out;
    }
    switch (s->type) {
#define BS_FORMAT(symbol, id, ...)                                                                                     \
    case id:                                                                                                           \
        read_group_as(&symbol, s, row, g, &out);                                                                       \
        break;
#include "../formats.def"
#undef BS_FORMAT
    }
    return out;
}

static bool can_split_scales(int type) { return bs_format_of(type)->weights < BS_GROUP; }

static bool can_be_odd(int type) { return bs_format_of(type)->largest_code > 2 || can_split_scales(type); }

// What a tensor has that most kernels cannot represent.
typedef struct {
    bool plus_two, split_scales;
} oddities;

static uint16_t stored_scale(const bs_format * f, const uint8_t * block) {
    uint16_t scale;
    memcpy(&scale, block + f->scale_at, sizeof scale);
    return scale;
}

// Only formats of two-bit codes can be odd, and the order of those does not matter here.
static oddities scan(const source * s) {
    oddities found = { .plus_two = false };
    const bs_format * f = bs_format_of(s->type);
    const uint8_t * block = s->raw;
    uint64_t both_bits = 0;
    const int64_t rows = can_be_odd(s->type) ? s->rows : 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t col = 0; col < s->cols; col += f->weights, block += f->bytes) {
            for (int at = 0; at < f->weights / CODES_PER_BYTE; at += (int) sizeof(uint64_t)) {
                uint64_t word;
                memcpy(&word, block + f->codes_at + at, sizeof word);
                both_bits |= word & word >> 1;
            }
            found.split_scales |= col % BS_GROUP && stored_scale(f, block) != stored_scale(f, block - f->bytes);
        }
    }
    found.plus_two = both_bits & LOW_BIT_OF_EACH_CODE;
    return found;
}

static bool is_empty(const uint8_t * codes, int bytes) {
    return codes[0] == FOUR_ZERO_WEIGHTS && !memcmp(codes, codes + 1, (size_t) bytes - 1);
}

// Finds the scale that a row's weights share, if they do. Quantisers give a block of zeros a scale of its own.
static bool find_row_scale(const source * s, int64_t row, uint16_t * scale) {
    const bs_format * f = bs_format_of(s->type);
    const size_t row_bytes = bs_row_bytes(f, s->cols);
    const uint8_t *block = s->raw + (size_t) row * row_bytes, *end = block + row_bytes;
    *scale = stored_scale(f, block);
    while (block < end && stored_scale(f, block) == *scale) {
        block += f->bytes;
    }
    bool seen = false;
    for (int64_t g = 0; block < end && g < s->cols / BS_GROUP; g++) {
        const bs_group in = read_group(s, row, g);
        for (int half = 0; half < 2; half++) {
            if (is_empty(in.codes + half * GROUP_CODE_BYTES / 2, GROUP_CODE_BYTES / 2)) {
                continue;
            }
            if (seen && in.scale[half] != *scale) {
                return false;
            }
            seen = true;
            *scale = in.scale[half];
        }
    }
    return true;
}

static bool can_be_wide(const bs_config * config, int64_t cols) {
    return bs_kernels[config->kernel].has_wide_form && !config->encoding.varied && cols > BS_GROUP &&
           cols <= BS_MOST_WIDE_COLS && cols % BS_GROUP == 0;
}

// No wide form keeps a weight in one bit.
static bool can_be_wide_as(int type, const bs_config * config, int64_t cols) {
    return !bs_format_of(type)->is_signs && can_be_wide(config, cols);
}

static bool has_row_scales(const source * s) {
    uint16_t scale;
    for (int64_t row = 0; row < s->rows; row++) {
        if (!find_row_scale(s, row, &scale)) {
            return false;
        }
    }
    return true;
}

static const char * fallback_reason_for(int64_t cols, oddities found) {
    if (cols % BS_GROUP) {
        return "its width is an odd multiple of 64";
    }
    if (found.split_scales) {
        return "the halves of a group have different scales";
    }
    return found.plus_two ? "it has +2 codes" : NULL;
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
    const int layout = layout_for(config, type), if_odd = can_split_scales(type) ? BS_LANES_HALVES : BS_LANES;
    const size_t grouped = shape_of(config, layout, false, rows, cols).bytes;
    const size_t wide = shape_of(config, layout, can_be_wide_as(type, config, cols), rows, cols).bytes;
    const size_t odd = can_be_odd(type) ? shape_of(config, if_odd, false, rows, cols).bytes : 0;
    return BS_MAX(BS_MAX(grouped, wide), odd);
}

// For a matrix of `rows` rows that has the oddities and the scales of `s`.
static bs_matrix laid_out(const bs_config * config, const source * s, int64_t rows) {
    const int type = s->type;
    const int64_t cols = s->cols;
    assert(bs_format_of(type) && rows > 0 && cols > 0 && cols % bs_format_of(type)->weights == 0);
    const bool in_place = bs_kernel_reads_in_place(config->kernel);
    oddities found = in_place ? (oddities){ .plus_two = true } : scan(s);
    const bool wide = can_be_wide_as(type, config, cols) && has_row_scales(s);
    found.split_scales &= !wide;
    const char * fallback_reason = bs_kernels[config->kernel].takes_any ? NULL : fallback_reason_for(cols, found);
    bs_config runs = *config;
    runs.kernel = fallback_reason ? BS_KERNEL_int8 : config->kernel;
    bs_matrix m = shape_of(&runs, found.split_scales ? BS_LANES_HALVES : layout_for(&runs, type), wide, rows, cols);
    m.fallback_reason = fallback_reason;
    m.plus_two = found.plus_two;
    m.split_scales = found.split_scales;
    m.type = type;
    m.stored_row_bytes = bs_row_bytes(bs_format_of(type), cols);
    if (in_place) {
        m.block_bytes = bs_row_bytes(bs_format_of(type), TILE_ROWS * BS_GROUP);
        m.bytes = (size_t) rows * m.stored_row_bytes;
    }
    return m;
}

void bs_describe(bs_matrix * m, const bs_config * config, int type, const void * sample, int64_t sample_rows,
                 int64_t rows, int64_t cols) {
    *m = laid_out(config, &(source){ .type = type, .raw = sample, .rows = sample_rows, .cols = cols }, rows);
}

void bs_lay_out_experts(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols,
                        int64_t experts, void * packed) {
    assert(bs_kernel_reads_in_place(config->kernel) || BS_IS_ALIGNED(packed, BS_ALIGN));
    bs_describe(m, config, type, raw, experts * rows, rows, cols);
    m->data = packed;
    m->experts = experts;
    m->slices = experts > 1 ? 1 : m->slices;  // a team shares out experts and their tiles
}

void bs_lay_out(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols,
                void * packed) {
    bs_lay_out_experts(m, config, type, raw, rows, cols, 1, packed);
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

static void fill_tile(const bs_matrix * m, const source * s, int64_t tile) {
    for (int g = 0; g < m->groups; g++) {
        bs_group rows[MAX_TILE_ROWS];
        for (int row = 0; row < m->tile_rows; row++) {
            rows[row] = read_group(s, tile * m->tile_rows + row, g);
        }
        bs_layout_of(m)->pack(m, tile * m->groups + g, rows);
    }
    for (int64_t row = tile * m->tile_rows; m->wide && row < BS_MIN((tile + 1) * m->tile_rows, m->rows); row++) {
        uint16_t scale;
        find_row_scale(s, row, &scale);
        bs_row_scales(m)[row] = bs_half_to_float(scale);
    }
}

void bs_fill(const bs_matrix * m, int type, const void * raw, int share, int shares) {
    assert(share >= 0 && share < shares);
    const size_t stored_bytes = (size_t) m->rows * bs_row_bytes(bs_format_of(type), m->cols);
    if (!bs_layout_of(m)->pack) {
        const size_t bytes = (size_t) m->experts * stored_bytes;
        const size_t first = bytes * (size_t) share / (size_t) shares,
                     end = bytes * (size_t) (share + 1) / (size_t) shares;
        memcpy(m->data + first, (const char *) raw + first, end - first);
        return;
    }
    const int64_t tiles = m->experts * m->tiles;
    for (int64_t tile = tiles * share / shares; tile < tiles * (share + 1) / shares; tile++) {
        const int64_t expert = tile / m->tiles;
        const bs_matrix own = bs_expert_of(m, expert);
        const uint8_t * stored = (const uint8_t *) raw + (size_t) expert * stored_bytes;
        fill_tile(&own, &(source){ .type = type, .raw = stored, .rows = m->rows, .cols = m->cols }, tile % m->tiles);
    }
}

void bs_pack(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols,
             void * packed) {
    bs_lay_out(m, config, type, raw, rows, cols, packed);
    bs_fill(m, type, raw, 0, 1);
}
