#include "bytes.h"

void bs_pack_bytes(const bs_matrix * m, int64_t block, const bs_group * rows) {
    bs_bytes_block * out = bs_bytes_at(m, block);
    for (int row = 0; row < TILE_ROWS; row++) {
        for (int j = 0; j < GROUP_CODE_BYTES; j++) {
            out->codes[j][row % QUARTER_ROWS * 4 + row / QUARTER_ROWS] = rows[row].codes[j];
        }
        out->scale[row] = rows[row].scale[0];
    }
}
