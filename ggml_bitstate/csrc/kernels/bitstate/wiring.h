// Wiring: which digits each adder takes. It is built once for each group of activations, and serves every row.
//
// Each term's column is dealt to the term's state. Whenever a state's cell holds three digits, an adder turns them into
// one, and a carry for the cell a band up. About 50 adders leave at most two digits in every cell, for reduce.h to sum.
#pragma once

#include "../../simd/simd.h"
#include "grid.h"

enum {
    MAX_TERMS = 2 * BS_GROUP,
    MAX_ADDERS = MAX_TERMS,  // each takes three digits and gives two
    CARRY_BANDS = 8,         // that MAX_TERMS terms can climb
    MAX_WINDOWS = 3,         // for codes other than the encoder's
    OCCUPIABLE_BANDS = CODE_BANDS + CARRY_BANDS,
    DEALER_BANDS = OCCUPIABLE_BANDS + MOST_WINDOW,  // a window may start at the top
    MOST_WINDOW_REFS = LEAST_WINDOW * PHASES * 2,
    REFS_AT_ONCE = 32,  // copied or located together, so that many may lie past the last
    MAX_REFS = MAX_WINDOWS * MOST_WINDOW_REFS + 3 * MAX_ADDERS + REFS_AT_ONCE,
};

// A ref names a digit in 16 bits.
enum {
    ZERO_REF = 0,
    SUMS = 1,                          // + i is the sum of adder i
    CARRIES = SUMS + MAX_ADDERS + 31,  // + i is its carry; the gap keeps it from the sum's place in a 4 KiB page
    COLUMNS = 0x4000,                  // + j is column j of the block
    NEGATED = 0x8000,                  // swaps the two planes
    REF_BITS = 16,
};

// Its refs are rotated left by one bit, so that each is the number of its digit's plus plane: NEGATED becomes bit 0,
// which picks the other plane, and COLUMNS becomes the sign.
typedef struct {
    _Alignas(CACHE_LINE) float unit;  // what 1 in the lowest window's sum of A[p] * F_FIXED[p] is worth
    uint16_t adders, windows, low_band;
    int16_t signs[MAX_WINDOWS][PHASES];   // what A[p] would be if every sign that is left were +1
    _Alignas(16) int16_t refs[MAX_REFS];  // [window][band][phase][2], then each adder's pair, then each adder's third
} wiring;

BS_INLINE int band_refs(grid g) { return 2 * g.phases; }
BS_INLINE int window_refs(grid g) { return g.window * band_refs(g); }
BS_INLINE int first_pair_ref(grid g, const wiring * w) { return w->windows * window_refs(g); }
BS_INLINE int first_third_ref(grid g, const wiring * w) { return first_pair_ref(g, w) + 2 * w->adders; }
BS_INLINE int ref_count(grid g, const wiring * w) { return first_third_ref(g, w) + w->adders; }

typedef struct {
    uint32_t held[PHASES * DEALER_BANDS];  // by cell: its newest ref in the low half, and any other in the high half
    uint32_t pair[MAX_ADDERS];             // by adder: the two refs that its cell held,
    uint16_t third[MAX_ADDERS];            // the ref that arrived,
    uint8_t carry_to[MAX_ADDERS];          // and the cell of its carry
    uint32_t adders;
} dealer;

// All ones if both halves of `held` are in use, else zero: the sign of a subtraction, which needs no branch.
BS_INLINE uint64_t ones_if_full(uint32_t held) { return (uint64_t) ((UINT16_MAX - (int64_t) held) >> 63); }

// Gives digits to their cells. So that nothing branches on the codes, the next adder is always written down, and is
// counted only if the cell was full.
BS_INLINE void deal(grid g, dealer * d, const uint8_t * cells, const uint32_t * refs, int count) {
    uint64_t next_sum = SUMS + d->adders;
    BS_UNROLL_4
    for (int i = 0; i < count; i++) {
        assert(next_sum - SUMS < MAX_ADDERS && cells[i] < g.phases * OCCUPIABLE_BANDS);
        const uint8_t cell = cells[i];
        const uint32_t held = d->held[cell];
        const uint32_t ref = refs[i];
        const uint32_t with_ref = held << REF_BITS | ref;
        const uint64_t full = ones_if_full(held);
        d->held[cell] = (uint32_t) ((with_ref & ~full) | (next_sum & full));
        d->pair[next_sum - SUMS] = held;
        d->third[next_sum - SUMS] = (uint16_t) ref;
        d->carry_to[next_sum - SUMS] = (uint8_t) (cell + g.phases);
        next_sum -= full;  // adds 1 if it was
    }
    d->adders = (uint32_t) next_sum - SUMS;
}

BS_INLINE uint32_t column_ref(int column, uint8_t code) {
    return (uint32_t) (COLUMNS + column) | (uint32_t) (code & CODE_SIGN) * (NEGATED / CODE_SIGN);
}

// The terms of 64 columns, of which few are zero. Those are dealt too, as ZERO_REF, which never fills cell 0.
BS_INLINE void deal_dense_terms(grid g, dealer * d, const uint8_t * code, int column) {
    uint8_t cell[HALF_GROUP];
    uint32_t ref[HALF_GROUP];
    for (int j = 0; j < HALF_GROUP; j++) {
        cell[j] = state_of(code[j]) >> g.dropped_bits;
        ref[j] = state_of(code[j]) ? column_ref(column + j, code[j]) : ZERO_REF;
    }
    deal(g, d, cell, ref, HALF_GROUP);
}

