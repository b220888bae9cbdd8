// BS_BASE_3 holds five weights in a byte, and so takes 27.6 bytes for a group of a row. The five are one column's, in
// rows 16 apart: a tile has 80 rows, and its codes fill the same 32 lines as a block of lanes.h, in the same streams.
//
// Line `step` has columns 4 step to 4 step + 3, as the bytes of 16 lanes. A byte is signed: it is 256 times the
// fraction whose balanced base-3 digits are the weights of rows lane, lane + 16, and so on, rounded. So it is never
// -128.
#pragma once

#include "lanes.h"

enum { BYTE_DIGITS = BASE_3_ROWS / LINE_ROWS };

BS_INLINE char * bs_base_3_codes(const bs_lanes_block * block, unsigned step, unsigned lane) {
    return bs_lanes_line(block, step % STREAMS, step / STREAMS) + lane * sizeof(uint32_t);
}
