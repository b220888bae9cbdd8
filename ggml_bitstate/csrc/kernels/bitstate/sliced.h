// `bitstate`: the eight phase integers A[p] of 256 or 512 rows at once, by bit-sliced addition. Reads sliced_block.
//
// A column of the block is one signed digit per row. Its activation's state, 8 * band + phase, names the place where
// that digit counts: A[phase], at weight 2^band. A negative activation swaps the digit's two planes.
//
//   build        Once per activation group, for all rows. Digits are dealt to their states; whenever a state holds three,
//                an adder turns them into one, and a carry for the state a band up. About 50 adders leave at most two
//                digits in every state.
//   route        Runs those adders. Bound by stores: six loads, two full adders and four stores each.
//   reduce       For each phase, ten bands of two digits ripple into a 12-bit integer without leaving registers, and bit
//                transposes turn planes into bytes. Bound by logic and shifts.
//   materialise  sum of A[p] * F[p], by 16-bit multiply-add, times the row's scale.
//
// The encoder keeps eight bands, so one window of ten nearly always holds them and their carries. Any other codes take
// up to three windows, and are as exact.
#pragma once

enum {
    WINDOW = 10,
    BANDS = 16 + 8 + WINDOW,    // of the codes, of the carries of 256 terms, and of a window that starts at the top
    MAX_ADDERS = 2 * BS_GROUP,  // each takes three digits and gives two
    MAX_WINDOWS = 3,
    WINDOW_REFS = 8 * WINDOW * 2,
    MAX_REFS = 3 * MAX_ADDERS + MAX_WINDOWS * WINDOW_REFS + 32,
    PLANE_BYTES = BS_MAX(32, VECTOR_BYTES),   // no wider than need be, so that a block and its sums fit L1 together
    SLICED_ROWS = 8 * PLANE_BYTES,
    PARTS = PLANE_BYTES / VECTOR_BYTES,
};

// One signed digit for each row, as two bit planes: digit = plus - minus.
typedef struct { _Alignas(2 * PLANE_BYTES) uint8_t plus[PLANE_BYTES]; uint8_t minus[PLANE_BYTES]; } digit;

// Bit i of byte 16 l + 4 k + e belongs to row i PLANE_BYTES + k PLANE_BYTES / 4 + 4 l + e, as the transposes emit it.
typedef struct { digit column[BS_GROUP]; uint16_t scale[SLICED_ROWS]; } sliced_block;

// A ref names a digit. Ref 0 is all zeros, SUMS + i and CARRIES + i are adder i's outputs, COLUMNS + j is in the block,
// and NEGATED swaps the planes. In the finished wiring a ref is rotated left by one, which numbers its plus plane.
enum { SUMS = 1, CARRIES = SUMS + MAX_ADDERS + 31, COLUMNS = 0x4000, NEGATED = 0x8000 };

typedef struct {
    _Alignas(64) float unit;                // of the lowest window
    uint16_t adders, windows, low_band;
    _Alignas(16) int16_t refs[MAX_REFS];    // [window][band][phase][2], each adder's pair, each adder's third
} wiring;

typedef struct {
    digit digit[CARRIES + MAX_ADDERS];
    vint low[PARTS][8][8], high[PARTS][8][4];   // by phase: low bytes, and high nibbles two to a byte
    uintptr_t plane[MAX_REFS];
} sliced_scratch;

typedef struct {
    uint32_t held[8 * BANDS];                           // the refs that each state holds, 16 bits each
    uint32_t pair[MAX_ADDERS];                          // each adder's inputs, and the state of its carry
    uint16_t third[MAX_ADDERS];
    uint8_t carry_to[MAX_ADDERS];
    uint32_t adders;
} dealer;

// Gives digits to their states. So that nothing branches on the codes, the next adder is always written down, and is
// counted only if the state held two digits already.
BS_INLINE void deal(dealer * d, const uint8_t * states, const uint32_t * refs, int count) {
    uint64_t sum = SUMS + d->adders;
    _Pragma("GCC unroll 4") for (int i = 0; i < count; i++) {
        const uint8_t state = states[i];
        const uint32_t two = d->held[state], ref = refs[i], all = two << 16 | ref;
        const uint64_t three = (uint64_t) ((0xffff - (int64_t) two) >> 63);
        d->held[state] = (uint32_t) ((all & ~three) | (sum & three));
        d->pair[sum - SUMS] = two;
        d->third[sum - SUMS] = (uint16_t) ref;
        d->carry_to[sum - SUMS] = state + 8;
        sum -= three;
    }
    d->adders = (uint32_t) sum - SUMS;
}