// The same where most are zero.
BS_INLINE void deal_sparse_terms(grid g, dealer * d, const uint8_t * code, int column) {
    uint8_t is_term[HALF_GROUP], cell[HALF_GROUP];
    uint32_t ref[HALF_GROUP];
    int count = 0;
    for (int j = 0; j < HALF_GROUP; j++) {
        is_term[j] = state_of(code[j]) ? 1 : 0;
    }
    for (uint64_t left = bit_mask(is_term, 0); left; left = without_lowest_bit(left)) {
        const int j = __builtin_ctzll(left);
        cell[count] = state_of(code[j]) >> g.dropped_bits;
        ref[count++] = column_ref(column + j, code[j]);
    }
    if (count) {
        deal(g, d, cell, ref, count);
    }
}

// Carries make more adders, whose carries are dealt in turn.
BS_INLINE void deal_carries(grid g, dealer * d) {
    enum { BATCH = 64 };
    for (uint32_t carried = 0; carried < d->adders;) {
        const uint32_t count = BS_MIN(d->adders - carried, BATCH);
        uint32_t ref[BATCH];
        for (uint32_t i = 0; i < BATCH; i++) {
            ref[i] = CARRIES + carried + i;
        }
        deal(g, d, d->carry_to + carried, ref, (int) count);
        carried += count;
    }
}

BS_INLINE bool band_is_empty(grid g, const dealer * d, int band) {
    uint64_t held[PHASES / 2] = { 0 };
    memcpy(held, d->held + g.phases * band, (size_t) g.phases * sizeof *d->held);
    return !(held[0] | held[1] | held[2] | held[3]);
}

// Rotates refs into the wiring. It copies whole vectors, so it may run past `count`.
BS_INLINE void copy_refs(int16_t * to, const void * from, int count) {
    for (int i = 0; i < count; i += 2 * LANES) {
        const vword refs = (vword) load((const int16_t *) from + i);
        store(to + i, (vint) (refs << 1 | refs >> (REF_BITS - 1)));
    }
}

BS_INLINE void count_signs(grid g, wiring * w, int window) {
    int16_t sum[2 * PHASES] = { 0 };
    for (int band = g.window; band-- > 0;) {
        const int16_t * refs = w->refs + window * window_refs(g) + band * band_refs(g);
        for (int i = 0; i < band_refs(g); i++) {
            sum[i] = (int16_t) (2 * sum[i] + (refs[i] != ZERO_REF));
        }
    }
    for (int phase = 0; phase < g.phases; phase++) {
        w->signs[window][phase] = (int16_t) (sum[2 * phase] + sum[2 * phase + 1]);
    }
}

BS_INLINE void build_wiring(grid g, const bs_codes * codes, wiring * w) {
    dealer d;
    for (int i = 0; i < g.phases * DEALER_BANDS; i += LANES) {
        store(d.held + i, in_order(splat(0)));  // memset is slow to start
    }
    d.adders = 0;
    for (int first = 0; first < BS_GROUP; first += HALF_GROUP) {
        deal_dense_terms(g, &d, codes->code + first, first);
    }
    for (int first = 0; first < BS_GROUP; first += HALF_GROUP) {
        deal_sparse_terms(g, &d, codes->code + BS_GROUP + first, first);
    }
    deal_carries(g, &d);

    uint32_t occupied = 0;
    BS_UNROLL
    for (int band = 0; band < OCCUPIABLE_BANDS; band++) {
        occupied |= (uint32_t) !band_is_empty(g, &d, band) << band;
    }
    const int low = occupied ? __builtin_ctz(occupied) : 0;
    const int top = 31 - __builtin_clz(occupied | 1);
    w->adders = (uint16_t) d.adders;
    w->low_band = (uint16_t) low;
    w->windows = (uint16_t) ((top - low) / g.window + 1);
    w->unit = codes->gain * ((float) (1 << low) / (PAYLOAD_OF_ONE * F_ONE));
    for (int i = 0; i < w->windows; i++) {
        copy_refs(w->refs + i * window_refs(g), d.held + g.phases * (low + i * g.window), window_refs(g));
        if (g.planes == 1) {
            count_signs(g, w, i);
        }
    }
    copy_refs(w->refs + first_pair_ref(g, w), d.pair, 2 * (int) d.adders);
    copy_refs(w->refs + first_third_ref(g, w), d.third, (int) d.adders);
}

// The longest chain of adders, for the probe.
static int adder_depth(grid g, const wiring * w) {
    uint8_t depth[MAX_ADDERS];
    int deepest = 0;
    for (int i = 0; i < w->adders; i++) {
        const int inputs[3] = { first_pair_ref(g, w) + 2 * i, first_pair_ref(g, w) + 2 * i + 1,
                                first_third_ref(g, w) + i };
        depth[i] = 1;
        for (int k = 0; k < 3; k++) {
            const int ref = w->refs[inputs[k]] / 2;  // negative for a column
            if (ref > 0) {
                depth[i] = (uint8_t) BS_MAX(depth[i], depth[ref - (ref < CARRIES ? SUMS : CARRIES)] + 1);
            }
        }
        deepest = BS_MAX(deepest, depth[i]);
    }
    return deepest;
}
