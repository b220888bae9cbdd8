// int8 for prompts where there is no dot instruction: the method of Four Russians, with tokens in the lanes.
//
// Four ternary weights can ask for 81 different sums of their activations. Those are worked out once for a panel, each
// for 32 tokens in one cache line. A byte of a row's codes then costs one addition for every 16 tokens, where
// multiplying would cost a multiply and an addition for every 8. It is bound by loads from L1, which holds the tables
// of one chunk of columns at a time.
//
// Contract: BS_SIGN_LANES, or BS_LANES with no +2 codes. A group's sum fits 16 bits, so the integers are exact.
#pragma once

#include "int8_state.h"

enum {
    TABLE_ENTRIES = 3 * 3 * 3 * 3,
    CHUNK_TABLES = sizeof(uint32_t),  // one for each byte of a row's lane
    TOKEN_VECTORS = PANEL_TOKENS / (2 * LANES),
    PANEL_ROWS = MOST_PANEL_TILES * TILE_ROWS,
};

// An int16 for each token. Lane l of vector v has token 2 LANES v + l in its low half, and LANES more in its high half.
typedef struct {
    _Alignas(CACHE_LINE) vword of[TOKEN_VECTORS];
} token_sums;

typedef struct {
    token_sums table[CHUNK_TABLES][TABLE_ENTRIES];
    uint16_t entry[2][TILE_ROWS][2];  // [byte % 2][row][byte / 2], in bytes from the start of that byte's table
    _Alignas(CACHE_LINE) float scale[TILE_ROWS];
    _Alignas(CACHE_LINE) float gain[PANEL_TOKENS];
    _Alignas(CACHE_LINE) int32_t x[GROUP_STEPS][PANEL_TOKENS];  // four int8 each
    token_sums sum[PANEL_ROWS];
    _Alignas(CACHE_LINE) float y[PANEL_ROWS][PANEL_TOKENS];
} panel_scratch;

// Puts one group's tokens side by side. Missing tokens are zero.
BS_INLINE void gather_tokens(panel_scratch * w, const int8_state * s, int tokens) {
    static const int8_state NONE = { .gain = 0 };
    for (int t = 0; t < PANEL_TOKENS; t++) {
        const int8_state * own = t < tokens ? s + t : &NONE;
        w->gain[t] = own->gain;
        BS_UNROLL
        for (int step = 0; step < GROUP_STEPS; step++) {
            memcpy(&w->x[step][t], own->x + STEP_COLUMNS * step, STEP_COLUMNS);
        }
    }
}

// One column of a step, as vector v of a token_sums.
BS_INLINE vword column_inputs(const panel_scratch * w, int step, int column, int v) {
    const int32_t * x = w->x[step] + 2 * LANES * v;
    const vint low = shift_down(shift_up(load(x), 24 - 8 * column), 16);
    const vint high = shift_up(load(x + LANES), 24 - 8 * column) & ~UINT16_MAX;
    return (vword) ((vshort) (low | high) >> 8);  // each half had its int8 in its top byte
}

// The entry for codes c0 to c3 of a byte is number c0 + 3 c1 + 9 c2 + 27 c3.
BS_INLINE void fill_table(panel_scratch * w, int chunk, int byte) {
    for (int v = 0; v < TOKEN_VECTORS; v++) {
        vword x[CHUNK_STEPS], first_two[9];
        BS_UNROLL
        for (int step = 0; step < CHUNK_STEPS; step++) {
            x[step] = column_inputs(w, CHUNK_STEPS * chunk + step, byte, v);
        }
        BS_UNROLL
        for (int i = 0; i < 9; i++) {
            first_two[i] = x[0] * (uint16_t) (i % 3 - 1) + x[1] * (uint16_t) (i / 3 - 1);
        }
        vword last = -x[3];
        for (int c3 = 0; c3 < 3; c3++, last += x[3]) {
            BS_UNROLL
            for (int c2 = 0; c2 < 3; c2++) {
                const vword last_two = last + x[2] * (uint16_t) (c2 - 1);
                BS_UNROLL
                for (int i = 0; i < 9; i++) {
                    w->table[byte][27 * c3 + 9 * c2 + i].of[v] = first_two[i] + last_two;
                }
            }
        }
    }
}

// Finds the entries that one chunk of a tile asks for.
BS_INLINE void find_entries(panel_scratch * w, const bs_lanes_block * block, unsigned chunk) {
    static const uint8_t OF_LOW_NIBBLE[16] = { 0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8 };
    static const uint8_t OF_HIGH_NIBBLE[16] = { 0, 9, 18, 0, 27, 36, 45, 0, 54, 63, 72 };
    BS_UNROLL
    for (unsigned row = 0; row < TILE_ROWS; row += LANES) {
        const char * lanes = bs_lanes_codes(block, chunk, row);
        if (row % LINE_ROWS == 0) {
            fetch_to_l2(lanes + piece_bytes_of(block->is_signs));  // of the next group
        }
        const vint codes = codes_in(block, load(lanes), chunk);
        const vint low = codes & splat_bytes(LOW_NIBBLE), high = shift_down(codes, 4) & splat_bytes(LOW_NIBBLE);
        const vword numbers = (vword) (lookup16(OF_LOW_NIBBLE, low) + lookup16(OF_HIGH_NIBBLE, high));
        store(w->entry[0][row], (vint) ((numbers & UINT8_MAX) * (uint16_t) sizeof(token_sums)));
        store(w->entry[1][row], (vint) ((numbers >> 8) * (uint16_t) sizeof(token_sums)));
    }
}

