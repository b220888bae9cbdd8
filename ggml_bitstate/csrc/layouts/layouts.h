// How kernels want weights. A packed matrix is one block for each tile of rows and group of columns, numbered in that
// order. Rows past the end of the matrix hold zeros.
#pragma once

#include "../formats/format.h"

enum bs_layout {
    BS_SLICED,        // sliced.h
    BS_LANES,         // lanes.h
    BS_LANES_HALVES,  // the same, with a scale for each 64 columns
    BS_BASE_3,        // base_3_lanes.h
    BS_MASKS,         // masks.h
    BS_BYTES,         // bytes.h
    BS_AS_STORED,     // the rows of a format, as a file has them
};

enum {
    TILE_ROWS = 64,  // of most layouts; the height of BS_SLICED depends on the instruction set
    BASE_3_ROWS = 80,
    MAX_TILE_ROWS = 512,
};

BS_INLINE char * bs_block_at(const bs_matrix * m, int64_t block) { return m->data + (size_t) block * m->block_bytes; }

// A wide matrix has no scales in its blocks. One for each row follows the last block.
BS_INLINE float * bs_row_scales(const bs_matrix * m) { return (float *) bs_block_at(m, m->tiles * m->groups); }

// Each writes one block from one group of each of its tile's rows.
void bs_pack_sliced(const bs_matrix * m, int64_t block, const bs_group * rows);
void bs_pack_lanes(const bs_matrix * m, int64_t block, const bs_group * rows);
void bs_pack_base_3(const bs_matrix * m, int64_t block, const bs_group * rows);
void bs_pack_masks(const bs_matrix * m, int64_t block, const bs_group * rows);
void bs_pack_bytes(const bs_matrix * m, int64_t block, const bs_group * rows);
