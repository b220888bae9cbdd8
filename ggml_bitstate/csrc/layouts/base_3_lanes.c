#include "base_3_lanes.h"

// From numbers n whose digits are the codes, to 256 / 243 of n - 121, rounded. That adds about 13 / 243 of each.
BS_INLINE bytes16 fractions_of(bytes16 numbers) {
    enum { TIMES = 219, PLUS = 113, SHIFT = 12, LESS = 127 };  // exact for all 243
    const words8 even = (((words8) numbers & UINT8_MAX) * TIMES + PLUS) >> SHIFT;
    const words8 odd = (((words8) numbers >> 8) * TIMES + PLUS) >> SHIFT;
    return numbers + (bytes16) (even | odd << 8) - (uint8_t) LESS;
}

// One lane's bytes for 16 steps from `first_step` on, with four steps in each vector.
BS_INLINE void steps_of_lane(const bs_group * first_row, unsigned first_step, bytes16 steps[CODES_PER_BYTE]) {
    BS_UNROLL
    for (int column = 0; column < CODES_PER_BYTE; column++) {
        bytes16 numbers = { 0 };
        BS_UNROLL
        for (int digit = 0; digit < BYTE_DIGITS; digit++) {
            const bytes16 codes = load_bytes(first_row[LINE_ROWS * digit].codes + first_step);
            numbers = (bytes16) ((words8) numbers * 3) + bits_at(codes, 2 * column, 3);
        }
        steps[column] = fractions_of(numbers);
    }
    zip_four(steps);
}

void bs_pack_base_3(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const bs_lanes_block out = bs_lanes_at(m, block);
    for (unsigned first_step = 0; first_step < GROUP_CODE_BYTES; first_step += sizeof(bytes16)) {
        for (unsigned lane = 0; lane < LINE_ROWS; lane += VECTOR_LANES) {
            bytes16 steps[VECTOR_LANES][CODES_PER_BYTE];
            for (unsigned i = 0; i < VECTOR_LANES; i++) {
                steps_of_lane(rows + lane + i, first_step, steps[i]);
            }
            BS_UNROLL
            for (unsigned four = 0; four < CODES_PER_BYTE; four++) {
                bytes16 lanes[VECTOR_LANES] = { steps[0][four], steps[1][four], steps[2][four], steps[3][four] };
                transpose_lanes(lanes);
                BS_UNROLL
                for (unsigned i = 0; i < VECTOR_LANES; i++) {
                    store_bytes(bs_base_3_codes(&out, first_step + VECTOR_LANES * four + i, lane), lanes[i]);
                }
            }
        }
    }
    bs_pack_lane_scales(m, &out, rows);
}