BS_INLINE void add_entries(vword sum[TOKEN_VECTORS], const panel_scratch * w, int row) {
    BS_UNROLL
    for (int byte = 0; byte < CHUNK_TABLES; byte++) {
        const vword * entry = (const vword *) ((const char *) w->table[byte] + w->entry[byte % 2][row][byte / 2]);
        BS_UNROLL
        for (int v = 0; v < TOKEN_VECTORS; v++) {
            sum[v] = (vword) in_order((vint) (sum[v] + entry[v]));
        }
    }
}

// The same arithmetic as add_total, for one row and every token.
BS_INLINE void add_totals(float * y, const vword sum[TOKEN_VECTORS], float scale, const float * gain) {
    BS_UNROLL
    for (int i = 0; i < 2 * TOKEN_VECTORS; i++) {
        const vint total = shift_up((vint) sum[i / 2], i % 2 ? 0 : 16) >> 16;
        ((vfloat *) y)[i] += to_float(total) * (scale * ((const vfloat *) gain)[i]);
    }
}

// The same where y holds int32 sums.
BS_INLINE void add_exactly(float * y, const vword sum[TOKEN_VECTORS]) {
    BS_UNROLL
    for (int i = 0; i < 2 * TOKEN_VECTORS; i++) {
        ((vint *) y)[i] += shift_up((vint) sum[i / 2], i % 2 ? 0 : 16) >> 16;
    }
}

// Takes one chunk of every row. A group's first chunk starts the sums, and its last adds them to y.
BS_INLINE void add_chunk(const bs_panel * p, int group, int chunk, bool first, bool last, bool wide) {
    panel_scratch * w = p->scratch;
    for (int tile = 0; tile < p->tiles; tile++) {
        const int64_t index = (p->first_tile + tile) * p->m->groups + group;
        const bs_lanes_block block = bs_lanes_as(p->m, index, p->m->layout == BS_SIGN_LANES);
        find_entries(w, &block, (unsigned) chunk);
        for (int row = 0; last && !wide && row < TILE_ROWS; row += LANES) {
            store(w->scale + row, (vint) load_halves(block.scale + row));
        }
        if (first && !p->m->wide) {
            fetch_lines(block.scale, TILE_ROWS / SCALES_PER_LINE);
        }
        token_sums * sums = w->sum + tile * TILE_ROWS;
        BS_UNROLL_4
        for (int row = 0; row < TILE_ROWS; row++) {
            vword sum[TOKEN_VECTORS];
            BS_UNROLL
            for (int v = 0; v < TOKEN_VECTORS; v++) {
                sum[v] = first ? (vword) { 0 } : sums[row].of[v];
            }
            add_entries(sum, w, row);
            if (last && wide) {
                add_exactly(w->y[tile * TILE_ROWS + row], sum);
                continue;
            }
            if (last) {
                add_totals(w->y[tile * TILE_ROWS + row], sum, w->scale[row], w->gain);
                continue;
            }
            BS_UNROLL
            for (int v = 0; v < TOKEN_VECTORS; v++) {
                sums[row].of[v] = sum[v];
            }
        }
    }
}

static inline void store_panel(const bs_panel * p) {
    const panel_scratch * w = p->scratch;
    const int64_t first = p->first_tile * TILE_ROWS;
    const int rows = (int) BS_MIN(p->tiles * TILE_ROWS, p->m->rows - first);
    const float * scales = p->m->wide ? bs_row_scales(p->m) + first : NULL;
    for (int strip = 0; strip < rows; strip += TILE_ROWS) {
        const int end = BS_MIN(strip + TILE_ROWS, rows);
        for (int t = 0; t < p->tokens; t++) {
            const float peak = scales ? p->peaks[t] : 0;
            float * y = p->y + (size_t) t * p->y_stride + first;
            for (int row = strip; row < end; row++) {
                y[row] = w->y[row][t];
            }
            for (int row = strip; scales && row < end; row++) {
                y[row] = finished_int8((int32_t) bits_of(y[row]), scales[row], peak);
            }
        }
    }
}

static inline void int8_panel(const bs_panel * p) {
    panel_scratch * w = p->scratch;
    assert(p->m->layout != BS_LANES_HALVES && !p->m->plus_two);
    assert(p->tiles <= MOST_PANEL_TILES && p->tokens <= PANEL_TOKENS);
    memset(w->y, 0, (size_t) p->tiles * TILE_ROWS * sizeof *w->y);
    for (int group = 0; group < p->m->groups; group++) {
        gather_tokens(w, (const int8_state *) (p->states + (size_t) group * p->group_bytes), p->tokens);
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            for (int byte = 0; byte < CHUNK_TABLES; byte++) {
                fill_table(w, chunk, byte);
            }
            if (chunk == 0) {
                add_chunk(p, group, 0, true, false, false);
            } else if (chunk == CHUNKS - 1 && p->m->wide) {
                add_chunk(p, group, CHUNKS - 1, false, true, true);
            } else if (chunk == CHUNKS - 1) {
                add_chunk(p, group, CHUNKS - 1, false, true, false);
            } else {
                add_chunk(p, group, chunk, false, false, false);
            }
        }
    }
    store_panel(p);
}
