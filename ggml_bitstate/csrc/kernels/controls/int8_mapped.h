// `int8-mapped`: int8 on rows as a file stores them, so that a model is used where it is mapped.
//
// A batch transposes each block into scratch, a row to a lane, and then multiplies as int8 would. A tile's rows are
// contiguous, so the next tile is prefetched in order while this one is read across. It is bound by memory, or without
// VNNI by int8's operations and two fifths more, for the scales and the sums of each row.
//
// Contract: it reads BS_AS_STORED, with any codes, at any alignment. Its sums are exact for any int8.
#pragma once

#include "../../formats/base_3.h"
#include "../../formats/signs.h"
#include "../../formats/tq1_0.h"
#include "../../formats/tq2_0.h"
#include "../../formats/two_bits.h"
#include "int8_base_3.h"
#include "int8_direct.h"

enum {
    WORDS = 4,                                                    // of 32 bits, that load_rows takes of each row
    MOST_STORED_BYTES = 2 * GROUP_CODE_BYTES + sizeof(uint16_t),  // of the blocks that hold one group
};

typedef struct {
    unpacked_block unpacked;  // first, since multiply_unpacked looks there
    vint lanes[CHUNKS * ROW_VECTORS];
    uint16_t scale[2 * TILE_ROWS];
    char padded[TILE_ROWS][MOST_STORED_BYTES];
} mapped_scratch;

// The stored blocks that hold one group of a tile's rows.
typedef struct {
    const char * first;
    size_t stride;
    bool is_second_group;  // of blocks that hold two
} stored_rows;

// Those that run past the last row or column are copied, with zeros there.
BS_INLINE stored_rows rows_of(const bs_call * call, const bs_format * f) {
    const bs_matrix * m = call->m;
    const int64_t row = call->index / m->groups * TILE_ROWS;
    const int col = (int) (call->index % m->groups) * BS_GROUP;
    const size_t at = (size_t) (col / f->weights * f->bytes),
                 bytes = (size_t) (f->weights < BS_GROUP ? 2 * f->bytes : f->bytes);
    const stored_rows rows = {
        .first = m->data + (size_t) row * m->stored_row_bytes + at,
        .stride = m->stored_row_bytes,
        .is_second_group = col % f->weights,
    };
    if (row + TILE_ROWS <= m->rows && at + bytes <= rows.stride) {
        return rows;
    }
    mapped_scratch * s = call->scratch;
    assert(bytes <= sizeof *s->padded);
    memset(s->padded, 0, sizeof s->padded);
    for (int64_t r = 0; r < BS_MIN(TILE_ROWS, m->rows - row); r++) {
        memcpy(s->padded[r], rows.first + (size_t) r * rows.stride, BS_MIN(bytes, rows.stride - at));
    }
    return (
        stored_rows) { .first = s->padded[0], .stride = sizeof *s->padded, .is_second_group = rows.is_second_group };
}

// The scratch as a block of lanes.h, which prefetches this block's share of the next tile, from each of its quarters.
BS_INLINE bs_lanes_block block_in_scratch(const bs_call * call, bool is_signs) {
    const bs_matrix * m = call->m;
    mapped_scratch * s = call->scratch;
    const size_t quarter = TILE_ROWS / STREAMS * m->stored_row_bytes, share = m->block_bytes / STREAMS;
    const char * next_tile = m->data + (size_t) (call->index / m->groups + 1) * STREAMS * quarter;
    const bs_lanes_block block = {
        .is_signs = is_signs,
        .piece = (char *) s->lanes,
        .stream_bytes = PIECE_BYTES,
        .scale = s->scale,
        .piece_ahead = next_tile + (size_t) (call->index % m->groups) * share,
        .stream_bytes_ahead = quarter,
        .scale_ahead = s->scale,
    };
    BS_UNROLL
    for (unsigned stream = 0; stream < STREAMS; stream++) {
        fetch_codes(&block, stream, piece_bytes_of(is_signs) / CACHE_LINE);  // with its scales, a share is longer
    }
    return block;
}

// Loads 16 bytes `step` apart into four vectors, and `stride` apart within each. words[i] gets word i of them all.
BS_INLINE void transposed_words(const char * first, size_t step, size_t stride, vint words[WORDS]) {
    vint in[WORDS];
    BS_UNROLL
    for (size_t i = 0; i < WORDS; i++) {
        in[i] = load_rows(first + i * step, stride);
    }
    const vint even_low = zip_low32(in[0], in[2]), even_high = zip_high32(in[0], in[2]);
    const vint odd_low = zip_low32(in[1], in[3]), odd_high = zip_high32(in[1], in[3]);
    words[0] = zip_low32(even_low, odd_low);
    words[1] = zip_high32(even_low, odd_low);
    words[2] = zip_low32(even_high, odd_high);
    words[3] = zip_high32(even_high, odd_high);
}

