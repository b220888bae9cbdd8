// How kernels want weights. A packed matrix is one block for each tile of rows and group of columns, numbered in that
// order. Rows past the end of the matrix hold zeros.
#pragma once

#include "../core/fetch.h"
#include "../formats/format.h"

enum bs_layout {
#define BS_LAYOUT(symbol, ...) symbol,
#include "../layouts.def"
#undef BS_LAYOUT
};

typedef struct {
    int rows, code_bytes;  // of a block
    int slice_rows;        // the height that slices are chosen for; layouts that share it sum in the same order
    int spans;             // runs of a group's columns, each with its own scale
    int job_tokens;        // the most in one job, so that their sums stay in cache

    // Writes one block from one group of each of its tile's rows.
    void (*pack)(const bs_matrix * m, int64_t block, const bs_group * rows);

    // Optional: changes `tile_rows` and `block_bytes`, where they depend on the instruction set.
    void (*reshape)(bs_matrix * m);

    // Fetches one of `parts` parts of what a job that starts at `block` reads before its own prefetches arrive.
    void (*fetch_start)(const bs_matrix * m, int64_t block, int part, int parts);

    // Optional: reads a block that was never prefetched, if the kernel's own order would defeat the hardware.
    void (*bring_in)(const bs_matrix * m, int64_t block);
} bs_layout_descriptor;

extern const bs_layout_descriptor bs_layouts[];

BS_INLINE const bs_layout_descriptor * bs_layout_of(const bs_matrix * m) { return bs_layouts + m->layout; }

enum {
    TILE_ROWS = 64,  // of most layouts; the height of BS_SLICED depends on the instruction set
    BASE_3_ROWS = 80,
    MAX_TILE_ROWS = 512,
};

BS_INLINE char * bs_block_at(const bs_matrix * m, int64_t block) { return m->data + (size_t) block * m->block_bytes; }

BS_INLINE bs_matrix bs_expert_of(const bs_matrix * stack, int64_t expert) {
    bs_matrix m = *stack;
    m.data += (size_t) expert * (m.layout == BS_AS_STORED ? m.bytes : BS_PAD(m.bytes));
    m.experts = 1;
    return m;
}

// A wide matrix has no scales in its blocks. One for each row follows the last block.
BS_INLINE float * bs_row_scales(const bs_matrix * m) { return (float *) bs_block_at(m, m->tiles * m->groups); }

// For a `fetch_start`: that part of the first `bytes`, where `fetch` takes the line that is read so many lines on.
BS_INLINE void fetch_part(const bs_matrix * m, int64_t block, size_t bytes, int part, int parts,
                          void (*fetch)(const bs_matrix * m, int64_t block, size_t line)) {
    enum { ASK_AGAIN_AFTER = FETCH_AHEAD / 2 / CACHE_LINE };  // lines; a busy core drops prefetches
    const size_t lines = bytes / CACHE_LINE, each = BS_CEIL(lines, (size_t) parts);
    for (size_t line = each * (size_t) part; line < BS_MIN(each * (size_t) (part + 1), lines); line++) {
        fetch(m, block, line);
        if (line >= ASK_AGAIN_AFTER) {
            fetch(m, block, line - ASK_AGAIN_AFTER);
        }
    }
}

BS_INLINE void fetch_block_line(const bs_matrix * m, int64_t block, size_t line) {
    fetch_to_l2(bs_block_at(m, block) + line * CACHE_LINE);
}

// The functions that layouts.def names.
typedef void bs_packer(const bs_matrix * m, int64_t block, const bs_group * rows);
typedef void bs_start_fetcher(const bs_matrix * m, int64_t block, int part, int parts);
bs_packer bs_pack_sliced, bs_pack_lanes, bs_pack_sign_lanes, bs_pack_base_3, bs_pack_masks, bs_pack_bytes, bs_pack_rows,
    bs_pack_columns;
bs_start_fetcher bs_fetch_sliced_start, bs_fetch_lanes_start, bs_fetch_blocks_start;
void bs_reshape_sliced(bs_matrix * m);
void bs_bring_in_sliced(const bs_matrix * m, int64_t block);