BS_INLINE void deal_terms(dealer * d, const uint8_t * code, int column, bool sparse) {
    uint8_t state[64];
    uint32_t ref[64];
    int count = 0;
    if (sparse) {
        for (int j = 0; j < 64; j++) state[j] = code[j] & 127 ? 1 : 0;
        for (uint64_t left = bit_mask(state, 0); left; left &= left - 1, count++) {
            const int j = __builtin_ctzll(left);
            state[count] = code[j] & 127;
            ref[count] = (uint32_t) (COLUMNS + column + j) | (code[j] & 128u) << 8;
        }
        if (count) deal(d, state, ref, count);
    } else {
        for (int j = 0; j < 64; j++) {
            state[j] = code[j] & 127;
            ref[j] = state[j] ? (uint32_t) (COLUMNS + column + j) | (code[j] & 128u) << 8 : 0;
        }
        deal(d, state, ref, 64);
    }
}

BS_INLINE bool band_is_empty(const dealer * d, int band) {
    uint64_t held[4];
    memcpy(held, d->held + 8 * band, sizeof held);
    return !(held[0] | held[1] | held[2] | held[3]);
}

// Copies whole vectors, so it may run past `count`.
BS_INLINE void copy_refs(int16_t * to, const void * from, int count) {
    for (int i = 0; i < count; i += 2 * LANES) {
        const vword refs = (vword) load((const int16_t *) from + i);
        store(to + i, (vint) (refs << 1 | refs >> 15));
    }
}

static void build_wiring(const bs_codes * codes, void * state) {
    wiring * w = state;
    dealer d;
    for (size_t i = 0; i < 8 * BANDS; i += LANES) store(d.held + i, in_order(splat(0)));   // memset is slow to start
    d.adders = 0;
    for (int first = 0; first < BS_GROUP; first += 64) deal_terms(&d, codes->code + first, first, false);
    for (int first = 0; first < BS_GROUP; first += 64) deal_terms(&d, codes->code + BS_GROUP + first, first, true);
    for (uint32_t carried = 0; carried < d.adders;) {
        const uint32_t count = BS_MIN(d.adders - carried, 64);
        uint32_t ref[64];
        for (uint32_t i = 0; i < 64; i++) ref[i] = CARRIES + carried + i;
        deal(&d, d.carry_to + carried, ref, (int) count);
        carried += count;
    }

    uint32_t occupied = 0;
    BS_UNROLL for (int band = 0; band < BANDS - WINDOW; band++) occupied |= (uint32_t) !band_is_empty(&d, band) << band;
    const int low = occupied ? __builtin_ctz(occupied) : 0, top = 31 - __builtin_clz(occupied | 1);
    w->adders = (uint16_t) d.adders;
    w->low_band = (uint16_t) low;
    w->windows = (uint16_t) ((top - low) / WINDOW + 1);
    w->unit = codes->gain * ((float) (1 << low) / (512 * F_ONE));
    int16_t * refs = w->refs;
    for (int i = 0; i < w->windows; i++, refs += WINDOW_REFS) copy_refs(refs, d.held + 8 * (low + i * WINDOW), WINDOW_REFS);
    copy_refs(refs, d.pair, 2 * (int) d.adders);
    copy_refs(refs + 2 * d.adders, d.third, (int) d.adders);
}

// The longest chain of adders, for the probe.
static int adder_depth(const wiring * w) {
    uint8_t depth[MAX_ADDERS];
    int deepest = 0;
    for (int i = 0; i < w->adders; i++) {
        depth[i] = 1;
        for (int k = 0; k < 3; k++) {
            const int ref = w->refs[w->windows * WINDOW_REFS + (k < 2 ? 2 * i + k : 2 * w->adders + i)] / 2;
            if (ref > 0) depth[i] = (uint8_t) BS_MAX(depth[i], depth[ref - (ref < CARRIES ? SUMS : CARRIES)] + 1);
        }
        deepest = BS_MAX(deepest, depth[i]);
    }
    return deepest;
}

