// From GGUF blocks to the layouts of internal.h.
#include "../simd/bytes16.h"

#include "../formats/blocks.h"

// 128 weights of one row, in PQ2_0's order, with a scale for each half.
typedef struct {
    uint8_t codes[32];
    uint16_t scale[2];
} group;

typedef struct {
    int type;
    const char * raw;
    int64_t rows, cols;
} source;

#define ZERO_CODES 0x55

static group read_group(const source * s, int64_t row, int64_t g) {
    group out = { .scale = { 0, 0 } };
    memset(out.codes, ZERO_CODES, sizeof out.codes);
    if (row >= s->rows) return out;
    if (s->type == BS_Q2_0) {
        const bs_q2_0 * b = (const bs_q2_0 *) s->raw + row * (s->cols / 64) + 2 * g;
        memcpy(out.codes, b[0].codes, 16);
        out.scale[0] = out.scale[1] = b[0].d;
        if (BS_GROUP * (g + 1) <= s->cols) {
            memcpy(out.codes + 16, b[1].codes, 16);
            out.scale[1] = b[1].d;
        }
    } else if (s->type == BS_PQ2_0) {
        const bs_pq2_0 * b = (const bs_pq2_0 *) s->raw + row * (s->cols / BS_GROUP) + g;
        memcpy(out.codes, b->codes, 32);
        out.scale[0] = out.scale[1] = b->d;
    } else {
        const bs_ptq1_0 * b = (const bs_ptq1_0 *) s->raw + row * (s->cols / BS_GROUP) + g;
        uint8_t digits[BS_GROUP];
        uint32_t four[32];
        bs_ptq1_0_codes(b, digits);
        memcpy(four, digits, sizeof four);
        for (int i = 0; i < 32; i++) out.codes[i] = (uint8_t) (four[i] | four[i] >> 6 | four[i] >> 12 | four[i] >> 18);
        out.scale[0] = out.scale[1] = b->d;
    }
    return out;
}

static void scan(const source * s, bool * plus_two, bool * halves) {
    uint64_t threes = 0;
    *halves = false;
    for (int64_t row = 0; row < s->rows && s->type != BS_PTQ1_0; row++) {
        for (int64_t g = 0; g < BS_CEIL(s->cols, BS_GROUP); g++) {
            const group in = read_group(s, row, g);
            uint64_t w[4];
            memcpy(w, in.codes, sizeof w);
            for (int i = 0; i < 4; i++) threes |= w[i] & w[i] >> 1;
            *halves |= in.scale[0] != in.scale[1];
        }
    }
    *plus_two = threes & 0x5555555555555555;
}

static void transpose_bits(bytes16 x[8]) {
    BS_UNROLL for (int shift = 1; shift < 8; shift *= 2) {
        const uint8_t mask = shift == 1 ? 0x55 : shift == 2 ? 0x33 : 0x0f;
        BS_UNROLL for (int i = 0; i < 8; i++) {
            if (i & shift) continue;
            const bytes16 swap = ((bytes16) ((words8) x[i] >> shift) ^ x[i + shift]) & mask;
            x[i + shift] ^= swap;
            x[i] ^= (bytes16) ((words8) swap << shift);
        }
    }
}

static void transpose_bytes(bytes16 x[16]) {
    BS_UNROLL for (int pass = 0; pass < 4; pass++) {
        bytes16 y[16];
        BS_UNROLL for (int i = 0; i < 8; i++) {
            y[2 * i] = ZIP_LOW8(x[i], x[i + 8]);
            y[2 * i + 1] = ZIP_HIGH8(x[i], x[i + 8]);
        }
        memcpy(x, y, sizeof y);
    }
}

static void pack_sliced(const group * in, int rows, char * out) {
    const int plane_bytes = rows / 8;
    for (int half = 0; half < 2; half++) {
        for (int lane = 0; lane < plane_bytes / 16; lane++) {
            bytes16 planes[8][16];   // [column within a code byte, sign][byte of the lane], over 16 code bytes
            for (int byte = 0; byte < 16; byte++) {
                bytes16 x[8];
                for (int i = 0; i < 8; i++) {
                    memcpy(x + i, in[plane_bytes * i + plane_bytes / 4 * (byte / 4) + 4 * lane + byte % 4].codes + 16 * half, 16);
                }
                transpose_bits(x);
                for (int c = 0; c < 4; c++) {
                    planes[2 * c][byte] = x[2 * c + 1];
                    planes[2 * c + 1][byte] = ~(x[2 * c] | x[2 * c + 1]);
                }
            }
            for (int p = 0; p < 8; p++) {
                transpose_bytes(planes[p]);
                for (int j = 0; j < 16; j++) {
                    memcpy(out + (2 * (64 * half + 4 * j) + p) * plane_bytes + 16 * lane, planes[p] + j, 16);
                }
            }
        }
    }
    for (int row = 0; row < rows; row++) memcpy(out + 2 * BS_GROUP * plane_bytes + 2 * row, in[row].scale, 2);
}

static void pack_lanes(const group * in, bs_lanes_block out, int spans) {
    for (int row = 0; row < TILE_ROWS; row++) {
        uint32_t w[8];
        memcpy(w, in[row].codes, sizeof w);
        for (int c = 0; c < 8; c++) {   // transpose 4 x 4 codes
            uint32_t swap = (w[c] ^ w[c] >> 6) & 0x00cc00cc;
            w[c] ^= swap ^ swap << 6;
            swap = (w[c] ^ w[c] >> 12) & 0x0000f0f0;
            w[c] ^= swap ^ swap << 12;
        }
        for (int c = 0; c < 8; c++) memcpy(bs_lanes_codes(&out, c, row), w + c, 4);
        for (int span = 0; span < spans; span++) out.scale[span * TILE_ROWS + row] = in[row].scale[span];
    }
}

