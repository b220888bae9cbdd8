// BS_MASKS is the brief's W_nonzero and W_negative, as two Tile64 halves. Bit j is the half's column j.
#pragma once

#include "layouts.h"

typedef struct {
    uint64_t nonzero[2][TILE_ROWS];
    uint64_t negative[2][TILE_ROWS];
    uint16_t scale[TILE_ROWS];
} bs_masks_block;

BS_INLINE bs_masks_block * bs_masks_at(const bs_matrix * m, int64_t block) {
    assert(m->layout == BS_MASKS && m->block_bytes == sizeof(bs_masks_block));
    return (bs_masks_block *) bs_block_at(m, block);
}
