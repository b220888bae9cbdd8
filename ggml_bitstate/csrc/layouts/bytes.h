// BS_BYTES gives each row a byte lane: codes[j][4 r + k] is code byte j, in the order of two_bits.h, of row 16 k + r.
#pragma once

#include "layouts.h"

enum { QUARTER_ROWS = TILE_ROWS / 4 };

typedef struct {
    uint8_t codes[GROUP_CODE_BYTES][TILE_ROWS];
    uint16_t scale[TILE_ROWS];
} bs_bytes_block;

BS_INLINE bs_bytes_block * bs_bytes_at(const bs_matrix * m, int64_t block) {
    assert(m->layout == BS_BYTES && m->block_bytes == sizeof(bs_bytes_block));
    return (bs_bytes_block *) bs_block_at(m, block);
}