BS_INLINE vint plus_of(uintptr_t plane, int part) { return ((const vint *) plane)[part]; }
BS_INLINE vint minus_of(uintptr_t plane, int part) { return ((const vint *) (plane ^ PLANE_BYTES))[part]; }

// a + b - c = 2 carry - owed, bit by bit.
typedef struct { vint carry, owed; } bit_sum;

BS_INLINE bit_sum add_bits(vint a, vint b, vint c) {
    const vint owed = xor3(a, b, c);
    return (bit_sum) { majority(a, b, owed), owed };
}

// The next block is fetched at an even pace through all stages: in bursts, memory and arithmetic would take turns.
// A busy core drops prefetches, and a dropped line would stall `route`, which reads the block out of order. So with
// AVX-512 each line is asked for twice, which pays on Zen 4. On Zen 3 it does not.
BS_INLINE void fetch(const char ** next) {
    if (VECTOR_BYTES == 64) fetch_ahead(*next, sizeof(digit) / 64);
    fetch_ahead(*next - FETCH_AHEAD, sizeof(digit) / 64);
    *next += sizeof(digit);
}

BS_INLINE void locate_planes(const wiring * w, const sliced_block * block, sliced_scratch * s, const char ** next) {
    const int64_t own = (int64_t) s->digit, columns = (int64_t) block->column + 2 * PLANE_BYTES * COLUMNS;   // their refs are negative
    const int count = w->windows * WINDOW_REFS + 3 * w->adders;
    for (int first = 0; first < count; first += 32) {
        fetch(next);
        BS_UNROLL for (int i = first; i < first + 32; i += LANES / 2) {
            const vlong ref = load_shorts(w->refs + i);
            store(s->plane + i, (vint) (ref * PLANE_BYTES + own + ((ref < 0) & (columns - own))));
        }
    }
}

BS_INLINE void route(const wiring * w, sliced_scratch * s, const char ** next, const char * end) {
    const uintptr_t * in = s->plane + w->windows * WINDOW_REFS;
    const int adders = w->adders;
    for (int i = 0; i < adders; i++) {
        const uintptr_t a = in[2 * i], b = in[2 * i + 1], c = in[2 * adders + i];
        fetch(next);
        BS_UNROLL for (int part = 0; part < PARTS; part++) {
            const bit_sum up = add_bits(plus_of(a, part), plus_of(b, part), minus_of(c, part));
            const bit_sum down = add_bits(minus_of(a, part), minus_of(b, part), plus_of(c, part));
            ((vint *) s->digit[SUMS + i].plus)[part] = down.owed;
            ((vint *) s->digit[SUMS + i].minus)[part] = up.owed;
            ((vint *) s->digit[CARRIES + i].plus)[part] = up.carry;
            ((vint *) s->digit[CARRIES + i].minus)[part] = down.carry;
        }
    }
    while (*next < end) fetch(next);
    *next = end;
}

// Four planes become nibbles, out[i] with the rows of bits i and i + 4; eight become bytes, out[i] with those of bit i.
BS_INLINE void transpose(vint * x, int planes, vint * out) {
    BS_UNROLL for (int i = 0; i < planes / 2; i++) swap_bits(x + 2 * i, x + 2 * i + 1, 1, 0x55);
    BS_UNROLL for (int i = 0; i < planes / 2; i++) swap_bits(x + i + (i & 2), x + i + (i & 2) + 2, 2, 0x33);
    BS_UNROLL for (int i = 0; i < planes - 4; i++) swap_bits(x + i, x + i + 4, 4, 0x0f);
    BS_UNROLL for (int i = 0; i < planes; i++) out[i] = x[i];
}

// A[phase] + 2048 over one window.
BS_INLINE void reduce_phase(const uintptr_t * plane, int part, vint * low, vint * high, const char ** next) {
    vint bit[WINDOW + 2], up = { 0 }, down = { 0 }, borrow = { 0 };
    BS_UNROLL for (int band = 0; band < WINDOW; band++) {
        if (band > 0 && band % (2 * PARTS) == 0) fetch(next);
        const uintptr_t a = plane[16 * band], b = plane[16 * band + 1];
        const bit_sum first = add_bits(plus_of(a, part), plus_of(b, part), minus_of(a, part));   // counts up
        const bit_sum second = add_bits(first.owed, minus_of(b, part), up);                      // counts down
        const bit_sum third = add_bits(down, borrow, second.owed);                               // counts down
        up = first.carry;
        down = second.carry;
        borrow = in_order(third.carry);
        bit[band] = third.owed;
    }
    const bit_sum top = add_bits(down, borrow, up);
    bit[WINDOW] = top.owed;
    bit[WINDOW + 1] = ~top.carry;
    fetch(next);
    transpose(bit, 8, low);
    in_order(low[7]);
    if (PARTS == 1) fetch(next);
    transpose(bit + 8, 4, high);
}

