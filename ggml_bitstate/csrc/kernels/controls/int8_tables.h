// int8 for prompts where there is no dot instruction: the method of Four Russians, with tokens in the lanes.
//
// Four ternary weights can ask for 81 different sums of their activations, and six signs for 64. Those are worked out
// once for a panel, with all its tokens side by side. A field of a row's codes then costs a rotation, a mask and one
// addition. L1 holds the tables of a few columns, so the panel's rows are passed over several times for each group. It
// is bound by how many instructions the core can issue.
//
// Contract: BS_SIGN_LANES, or BS_LANES with no +2 codes. No activation is -128, so two groups' sum fits 16 bits.
#pragma once

#include "../../simd/transpose.h"
#include "int8_state.h"

enum {
    TOKEN_VECTORS = VECTOR_BYTES < 32 ? 32 / VECTOR_BYTES : 1,
    PANEL_TOKENS = 2 * LANES * TOKEN_VECTORS,
    PANEL_ROWS = MOST_PANEL_TILES * TILE_ROWS,
};

// An int16 for each token. Lane l of vector v has token 2 LANES v + l in its low half, and LANES more in its high half.
typedef struct {
    vword of[TOKEN_VECTORS];
} token_sums;

// A byte of codes is itself the number of a cache line, which has its entry for each chunk of the pass. Only 81 of the
// lines are used. They fall in 27 of L1's sets, and this length puts no more than two tables in any set.
enum { PASS_CHUNKS = CACHE_LINE / sizeof(token_sums), LANE_BYTES = sizeof(uint32_t), TABLE_LINES = 205 };

// A lane of 32 signs is five fields.
enum { SIGN_FIELDS = 5, MOST_FIELD_BITS = 7 };
static const int FIELD_START[SIGN_FIELDS + 1] = { 0, 7, 14, 20, 26, 32 };

typedef struct {
    union {
        _Alignas(CACHE_LINE) token_sums of_codes[LANE_BYTES][TABLE_LINES][PASS_CHUNKS];
        token_sums of_signs[SIGN_FIELDS][1 << MOST_FIELD_BITS];
    };
    _Alignas(CACHE_LINE) float scale[TILE_ROWS];
    _Alignas(CACHE_LINE) float gain[PANEL_TOKENS];
    _Alignas(CACHE_LINE) int32_t x[GROUP_STEPS][PANEL_TOKENS];  // four int8 each
    token_sums sum[PANEL_ROWS];
    _Alignas(CACHE_LINE) float y[PANEL_ROWS][PANEL_TOKENS];  // or int32, for a wide matrix
} panel_scratch;

// Puts one group's tokens side by side. Missing tokens are zero.
BS_APART void gather_tokens(panel_scratch * w, const int8_state * s, int tokens) {
    int8_state padded[PANEL_TOKENS];
    if (tokens < PANEL_TOKENS) {
        memset(padded, 0, sizeof padded);
        s = memcpy(padded, s, (size_t) tokens * sizeof *s);
    }
    for (int t = 0; t < PANEL_TOKENS; t++) {
        w->gain[t] = s[t].gain;
    }
    for (int t = 0; t < PANEL_TOKENS; t += LANES) {
        for (int step = 0; step < GROUP_STEPS; step += 4) {
            vint steps[4];
            load_transposed(s[t].x + STEP_COLUMNS * step, sizeof *s, steps);
            BS_UNROLL
            for (int i = 0; i < 4; i++) {
                store(w->x[step + i] + t, steps[i]);
            }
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

BS_APART void fill_code_table(panel_scratch * w, int byte, int chunk) {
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
                    const int codes = c3 << 6 | c2 << 4 | i / 3 << 2 | i % 3;
                    w->of_codes[byte][codes][chunk / STREAMS % PASS_CHUNKS].of[v] = first_two[i] + last_two;
                }
            }
        }
    }
}

// The column that a bit of a lane stands for, where build_for_signs has put it.
BS_INLINE vword sign_inputs(const panel_scratch * w, int lane, int bit, int v) {
    const int chunk = 2 * lane + 1 - bit % 2;
    return column_inputs(w, CHUNK_STEPS * chunk + bit % 8 / 2, bit / 8, v);
}

