// What the kernels, the packer and the scheduler share: packed layouts and the table of functions.
#pragma once

#include "../include/bitstate.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define BS_INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define BS_UNROLL _Pragma("clang loop unroll(full)")   // given a count, Clang unrolls before it knows the bounds
#else
#define BS_UNROLL _Pragma("GCC unroll 16")
#endif
#define BS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define BS_CEIL(a, b) (((a) + (b) - 1) / (b))
#define BS_PAD(n) (BS_CEIL(n, BS_ALIGN) * BS_ALIGN)

// A packed matrix is one block for each tile and group, numbered in that order; rows past the end of the matrix hold zeros.
enum bs_layout { BS_SLICED, BS_LANES, BS_LANES_HALVES, BS_MASKS, BS_BYTES };

#define FETCH_AHEAD 8192   // bytes between a prefetch into L2 and its use

#define MAX_SLICED_ROWS 512   // sliced.h has its own block, whose height depends on the instruction set
#define TILE_ROWS 64          // of the other layouts

// BS_LANES stores the blocks' codes as four arrays, and their scales as a fifth: one core reads several streams faster
// than one. BS_LANES_HALVES has a scale for each 64 columns.
enum { STREAMS = 4, PIECE_BYTES = TILE_ROWS * BS_GROUP / 4 / STREAMS };

typedef struct {
    char * piece;       // of the first stream
    size_t stream_bytes;
    uint16_t * scale;   // [span][row]
} bs_lanes_block;

BS_INLINE int bs_spans(const bs_matrix * m) { return m->layout == BS_LANES_HALVES ? 2 : 1; }

BS_INLINE bs_lanes_block bs_lanes_at(const bs_matrix * m, int64_t block) {
    const size_t stream_bytes = (size_t) (m->tiles * m->groups) * PIECE_BYTES;
    uint16_t * scales = (uint16_t *) (m->data + STREAMS * stream_bytes);
    return (bs_lanes_block) { m->data + block * PIECE_BYTES, stream_bytes, scales + block * bs_spans(m) * TILE_ROWS };
}

BS_INLINE size_t bs_lanes_row(unsigned row) { return row / 16 * 128 + row % 16 * 4; }

// Four bytes for each row. Bits 2 s and 2 s + 1 of byte b hold weight + 1 for column 16 c + 4 s + b.
BS_INLINE char * bs_lanes_codes(const bs_lanes_block * block, unsigned c, unsigned row) {
    return block->piece + c % STREAMS * block->stream_bytes + c / STREAMS * 64 + bs_lanes_row(row);
}

BS_INLINE char * bs_block_at(const bs_matrix * m, int64_t block) { return m->data + (size_t) block * m->block_bytes; }

// The brief's W_nonzero and W_negative, as two Tile64 halves.
typedef struct { uint64_t nonzero[2][TILE_ROWS], negative[2][TILE_ROWS]; uint16_t scale[TILE_ROWS]; } bs_masks_block;

// codes[j][4 r + k] is code byte j, in PQ2_0's order, of row 16 k + r.
typedef struct { uint8_t codes[32][TILE_ROWS]; uint16_t scale[TILE_ROWS]; } bs_bytes_block;

enum bs_kernel {
    BS_F32, BS_BITSTATE, BS_FINE, BS_INT8, BS_DECODED, BS_DIRECT8, BS_TILE64, BS_HISTOGRAM, BS_HISTOGRAM_LOCAL, BS_LNS,
    BS_INT8_LOOKUP, BS_INT8_SELECT, BS_INT8_BITSERIAL, BS_KERNELS
};

// F[p] = 2^((p - 2) / 8), times the 16-bit factor that rounds all eight best (to 7e-6).
#define F_ONE 20132
static const int16_t F_FIXED[8] = { 16929, 18461, 20132, 21954, 23941, 26108, 28471, 31048 };
static const float F_FLOAT[8] = { 0.8408964153f, 0.9170040432f, 1.0f, 1.0905077327f,
                                  1.1892071150f, 1.2968395547f, 1.4142135624f, 1.5422108254f };

#define LNS8_FLOOR 64   // the smallest code that the encoder emits
#define LNS_MAX_BITS 12

// Fixed-point logarithms, in codes times 2^bits.
typedef struct {
    int bits, reach;               // kappa is zero from diff = reach on
    int32_t fold[BS_GROUP + 1];    // 8 log2(n)
    const int32_t * kappa;         // [2 * diff + signs differ]
    const float * linear;          // 2^(lambda / 8) over one band
} bs_lns_tables;

// One block times `tokens` prepared activation groups, added to y[token][tile_rows].
typedef struct {
    const bs_matrix * m;
    int64_t index;        // of the block
    const char * block;   // where it lies, in the layouts that keep it in one piece
    const char * states;
    int tokens;
    float * y;
    void * scratch;
    int32_t * integers;
    bs_probe * probe;
} bs_call;

typedef struct {
    size_t state_bytes, scratch_bytes;
    void (*encode)(const float * x, int dial, bs_codes * codes);   // null: the state is x itself
    void (*build)(const bs_codes * codes, void * state);           // once per activation group
    void (*run)(const bs_call * call);
    void (*inspect)(const bs_call * call);                         // the same, with call->probe and call->integers
} bs_functions;

typedef struct {
    uint32_t needs;   // bs_cpu_feature bits
    bs_functions kernel[BS_KERNELS];
    int sliced_rows;
    void (*encode_planes)(const float * w, int64_t cols, float scale, int8_t * high, int8_t * low);
    void (*digit_dots)(const int8_t * digits, int64_t cols, int64_t rows, const int16_t * h, int64_t * dots);
    uint64_t (*read)(const char * memory, size_t bytes, int streams, size_t ahead);
} bs_tier;

const bs_tier * bs_tier_of(int isa);
int bs_layout_of(int kernel);

BS_INLINE void bs_barrier(const bs_team * team) {
    if (team->nth > 1) team->barrier(team->context);
}

// Charges the time since the last lap to `stage`.
BS_INLINE void bs_lap(bs_probe * probe, int stage) {
    if (probe) {
        const uint64_t now = bs_ticks();
        probe->ticks[stage] += now - probe->mark;
        probe->mark = now;
    }
}

BS_INLINE uint32_t bits_of(float f) { uint32_t u; memcpy(&u, &f, 4); return u; }
BS_INLINE float float_of(uint32_t u) { float f; memcpy(&f, &u, 4); return f; }

BS_INLINE float bs_half_to_float(uint16_t h) {
    const uint32_t magnitude = bits_of(float_of((uint32_t) (h & 0x7fff) << 13) * 0x1p112f);
    return float_of(magnitude | ((h & 0x7c00) == 0x7c00 ? 0x7f800000u : 0) | (uint32_t) (h & 0x8000) << 16);
}

// The largest magnitude; NaN if any value is not finite.
BS_INLINE float peak_of(const float * x, int64_t n) {
    int32_t peak = 0;
    for (int64_t j = 0; j < n; j++) {
        const int32_t magnitude = (int32_t) (bits_of(x[j]) & 0x7fffffff);
        peak = BS_MAX(peak, magnitude);
    }
    return peak < 0x7f800000 ? float_of((uint32_t) peak) : NAN;
}
