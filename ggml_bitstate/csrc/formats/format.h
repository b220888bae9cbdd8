// How a file stores weights. A block has one fp16 scale, and a weight is (code - 1) * scale.
#pragma once

#include "../simd/bytes16.h"

typedef struct {
    int type_id;         // ggml's
    int file_type;       // general.file_type
    int weights, bytes;  // of a block; `weights` is 64, or a multiple of 128
    int scale_at;        // bytes into the block
    int codes_at;
    int largest_code;   // 3, which is +2, or 2
    bool in_base_3;     // five weights a byte, and not four
    bool is_signs;      // one bit a weight, which is never zero
    const char * tags;  // in published file names, the best first

    // Writes 128 codes of a block, or all if it has fewer, from weight `first` on, in the order of two_bits.h.
    void (*coding)(const uint8_t * stored, int first, int count, uint8_t * codes);
} bs_format;

const bs_format * bs_format_at(int index);  // in the order of formats.def; null past the last
const bs_format * bs_format_of(int type);   // null if it is none of ours

enum { CODES_PER_BYTE = 4, GROUP_CODE_BYTES = BS_GROUP / CODES_PER_BYTE };

BS_INLINE size_t bs_row_bytes(const bs_format * f, int64_t cols) { return (size_t) (cols / f->weights * f->bytes); }

// What a format may hold that most kernels cannot represent.
BS_INLINE bool can_split_scales(const bs_format * f) { return f->weights < BS_GROUP; }
BS_INLINE bool can_be_odd(const bs_format * f) { return f->largest_code > 2 || can_split_scales(f); }

// Exchanges the bits under `mask` with those `distance` above them.
BS_INLINE lanes4 swap_within(lanes4 x, uint32_t mask, int distance) {
    const lanes4 differ = (x ^ x >> distance) & mask;
    return x ^ differ ^ differ << distance;
}

// Each four bytes of four codes: first within each 2 x 2 square, then the squares themselves.
BS_INLINE bytes16 transpose_codes(bytes16 x) {
    return (bytes16) swap_within(swap_within((lanes4) x, 0x00cc00cc, 6), 0x0000f0f0, 12);
}

// 128 weights of one row, as every format is read and every layout is written.
typedef struct {
    uint8_t codes[GROUP_CODE_BYTES];  // in the order of two_bits.h; for BS_SIGN_LANES, the signs as they are stored
    uint16_t scale[2];                // of each half
} bs_group;