// Every signed sum of `bits` columns, numbered by its plus signs.
BS_INLINE void sum_signs(const panel_scratch * w, int lane, int first_bit, int bits, int v, vword * sums) {
    sums[0] = (vword) { 0 };
    BS_UNROLL
    for (int bit = 0; bit < bits; bit++) {
        const vword x = sign_inputs(w, lane, first_bit + bit, v);
        const int known = 1 << bit;
        BS_UNROLL
        for (int i = 0; i < known; i++) {
            sums[i + known] = sums[i] + x;
            sums[i] -= x;
        }
    }
}

BS_APART void fill_sign_tables(panel_scratch * w, int lane) {
    enum { LOW_BITS = 3 };
    BS_UNROLL
    for (int field = 0; field < SIGN_FIELDS; field++) {
        const int start = FIELD_START[field], high_bits = FIELD_START[field + 1] - start - LOW_BITS;
        for (int v = 0; v < TOKEN_VECTORS; v++) {
            vword low[1 << LOW_BITS], high[1 << (MOST_FIELD_BITS - LOW_BITS)];
            sum_signs(w, lane, start + LOW_BITS, high_bits, v, high);
            sum_signs(w, lane, start, LOW_BITS, v, low);
            for (int i = 0; i < 1 << high_bits; i++) {
                BS_UNROLL
                for (int j = 0; j < 1 << LOW_BITS; j++) {
                    w->of_signs[field][i << LOW_BITS | j].of[v] = high[i] + low[j];
                }
            }
        }
    }
}

// Has a value kept in a register. GCC would otherwise load it again for each use, or add to it what an address adds
// free.
#define AS_IT_IS(value) __asm__("" : "+r"(value))

// Adds the entry that `bits` bits of a lane choose, from a table with entries `stride` bytes apart.
BS_INLINE void add_entry(token_sums * sum, const char * table, size_t stride, uint32_t lane, int first_bit, int bits) {
    const unsigned turn = (unsigned) (first_bit - __builtin_ctzl(stride)) % 32;
    uint32_t turned = lane >> turn | lane << (32 - turn) % 32;
    AS_IT_IS(turned);
    const token_sums * entry = (const token_sums *) (table + (turned & ((stride << bits) - stride)));
    BS_UNROLL
    for (int v = 0; v < TOKEN_VECTORS; v++) {
        sum->of[v] = (vword) in_order((vint) (sum->of[v] + entry->of[v]));
    }
}

BS_INLINE void add_entries(token_sums * sum, const char * const * tables, const char * lanes, bool is_signs) {
    const int chunks = is_signs ? 1 : PASS_CHUNKS, fields = is_signs ? SIGN_FIELDS : LANE_BYTES;
    BS_UNROLL
    for (int chunk = 0; chunk < chunks; chunk++) {
        uint32_t lane;
        memcpy(&lane, lanes + CACHE_LINE * chunk, sizeof lane);
        AS_IT_IS(lane);
        BS_UNROLL
        for (int i = 0; i < fields; i++) {
            if (is_signs) {
                add_entry(sum, tables[i], sizeof *sum, lane, FIELD_START[i], FIELD_START[i + 1] - FIELD_START[i]);
            } else {
                add_entry(sum, tables[LANE_BYTES * chunk + i], CACHE_LINE, lane, 8 * i, 8);
            }
        }
    }
}

// What a pass does with each row's sum.
typedef enum { BEGIN_SUM, CONTINUE_SUM, ADD_SCALED, ADD_EXACTLY } pass_kind;

// The same arithmetic as add_total, for one row and every token.
BS_INLINE void add_totals(float * y, token_sums sum, pass_kind kind, float scale, const vfloat * gain) {
    BS_UNROLL
    for (int i = 0; i < 2 * TOKEN_VECTORS; i++) {
        const vint total = shift_up((vint) sum.of[i / 2], i % 2 ? 0 : 16) >> 16;
        if (kind == ADD_EXACTLY) {
            ((vint *) y)[i] += total;
        } else {
            ((vfloat *) y)[i] += to_float(total) * (scale * gain[i]);
        }
    }
}

// Where a pass reads the panel's first tile. The same place in the next tile is `tile_bytes` on.
typedef struct {
    const char * lanes;
    const uint16_t * scale;
    size_t tile_bytes;
} pass_start;