// words[i] gets bytes `at` + 4 i to `at` + 4 i + 3 of LANES rows, a row in each lane.
BS_INLINE void load_words(stored_rows rows, int first_row, int at, vint words[WORDS]) {
    transposed_words(rows.first + (size_t) first_row * rows.stride + at, rows.stride, WORDS * rows.stride, words);
}

BS_INLINE void copy_scales(stored_rows rows, int first_row, int at, uint16_t * scale) {
    BS_UNROLL
    for (int i = 0; i < LANES; i++) {
        memcpy(scale + first_row + i, rows.first + (size_t) (first_row + i) * rows.stride + at, sizeof *scale);
    }
}

// A stored word has column 4 b + s where lanes.h has 4 s + b, so the activations are transposed to match.
static void build_transposed(const bs_codes * codes, void * state) {
    int8_state * s = state;
    build_int8(codes, s);
    for (int chunk = 0; chunk < BS_GROUP; chunk += CHUNK_COLUMNS) {
        BS_UNROLL
        for (int j = 0; j < CHUNK_COLUMNS; j++) {
            s->x[chunk + j] = (int8_t) codes->code[chunk + j % STEP_COLUMNS * CHUNK_STEPS + j / STEP_COLUMNS];
        }
    }
}

// The same for TQ2_0, whose word i has column 32 s + 4 i + b there.
static void build_for_tq2_0(const bs_codes * codes, void * state) {
    int8_state * s = state;
    build_int8(codes, s);
    for (int step = 0; step < GROUP_STEPS; step++) {
        const int column = step % CHUNK_STEPS * GROUP_CODE_BYTES + step / CHUNK_STEPS * STEP_COLUMNS;
        memcpy(s->x + STEP_COLUMNS * step, codes->code + column, STEP_COLUMNS);
    }
}

// Lane i of each 16 bytes gets the sum of those 16 bytes of v[i].
BS_INLINE vint sum_each(const vint v[WORDS]) {
    const vint even = zip_low32(v[0], v[2]) + zip_high32(v[0], v[2]),
               odd = zip_low32(v[1], v[3]) + zip_high32(v[1], v[3]);
    return zip_low32(even, odd) + zip_high32(even, odd);
}

// For one token, rows are multiplied as they lie, and only their sums are transposed.
BS_INLINE void stored_token(const bs_call * call, stored_rows rows, const bs_format * f, int codes_at, int second_half,
                            int spans, int32_t * integers) {
    const bs_lanes_block block = block_in_scratch(call, false);
    enum { ROWS_A_LINE = STREAMS * CACHE_LINE / GROUP_CODE_BYTES };  // that is fetched of each stream
    const int8_state * s = (const int8_state *) call->states;
    vint x[2][CHUNK_STEPS];
    BS_UNROLL
    for (int half = 0; half < 2; half++) {
        transposed_words((const char *) s->x + half * HALF_GROUP, CHUNK_COLUMNS, 0, x[half]);
    }
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        vint totals[2][WORDS];
        const char * own = rows.first + (size_t) row * rows.stride;
        BS_UNROLL
        for (int i = 0; i < WORDS; i++, own += rows.stride) {
            vint ones = { 0 }, fours = { 0 };
            __asm__("" : "+r"(own));  // or GCC keeps an address for every row, on the stack
            BS_UNROLL
            for (int k = 0; k < LANES / WORDS * spans; k++) {
                const int lane = k / spans, span = k % spans;
                memcpy(block.scale + span * TILE_ROWS + row + WORDS * lane + i,
                       own + (size_t) lane * WORDS * rows.stride + f->scale_at + span * second_half,
                       sizeof *block.scale);
            }
            BS_UNROLL
            for (unsigned line = 0; line < BS_CEIL(LANES, ROWS_A_LINE); line++) {
                fetch_codes(&block, (unsigned) i, (unsigned) row / ROWS_A_LINE + line);
            }
            BS_UNROLL
            for (int half = 0; half < 2; half++) {
                const vint packed = load_rows(own + codes_at + half * second_half, WORDS * rows.stride);
                BS_UNROLL
                for (int nibble = 0; nibble < 2; nibble++) {
                    const vint codes = shift_down(packed, 4 * nibble);
                    ones = dot4(ones, codes & splat_bytes(3), x[half][2 * nibble]);
                    fours = dot4(fours, codes & splat_bytes(3 << 2), x[half][2 * nibble + 1]);
                }
                if (half == 1 || spans == 2) {
                    totals[half % spans][i] = dot4_total(dot4_merge(ones, fours));
                    ones = fours = splat(0);
                }
            }
        }
        BS_UNROLL
        for (int span = 0; span < spans; span++) {
            const vint total = sum_each(totals[span]) + minus_span_sum(s, span, spans);
            add_integers(integers, row, total);
            ((vint *) block.piece)[span * ROW_VECTORS + row / LANES] = total;
        }
    }
    for (int span = 0; span < spans; span++) {  // by now the scales' stores have finished
        for (int v = 0; v < ROW_VECTORS; v++) {
            const vfloat scale = load_halves(block.scale + span * TILE_ROWS + v * LANES);
            add_total(call->y + v * LANES, ((vint *) block.piece)[span * ROW_VECTORS + v], spans, scale, s);
        }
    }
}

