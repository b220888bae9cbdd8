// Three other ways to the control's integer sums. The microbenchmark keeps them to show that multiply-add wins.
#pragma once

// `int8-lookup` reads bs_bytes_block: the nibble that holds two codes indexes a table of their 16 sums, in two bytes.
typedef struct {
    uint8_t table[32][2][2][16];   // [code byte][nibble][low 5 bits, the rest]
    float gain;
    int32_t unused[3];
} lookup_state;

enum { LOOKUP_OFFSET = 256 };      // keeps every sum positive

static void build_lookup(const bs_codes * codes, void * state) {
    static const int16_t FIRST[16] = { -1, 0, 1, 0, -1, 0, 1, 0, -1, 0, 1, 0, -1, 0, 1, 0 };
    static const int16_t SECOND[16] = { -1, -1, -1, -1, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0 };
    lookup_state * s = state;
    s->gain = codes->gain;
    for (int byte = 0; byte < 32; byte++) {
        for (int nibble = 0; nibble < 2; nibble++) {
            const int column = 4 * byte + 2 * nibble;
            const int16_t a = (int8_t) codes->code[column], b = (int8_t) codes->code[column + 1];
            for (int i = 0; i < 16; i++) {
                const uint16_t sum = (uint16_t) (FIRST[i] * a + SECOND[i] * b + LOOKUP_OFFSET);
                s->table[byte][nibble][0][i] = sum & 31;
                s->table[byte][nibble][1][i] = (uint8_t) (sum >> 5);
            }
        }
    }
}

BS_INLINE void int8_lookup(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const lookup_state * s = (const lookup_state *) call->states + token;
    const bs_bytes_block * block = (const bs_bytes_block *) call->block;
    for (int first = 0; first < TILE_ROWS; first += VECTOR_BYTES) {
        vword sum[2] = { { 0 }, { 0 } };   // even and odd bytes
        for (int run = 0; run < 32; run += 4) {
            vbyte low = { 0 }, high = { 0 };
            fetch_ahead(block->codes[run], 5);
            BS_UNROLL for (int byte = run; byte < run + 4; byte++) {
                BS_UNROLL for (int nibble = 0; nibble < 2; nibble++) {
                    const vint index = shift_down(load(block->codes[byte] + first), 4 * nibble) & splat_bytes(15);
                    low += (vbyte) lookup16(s->table[byte][nibble][0], index);
                    high += (vbyte) lookup16(s->table[byte][nibble][1], index);
                }
            }
            sum[0] += ((vword) low & 255) + (((vword) high & 255) << 5);
            sum[1] += ((vword) low >> 8) + (((vword) high >> 8) << 5);
        }
        for (int k = 0; k < 4; k++) {
            const vint total = (shift_down((vint) sum[k % 2], k / 2 * 16) & 0xffff) - 64 * LOOKUP_OFFSET;
            const int row = 16 * k + first / 4;
            add_integers(integers, row, total);
            add_scaled(call->y + token * TILE_ROWS + row, to_float(total), block->scale + row, s->gain);
        }
    }
    if (probe) probe->lookups += 128 * TILE_ROWS;
    bs_lap(probe, BS_ROUTE);
}

// `int8-select` reads bs_masks_block: a row's plus and minus masks select activation bytes, which are summed apart.
BS_INLINE void int8_select(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const int8_state * s = (const int8_state *) call->states + token;
    const bs_masks_block * block = (const bs_masks_block *) call->block;
    for (int first = 0; first < TILE_ROWS; first += LANES) {
        vint total;
        for (int lane = 0; lane < LANES; lane++) {
            const int row = first + lane;
            vint plus = { 0 }, minus = { 0 };
            fetch_ahead(call->block + 34 * row, 1);
            BS_UNROLL for (int j = 0; j < BS_GROUP; j += VECTOR_BYTES) {
                const uint64_t negative = block->negative[j / 64][row], positive = block->nonzero[j / 64][row] ^ negative;
                plus = dot4(plus, ones_where(positive >> j % 64), load(s->x + j));
                minus = dot4(minus, ones_where(negative >> j % 64), load(s->x + j));
            }
            total[lane] = sum_lanes(dot4_total(plus) - dot4_total(minus));
        }
        add_integers(integers, first, total);
        add_scaled(call->y + token * TILE_ROWS + first, to_float(total), block->scale + first, s->gain);
    }
    bs_lap(probe, BS_ROUTE);
}

// `int8-bitserial` reads bs_masks_block: each of the activations' eight bit planes is counted against the row's masks.
typedef struct {
    uint64_t plane[8][2];
    float gain;
} bitserial_state;

static void build_bitserial(const bs_codes * codes, void * state) {
    bitserial_state * s = state;
    s->gain = codes->gain;
    for (int bit = 0; bit < 8; bit++) {
        for (int half = 0; half < 2; half++) s->plane[bit][half] = bit_mask(codes->code + 64 * half, bit);
    }
}

BS_INLINE void int8_bitserial(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const bitserial_state * s = (const bitserial_state *) call->states + token;
    const bs_masks_block * block = (const bs_masks_block *) call->block;
    const uint64_t no_sign[2] = { 0, 0 };
    int32_t total[TILE_ROWS] = { 0 }, count[TILE_ROWS];
    for (int bit = 0; bit < 8; bit++) {
        fetch_ahead(call->block + 272 * bit, 5);
        signed_population(block, s->plane[bit], no_sign, count, probe);
        for (int row = 0; row < TILE_ROWS; row++) total[row] += count[row] * (bit == 7 ? -128 : 1 << bit);
    }
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        add_integers(integers, row, load(total + row));
        add_scaled(call->y + token * TILE_ROWS + row, to_float(load(total + row)), block->scale + row, s->gain);
    }
    bs_lap(probe, BS_ROUTE);
}