BS_INLINE int passes_of(bool is_signs) { return is_signs ? STREAMS : CHUNKS / PASS_CHUNKS; }

BS_INLINE pass_start start_of_pass(const bs_panel * p, int group, int pass, bool is_signs) {
    const bs_lanes_block block = bs_lanes_as(p->m, p->first_tile * p->m->groups + group, is_signs);
    return (pass_start) { .lanes = bs_lanes_codes(&block, (unsigned) (is_signs ? 2 * pass : pass), 0),
                          .scale = block.scale,
                          .tile_bytes = (size_t) (p->m->groups * piece_bytes_of(is_signs)) };
}

BS_INLINE void run_pass(const bs_panel * p, pass_start own, const char * next_lanes, bool is_signs, pass_kind kind) {
    enum { TILES_AHEAD = 2 };
    panel_scratch * w = p->scratch;
    const int tiles = p->tiles, lines = is_signs ? 1 : CHUNKS_PER_STREAM;  // of a stream, for LINE_ROWS rows
    const size_t tile_scales = (size_t) p->m->groups * TILE_ROWS;
    const char * tables[2 * LANE_BYTES];
    const int table_count = is_signs ? SIGN_FIELDS : LANE_BYTES * PASS_CHUNKS;
    BS_UNROLL
    for (int i = 0; i < table_count; i++) {
        tables[i] = (const char *) (is_signs ? w->of_signs[i] : w->of_codes[i % LANE_BYTES][0] + i / LANE_BYTES);
        AS_IT_IS(tables[i]);
    }
    vfloat gain[2 * TOKEN_VECTORS];
    memcpy(gain, w->gain, sizeof gain);
    token_sums * sums = w->sum;
    float (*y)[PANEL_TOKENS] = w->y;
    for (int tile = 0; tile < tiles; tile++, own.lanes += own.tile_bytes, own.scale += tile_scales) {
        const char * ahead = tile + TILES_AHEAD < tiles
                                 ? own.lanes + TILES_AHEAD * own.tile_bytes
                                 : next_lanes + (size_t) (tile + TILES_AHEAD - tiles) * own.tile_bytes;
        BS_UNROLL
        for (int line = 0; line < TILE_ROWS / LINE_ROWS * lines; line++) {
            fetch_to_l1(ahead + CACHE_LINE * line);
        }
        if (kind == BEGIN_SUM && !p->m->wide) {
            fetch_lines(own.scale, TILE_ROWS / SCALES_PER_LINE);
        }
        for (int row = 0; kind == ADD_SCALED && row < TILE_ROWS; row += LANES) {
            store(w->scale + row, (vint) load_halves(own.scale + row));
        }
        const char * lanes = own.lanes;
        for (const float * scale = w->scale; scale < w->scale + TILE_ROWS; scale += LINE_ROWS) {
            BS_UNROLL
            for (size_t row = 0; row < LINE_ROWS; row++) {
                token_sums sum = kind == BEGIN_SUM ? (token_sums) { { { 0 } } } : sums[row];
                add_entries(&sum, tables, lanes + LANE_BYTES * row, is_signs);
                if (kind == BEGIN_SUM || kind == CONTINUE_SUM) {
                    sums[row] = sum;
                } else {
                    add_totals(y[row], sum, kind, scale[row], gain);
                }
            }
            lanes += CACHE_LINE * lines;
            sums += LINE_ROWS;
            y += LINE_ROWS;
        }
    }
}

// Each kind of pass is compiled on its own.
BS_INLINE void run_pass_of(const bs_panel * p, int group, int pass, bool is_signs, pass_kind kind) {
    const int passes = passes_of(is_signs);
    const pass_start own = start_of_pass(p, group, pass, is_signs);
    const char * next = start_of_pass(p, group + (pass + 1) / passes, (pass + 1) % passes, is_signs).lanes;
    if (kind == BEGIN_SUM) {
        run_pass(p, own, next, is_signs, BEGIN_SUM);
    } else if (kind == CONTINUE_SUM) {
        run_pass(p, own, next, is_signs, CONTINUE_SUM);
    } else if (kind == ADD_SCALED || is_signs) {
        run_pass(p, own, next, is_signs, ADD_SCALED);
    } else {
        run_pass(p, own, next, is_signs, ADD_EXACTLY);
    }
}