BS_INLINE void two_bit_block(const bs_call * call, const bs_format * f, int spans, int32_t * integers) {
    const stored_rows rows = rows_of(call, f);
    const int codes_at = f->codes_at + rows.is_second_group * GROUP_CODE_BYTES;
    const int second_half = spans == 2 ? f->bytes : HALF_GROUP / CODES_PER_BYTE;
    if (call->tokens == 1) {
        stored_token(call, rows, f, codes_at, second_half, spans, integers);
        return;
    }
    const bs_lanes_block block = block_in_scratch(call, false);
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        BS_UNROLL
        for (int half = 0; half < 2; half++) {
            vint words[WORDS];
            load_words(rows, row, codes_at + half * second_half, words);
            BS_UNROLL
            for (int i = 0; i < WORDS; i++) {
                store(bs_lanes_codes(&block, (unsigned) (WORDS * half + i), (unsigned) row), words[i]);
            }
            if (half < spans) {
                copy_scales(rows, row, f->scale_at + half * second_half, block.scale + half * TILE_ROWS);
            }
        }
    }
    unpack_lanes(&block, spans, call->scratch);
    multiply_unpacked(call, TILE_ROWS, spans);
}

BS_INLINE void two_bits_in_place(const bs_call * call, int32_t * integers) {
    assert_call(call);
    assert(call->m->layout == BS_AS_STORED);
    switch (call->m->type) {  // so that each format's fields are constants
#define BS_FORMAT(symbol, id, ...)                                                                                     \
    case id: {                                                                                                         \
        static const bs_format f = { .type_id = id, __VA_ARGS__ };                                                     \
        if (!f.in_base_3 && !f.is_signs) {                                                                             \
            two_bit_block(call, &f, f.weights == HALF_GROUP ? 2 : 1, integers);                                        \
        }                                                                                                              \
        break;                                                                                                         \
    }
#include "../../formats.def"
#undef BS_FORMAT
    }
}

// The code of the leading digit of formats/base_3.h's fractions, which are unsigned.
BS_INLINE vint stored_codes(vint fractions) { return leading_codes(fractions ^ splat_bytes(128)); }

// A run of formats/base_3.h that is `count` words long, and whose first weights are step `first_step` of this group.
BS_INLINE void unpack_run(unpacked_block * w, int vector, const vint * words, int count, int digits, int first_step) {
    BS_UNROLL
    for (int i = 0; i < count; i++) {
        vint word = words[i];
        BS_UNROLL
        for (int n = 0; n < digits; n++) {
            const int step = first_step + n * count + i;
            if (step >= 0 && step < GROUP_STEPS) {
                put_codes(w, TILE_ROWS, step, vector, stored_codes(word));
            }
            word = tripled(word);
        }
    }
}

// The runs are four words, two words, and half of one.
BS_INLINE void unpack_ptq1_0(unpacked_block * w, stored_rows rows, int v) {
    enum { LAST_WORDS_AT = 12, THIRD_RUN_STEP = 6 * BYTE_DIGITS };
    vint first[WORDS], last[WORDS];
    load_words(rows, v * LANES, 0, first);
    load_words(rows, v * LANES, LAST_WORDS_AT, last);
    unpack_run(w, v, first, 4, BYTE_DIGITS, 0);
    unpack_run(w, v, last + 1, 2, BYTE_DIGITS, 4 * BYTE_DIGITS);
    const vint two_digits = (last[3] & UINT16_MAX) | shift_up(tripled(last[3]), 16);
    put_codes(w, TILE_ROWS, THIRD_RUN_STEP, v, stored_codes(two_digits));
    put_codes(w, TILE_ROWS, THIRD_RUN_STEP + 1, v, stored_codes(tripled(tripled(two_digits))));
}

