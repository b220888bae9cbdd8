// BS_SLICED stores each column of a tile as one signed digit for each row, in two bit planes. BS_SIGN_PLANES has
// the plus planes alone.
#pragma once

#include "../simd/simd.h"
#include "layouts.h"

enum {
    PLANE_BYTES = BS_MAX(32, VECTOR_BYTES),  // no wider than need be, so that a block and its sums fit L1 together
    SLICED_ROWS = 8 * PLANE_BYTES,
    PARTS = PLANE_BYTES / VECTOR_BYTES,  // vectors in a plane
};

// digit = plus - minus. The alignment makes each plane's address the other's XOR PLANE_BYTES.
typedef struct {
    _Alignas(2 * PLANE_BYTES) uint8_t plus[PLANE_BYTES];
    uint8_t minus[PLANE_BYTES];
} digit;

// A block has its columns, and then a scale for each row. Bit i of a plane's byte 16 l + 4 k + e belongs to row
// i PLANE_BYTES + k PLANE_BYTES / 4 + 4 l + e. That is the order in which the kernel's transposes and interleaves emit
// rows, so its output needs no shuffle.
BS_INLINE size_t columns_bytes(int column_planes) { return (size_t) (BS_GROUP * column_planes * PLANE_BYTES); }

BS_INLINE size_t sliced_bytes(int column_planes) {
    return columns_bytes(column_planes) + SLICED_ROWS * sizeof(uint16_t);
}

// A wide matrix has no scales here. In their place is a column of zeros, for the wiring to fill its gaps with.
typedef struct {
    digit column[BS_GROUP];
    digit zeros;
} wide_block;

BS_INLINE const wide_block * wide_at(const bs_matrix * m, int64_t block) {
    assert(m->layout == BS_SLICED && m->tile_rows == SLICED_ROWS && m->block_bytes == sizeof(wide_block));
    return (const wide_block *) bs_block_at(m, block);
}

BS_INLINE const char * sliced_at(const bs_matrix * m, int64_t block, int column_planes) {
    (void) column_planes;
    assert(m->layout == (column_planes == 1 ? BS_SIGN_PLANES : BS_SLICED));
    assert(m->tile_rows == SLICED_ROWS && m->block_bytes == sliced_bytes(column_planes));
    return bs_block_at(m, block);
}
