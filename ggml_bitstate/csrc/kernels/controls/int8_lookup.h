// `int8-lookup`: the control's sums by table lookup. A nibble holds two codes, and indexes a table of their 16 sums.
//
// Contract: it reads BS_BYTES, with weights of -1, 0 or +1 and one scale a group. Its sums are exact for any int8.
#pragma once

#include "../../layouts/bytes.h"
#include "../rows.h"

enum {
    LOOKUP_OFFSET = 256,  // is added to every sum, to keep it positive
    LOOKUP_LOW_BITS = 5,  // a sum is split in two, so that those of LOOKUP_RUN bytes can be added up in bytes
    LOOKUP_RUN = 4,
    LOOKUPS = 2 * GROUP_CODE_BYTES,  // for one row
};

typedef struct {
    _Alignas(16) uint8_t table[GROUP_CODE_BYTES][2][2][16];  // [code byte][nibble][low bits, the rest]
    float gain;
} lookup_state;

static void build_lookup(const bs_codes * codes, void * state) {
    // The two weights in each nibble. Code 3 does not occur.
    static const int16_t FIRST[16] = { -1, 0, 1, 0, -1, 0, 1, 0, -1, 0, 1, 0, -1, 0, 1, 0 };
    static const int16_t SECOND[16] = { -1, -1, -1, -1, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0 };
    lookup_state * s = state;
    s->gain = codes->gain;
    for (int byte = 0; byte < GROUP_CODE_BYTES; byte++) {
        for (int nibble = 0; nibble < 2; nibble++) {
            const int column = CODES_PER_BYTE * byte + 2 * nibble;
            const int16_t a = (int8_t) codes->code[column], b = (int8_t) codes->code[column + 1];
            for (int i = 0; i < 16; i++) {
                const uint16_t sum = (uint16_t) (FIRST[i] * a + SECOND[i] * b + LOOKUP_OFFSET);
                s->table[byte][nibble][0][i] = sum % (1 << LOOKUP_LOW_BITS);
                s->table[byte][nibble][1][i] = (uint8_t) (sum >> LOOKUP_LOW_BITS);
            }
        }
    }
}

BS_INLINE void int8_lookup(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const lookup_state * s = (const lookup_state *) call->states + token;
    const bs_bytes_block * block = bs_bytes_at(call->m, call->index);
    for (int first = 0; first < TILE_ROWS; first += VECTOR_BYTES) {
        vword sum[2] = { { 0 }, { 0 } };  // even and odd bytes
        for (int run = 0; run < GROUP_CODE_BYTES; run += LOOKUP_RUN) {
            vbyte low = { 0 }, high = { 0 };
            fetch_ahead(block->codes[run], LOOKUP_RUN + 1);  // the extra lines reach the scales
            BS_UNROLL
            for (int byte = run; byte < run + LOOKUP_RUN; byte++) {
                BS_UNROLL
                for (int nibble = 0; nibble < 2; nibble++) {
                    const vint index =
                        shift_down(load(block->codes[byte] + first), 4 * nibble) & splat_bytes(LOW_NIBBLE);
                    low += (vbyte) lookup16(s->table[byte][nibble][0], index);
                    high += (vbyte) lookup16(s->table[byte][nibble][1], index);
                }
            }
            sum[0] += ((vword) low & UINT8_MAX) + (((vword) high & UINT8_MAX) << LOOKUP_LOW_BITS);
            sum[1] += ((vword) low >> 8) + (((vword) high >> 8) << LOOKUP_LOW_BITS);
        }
        for (int quarter = 0; quarter < 4; quarter++) {  // byte k of a 32-bit lane is a row of quarter k
            const vint total =
                (shift_down((vint) sum[quarter % 2], quarter / 2 * 16) & UINT16_MAX) - LOOKUPS * LOOKUP_OFFSET;
            const int row = QUARTER_ROWS * quarter + first / 4;
            add_integers(integers, row, total);
            add_scaled(sums_of(call, token) + row, to_float(total), block->scale + row, s->gain);
        }
    }
    if (probe) {
        probe->lookups += 2 * LOOKUPS * TILE_ROWS;
    }
    bs_lap(probe, BS_ROUTE);
}

BS_COMPILE_BY_TOKEN(int8_lookup)

static const bs_functions int8_lookup_kernel = {
    .state_bytes = sizeof(lookup_state),
    .build = build_lookup,
    .run = run_int8_lookup,
    .inspect = inspect_int8_lookup,
};
