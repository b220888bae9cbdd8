#include "base_3_lanes.h"

// 256 / 243 of the number whose digits are the weights, from the number whose digits are the codes.
static uint8_t fraction_of(uint8_t number) {
    enum { NUMBERS = 3 * 3 * 3 * 3 * 3, ALL_ZERO_WEIGHTS = NUMBERS / 2 };
    enum { RAISE = 128 * NUMBERS };  // keeps the dividend positive, and adds 128 to the quotient
    const uint16_t dividend = (uint16_t) ((number - ALL_ZERO_WEIGHTS) * 256 + NUMBERS / 2 + RAISE);
    return (uint8_t) (dividend / NUMBERS - 128);
}

void bs_pack_base_3(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const bs_lanes_block out = bs_lanes_at(m, block);
    for (unsigned lane = 0; lane < LINE_ROWS; lane++) {
        uint8_t number[CODES_PER_BYTE][GROUP_CODE_BYTES] = { { 0 } };  // [column % 4][column / 4]
        for (unsigned digit = 0; digit < BYTE_DIGITS; digit++) {
            const uint8_t * codes = rows[lane + LINE_ROWS * digit].codes;
            BS_UNROLL
            for (int column = 0; column < CODES_PER_BYTE; column++) {
                for (int step = 0; step < GROUP_CODE_BYTES; step++) {
                    number[column][step] = (uint8_t) (3 * number[column][step] + (codes[step] >> 2 * column & 3));
                }
            }
        }
        uint8_t bytes[GROUP_CODE_BYTES][CODES_PER_BYTE];
        for (int step = 0; step < GROUP_CODE_BYTES; step++) {
            BS_UNROLL
            for (int column = 0; column < CODES_PER_BYTE; column++) {
                bytes[step][column] = fraction_of(number[column][step]);
            }
        }
        for (unsigned step = 0; step < GROUP_CODE_BYTES; step++) {
            memcpy(bs_base_3_codes(&out, step, lane), bytes[step], sizeof bytes[step]);
        }
    }
    for (int row = 0; !m->wide && row < BASE_3_ROWS; row++) {
        out.scale[row] = rows[row].scale[0];
    }
}