BS_APART void pass_over_signs(const bs_panel * p, int group, int pass, pass_kind kind) {
    fill_sign_tables(p->scratch, pass);
    run_pass_of(p, group, pass, true, kind);
}

BS_APART void pass_over_codes(const bs_panel * p, int group, int pass, pass_kind kind) {
    for (int i = 0; i < LANE_BYTES * PASS_CHUNKS; i++) {
        fill_code_table(p->scratch, i / PASS_CHUNKS, pass + STREAMS * (i % PASS_CHUNKS));
    }
    run_pass_of(p, group, pass, false, kind);
}

// A wide matrix's sums run through two groups.
BS_INLINE void add_group(const bs_panel * p, int group) {
    const bool is_signs = p->m->layout == BS_SIGN_LANES, wide = p->m->wide;
    const bool begins = !wide || group % 2 == 0, ends = !wide || group % 2 || group + 1 == p->m->groups;
    const char * states = p->states + (size_t) group * p->group_bytes;
    gather_tokens(p->scratch, (const int8_state *) states, p->tokens);
    for (size_t at = 0; at < PANEL_TOKENS * sizeof(int8_state); at += CACHE_LINE) {
        fetch_to_l2(states + p->group_bytes + at);
    }
    for (int pass = 0; pass < passes_of(is_signs); pass++) {
        pass_kind kind = begins && pass == 0 ? BEGIN_SUM : CONTINUE_SUM;
        if (ends && pass + 1 == passes_of(is_signs)) {
            kind = wide ? ADD_EXACTLY : ADD_SCALED;
        }
        (is_signs ? pass_over_signs : pass_over_codes)(p, group, pass, kind);
    }
}

// From rows of tokens to tokens of rows, a tile at a time. A later slice `adds` to the output.
BS_APART void store_panel(const bs_panel * p, bool adds, const float * factor) {
    const panel_scratch * w = p->scratch;
    for (int tile = 0; tile < p->tiles; tile++) {
        const int64_t first = (p->first_tile + tile) * TILE_ROWS;
        const int rows = (int) BS_MIN(TILE_ROWS, p->m->rows - first);
        _Alignas(CACHE_LINE) float sums[PANEL_TOKENS][TILE_ROWS];
        for (int row = 0; row < TILE_ROWS; row += LANES) {
            for (int t = 0; t < PANEL_TOKENS; t += 4) {
                vint tokens[4];
                load_transposed(w->y[tile * TILE_ROWS + row] + t, sizeof *w->y, tokens);
                BS_UNROLL
                for (int i = 0; i < 4; i++) {
                    store(sums[t + i] + row, tokens[i]);
                }
            }
        }
        for (int t = 0; t < p->tokens; t++) {
            float * y = p->y[t] + first;
            for (int row = 0; row < TILE_ROWS; row += LINE_ROWS) {
                fetch_to_write(y + 2 * TILE_ROWS + row);
            }
            if (p->m->wide) {
                finish_int8(sums[t], bs_row_scales(p->m) + first, p->peaks[t], rows, y);
            } else if (adds) {
                add_floats(y, sums[t], rows);
            } else {
                memcpy(y, sums[t], (size_t) rows * sizeof *y);
            }
            apply_factor(factor, y, rows);
        }
    }
}

static inline void int8_panel(const bs_panel * p) {
    panel_scratch * w = p->scratch;
    const int slices = p->m->wide ? 1 : p->m->slices, groups = p->m->groups;
    assert(p->m->layout != BS_LANES_HALVES && !p->m->plus_two);
    assert(p->tiles <= MOST_PANEL_TILES && p->tokens <= PANEL_TOKENS);
    for (int slice = 0; slice < slices; slice++) {
        memset(w->y, 0, (size_t) p->tiles * TILE_ROWS * sizeof *w->y);
        for (int group = slice * groups / slices; group < (slice + 1) * groups / slices; group++) {
            add_group(p, group);
        }
        store_panel(p, slice > 0, slice + 1 == slices ? p->factor : NULL);
    }
}