BS_INLINE void reduce(const uintptr_t * plane, sliced_scratch * s, const char ** next) {
    for (int phase = 0; phase < 8; phase++) {
        for (int part = 0; part < PARTS; part++) reduce_phase(plane + 2 * phase, part, s->low[part][phase], s->high[part][phase], next);
    }
}

BS_INLINE void materialise(const sliced_scratch * s, const uint16_t * scale, float unit, float * y, int32_t * integers,
                           int band, const char ** next) {
    int32_t offset = 0;
    for (int p = 0; p < 8; p++) offset -= 2048 * F_FIXED[p];
    for (int i = 0; i < 8; i++) {
        for (int part = 0; part < PARTS; part++) {
            const int row = PLANE_BYTES * i + LANES * part, step = PLANE_BYTES / 4;
            vint sum[4] = { splat(offset), splat(offset), splat(offset), splat(offset) };
            BS_UNROLL for (int pair = 0; pair < 4; pair++) {
                if (pair % PARTS == 0) fetch(next);
                const vint p = s->low[part][2 * pair][i], q = s->low[part][2 * pair + 1][i];
                const vint p_high = shift_down(s->high[part][2 * pair][i % 4], i & 4) & splat_bytes(15);
                const vint q_high = shift_down(s->high[part][2 * pair + 1][i % 4], i & 4) & splat_bytes(15);
                const vint p0 = zip_low8(p, p_high), p1 = zip_high8(p, p_high), q0 = zip_low8(q, q_high), q1 = zip_high8(q, q_high);
                const vint both[4] = { zip_low16(p0, q0), zip_high16(p0, q0), zip_low16(p1, q1), zip_high16(p1, q1) };
                BS_UNROLL for (int k = 0; k < 4; k++) {
                    sum[k] = in_order(madd16(sum[k], both[k], splat_from(F_FIXED + 2 * pair)));
                    for (int h = 0; integers && h < 2; h++) {
                        int32_t * to = integers + (2 * pair + h) * SLICED_ROWS + row + step * k;
                        const vint a = (shift_down(both[k], 16 * h) & 0xffff) - 2048;
                        store(to, (vint) ((vuint) load(to) + (vuint) shift_up(a, band)));
                    }
                }
            }
            BS_UNROLL for (int k = 0; k < 4; k++) {
                *(vfloat *) (y + row + step * k) += to_float(sum[k]) * (load_halves(scale + row + step * k) * unit);
            }
        }
    }
}

BS_INLINE void sliced(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const wiring * w = (const wiring *) call->states + token;
    const sliced_block * block = (const sliced_block *) call->block;
    sliced_scratch * s = call->scratch;
    const char * next = (const char *) (block + 1);
    if (probe) probe->adders += w->adders;
    if (probe && probe->trace_adders) {
        probe->depth += (uint64_t) adder_depth(w) + WINDOW + 2;
        probe->mark = bs_ticks();
    }
    BS_UNROLL for (int i = 0; i < 2 * PARTS; i++) ((vint *) s->digit)[i] = splat(0);
    const char * routed = next + 56 * sizeof(digit);   // reduce and materialise fetch the other 80
    locate_planes(w, block, s, &next);
    route(w, s, &next, routed);
    bs_lap(probe, BS_ROUTE);
    float unit = w->unit;
    for (int i = 0; i < w->windows; i++, unit *= 1 << WINDOW) {
        reduce(s->plane + i * WINDOW_REFS, s, &next);
        bs_lap(probe, BS_REDUCE);
        materialise(s, block->scale, unit, call->y + token * SLICED_ROWS, integers, w->low_band + i * WINDOW, &next);
        bs_lap(probe, BS_MATERIALISE);
    }
}
