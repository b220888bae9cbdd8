#include "masks.h"

// Bit 2 j goes to bit j: each step closes the gaps between neighbouring runs, which doubles their length.
static uint64_t even_bits(uint64_t x) {
    x &= 0x5555555555555555;
    x = (x | x >> 1) & 0x3333333333333333;
    x = (x | x >> 2) & 0x0f0f0f0f0f0f0f0f;
    x = (x | x >> 4) & 0x00ff00ff00ff00ff;
    x = (x | x >> 8) & 0x0000ffff0000ffff;
    return (x | x >> 16) & 0xffffffff;
}

void bs_pack_masks(const bs_matrix * m, int64_t block, const bs_group * rows) {
    bs_masks_block * out = bs_masks_at(m, block);
    for (int row = 0; row < TILE_ROWS; row++) {
        for (int half = 0; half < 2; half++) {
            uint64_t codes[2];
            memcpy(codes, rows[row].codes + sizeof codes * half, sizeof codes);
            const uint64_t zero = even_bits(codes[0]) | even_bits(codes[1]) << 32;                // code 1
            const uint64_t positive = even_bits(codes[0] >> 1) | even_bits(codes[1] >> 1) << 32;  // code 2
            out->nonzero[half][row] = ~zero;
            out->negative[half][row] = ~(zero | positive);
        }
        out->scale[row] = rows[row].scale[0];
    }
}