static uint64_t even_bits(uint64_t x) {
    x &= 0x5555555555555555;
    x = (x | x >> 1) & 0x3333333333333333;
    x = (x | x >> 2) & 0x0f0f0f0f0f0f0f0f;
    x = (x | x >> 4) & 0x00ff00ff00ff00ff;
    x = (x | x >> 8) & 0x0000ffff0000ffff;
    return (x | x >> 16) & 0xffffffff;
}

static void pack_masks(const group * in, bs_masks_block * out) {
    for (int row = 0; row < TILE_ROWS; row++) {
        for (int half = 0; half < 2; half++) {
            uint64_t w[2];
            memcpy(w, in[row].codes + 16 * half, sizeof w);
            const uint64_t low = even_bits(w[0]) | even_bits(w[1]) << 32;
            const uint64_t high = even_bits(w[0] >> 1) | even_bits(w[1] >> 1) << 32;
            out->nonzero[half][row] = ~low;
            out->negative[half][row] = ~(low | high);
        }
        out->scale[row] = in[row].scale[0];
    }
}

static void pack_bytes(const group * in, bs_bytes_block * out) {
    for (int row = 0; row < TILE_ROWS; row++) {
        for (int j = 0; j < 32; j++) out->codes[j][row % 16 * 4 + row / 16] = in[row].codes[j];
        out->scale[row] = in[row].scale[0];
    }
}

// Cuts along the width until there are JOBS jobs, where the shape allows. It must not depend on the team or the CPU.
static int slices_of(int64_t tiles, int groups) {
    enum { JOBS = 32 };
    return (int) BS_MAX(1, BS_MIN(BS_CEIL(JOBS, tiles), groups / 2));
}

static bs_matrix shape_of(int isa, int layout, int64_t rows, int64_t cols) {
    static const size_t BLOCK_BYTES[] = {
        [BS_LANES] = TILE_ROWS * sizeof(bs_pq2_0), [BS_LANES_HALVES] = TILE_ROWS * 2 * sizeof(bs_q2_0),
        [BS_MASKS] = sizeof(bs_masks_block), [BS_BYTES] = sizeof(bs_bytes_block),
    };
    bs_matrix m = { .layout = layout, .rows = rows, .cols = cols, .tile_rows = TILE_ROWS, .block_bytes = BLOCK_BYTES[layout] };
    if (layout == BS_SLICED) {
        m.tile_rows = bs_tier_of(isa)->sliced_rows;
        m.block_bytes = (size_t) m.tile_rows * sizeof(bs_pq2_0);
    }
    m.tiles = BS_CEIL(rows, m.tile_rows);
    m.groups = (int) BS_CEIL(cols, BS_GROUP);
    m.slices = slices_of(BS_CEIL(rows, layout == BS_SLICED ? MAX_SLICED_ROWS : TILE_ROWS), m.groups);
    return m;
}

static size_t bytes_of(bs_matrix m) { return (size_t) m.tiles * (size_t) m.groups * m.block_bytes; }

size_t bs_packed_bytes(const bs_config * config, int type, int64_t rows, int64_t cols) {
    const size_t wanted = bytes_of(shape_of(config->isa, bs_layout_of(config->kernel), rows, cols));
    const size_t detour = bytes_of(shape_of(config->isa, type == BS_Q2_0 ? BS_LANES_HALVES : BS_LANES, rows, cols));
    return BS_MAX(wanted, detour);
}

void bs_lay_out(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols, void * packed) {
    const source s = { type, raw, rows, cols };
    bool plus_two, halves;
    scan(&s, &plus_two, &halves);

    const char * detour = NULL;
    if (!bs_kernel_takes_any(config->kernel)) {
        detour = cols % BS_GROUP ? "its width is an odd multiple of 64"
               : halves          ? "the halves of a group have different scales"
               : plus_two        ? "it has +2 codes" : NULL;
    }
    const int kernel = detour ? BS_INT8 : config->kernel;
    *m = shape_of(config->isa, halves ? BS_LANES_HALVES : bs_layout_of(kernel), rows, cols);
    m->config = *config;
    m->config.kernel = kernel;
    m->detour = detour;
    m->data = packed;
}

void bs_fill(const bs_matrix * m, int type, const void * raw, int share, int shares) {
    const source s = { type, raw, m->rows, m->cols };
    const int64_t first = m->tiles * share / shares, end = m->tiles * (share + 1) / shares;
    for (int64_t tile = first; tile < end; tile++) {
        for (int g = 0; g < m->groups; g++) {
            char * block = bs_block_at(m, tile * m->groups + g);
            group in[MAX_SLICED_ROWS];
            for (int row = 0; row < m->tile_rows; row++) in[row] = read_group(&s, tile * m->tile_rows + row, g);
            if (m->layout == BS_SLICED) pack_sliced(in, m->tile_rows, block);
            else if (m->layout == BS_MASKS) pack_masks(in, (bs_masks_block *) block);
            else if (m->layout == BS_BYTES) pack_bytes(in, (bs_bytes_block *) block);
            else pack_lanes(in, bs_lanes_at(m, tile * m->groups + g), bs_spans(m));
        }
    }
}

void bs_pack(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols, void * packed) {
    bs_lay_out(m, config, type, raw, rows, cols, packed);
    bs_fill(m, type, raw, 0, 1);
}