// The runs are eight words, four and one. The first group is four digits of the first run.
BS_INLINE void unpack_tq1_0(unpacked_block * w, stored_rows rows, int v) {
    enum { SECOND_RUN_AT = 32, LAST_WORDS_AT = 36 };
    vint first[2 * WORDS], second[WORDS], last[WORDS];
    load_words(rows, v * LANES, 0, first);
    load_words(rows, v * LANES, SECOND_RUN_AT / 2, first + WORDS);
    if (!rows.is_second_group) {
        unpack_run(w, v, first, 8, BYTE_DIGITS, 0);
        return;
    }
    load_words(rows, v * LANES, SECOND_RUN_AT, second);
    load_words(rows, v * LANES, LAST_WORDS_AT, last);
    unpack_run(w, v, first, 8, BYTE_DIGITS, -GROUP_STEPS);
    unpack_run(w, v, second, 4, BYTE_DIGITS, 8 * BYTE_DIGITS - GROUP_STEPS);
    unpack_run(w, v, last + 3, 1, BYTE_DIGITS - 1, 12 * BYTE_DIGITS - GROUP_STEPS);
}

static void run_base_3_in_place(const bs_call * call) {
    assert_call(call);
    assert(call->m->layout == BS_AS_STORED);
    const bs_format * f = bs_format_of(call->m->type);
    const stored_rows rows = rows_of(call, f);
    const bs_lanes_block block = block_in_scratch(call, false);
    unpacked_block * w = call->scratch;
    for (int v = 0; v < ROW_VECTORS; v++) {
        copy_scales(rows, v * LANES, f->scale_at, block.scale);
        for (int eighth = v * CHUNKS / ROW_VECTORS; eighth < (v + 1) * CHUNKS / ROW_VECTORS; eighth++) {
            fetch_eighth(&block, eighth, 1);
        }
        if (call->m->type == BS_TQ1_0) {
            unpack_tq1_0(w, rows, v);
        } else {
            unpack_ptq1_0(w, rows, v);
        }
    }
    for (int v = 0; v < ROW_VECTORS; v++) {
        w->scale[0][v] = load_halves(block.scale + v * LANES);
    }
    multiply_unpacked(call, TILE_ROWS, 1);
}

static void inspect_base_3_in_place(const bs_call * call) {
    run_base_3_in_place(call);
    count_int8_block(call, one_chain_depth(1));
}

// A stored word is a lane of BS_SIGN_LANES already.
static void run_signs_in_place(const bs_call * call) {
    assert_call(call);
    assert(call->m->layout == BS_AS_STORED);
    const bs_format * f = bs_format_of(call->m->type);
    const stored_rows rows = rows_of(call, f);
    const bs_lanes_block block = block_in_scratch(call, true);
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        vint words[WORDS];
        copy_scales(rows, row, f->scale_at, block.scale);
        load_words(rows, row, f->codes_at, words);
        BS_UNROLL
        for (unsigned i = 0; i < WORDS; i++) {
            store(bs_lanes_codes(&block, 2 * i, (unsigned) row), words[i]);
        }
    }
    if (call->tokens == 1) {
        int8_token(&block, (const int8_state *) call->states, BY_GROUP, call->y, call->integers);
        return;
    }
    unpack_lanes(&block, BY_GROUP, call->scratch);
    multiply_unpacked(call, TILE_ROWS, BY_GROUP);
}

static void inspect_signs_in_place(const bs_call * call) {
    run_signs_in_place(call);
    count_int8_block(call, int8_depth(call, 1));
}

static void run_two_bits_in_place(const bs_call * call) { two_bits_in_place(call, NULL); }

static void inspect_two_bits_in_place(const bs_call * call) {
    two_bits_in_place(call, call->integers);
    count_int8_block(call, int8_depth(call, bs_format_of(call->m->type)->weights < BS_GROUP ? 2 : 1));
}

static bool has_one_scale_a_group(const bs_matrix * m, const void * state) {
    (void) state;
    return bs_format_of(m->type)->weights >= BS_GROUP;
}

#define MAPPED_FORM(builder, coding)                                                                                   \
    {                                                                                                                  \
        .state_bytes = sizeof(int8_state),                                                                             \
        .scratch_bytes = sizeof(mapped_scratch),                                                                       \
        .adds_once = has_one_scale_a_group,                                                                            \
        .build = builder,                                                                                              \
        .run = run_##coding##_in_place,                                                                                \
        .inspect = inspect_##coding##_in_place,                                                                        \
    }

static const bs_functions * int8_mapped_form(const bs_matrix * m) {
    static const bs_functions TWO_BITS = MAPPED_FORM(build_transposed, two_bits);
    static const bs_functions TQ2_0 = MAPPED_FORM(build_for_tq2_0, two_bits);
    static const bs_functions BASE_3 = MAPPED_FORM(build_int8, base_3);
    static const bs_functions SIGNS = MAPPED_FORM(build_for_signs, signs);
    if (bs_format_of(m->type)->is_signs) {
        return &SIGNS;
    }
    if (m->type == BS_TQ2_0) {
        return &TQ2_0;
    }
    return bs_format_of(m->type)->in_base_3 ? &BASE_3 : &TWO_BITS;
}

static const bs_functions int8_mapped_kernel = { .form_for = int8_mapped_form };
