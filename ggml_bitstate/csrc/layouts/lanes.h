// What the kernels that keep one row in each lane share.
#pragma once

enum { ROW_VECTORS = TILE_ROWS / LANES };

// Fetches `lines` cache lines that this thread will reach FETCH_AHEAD bytes after `from`.
BS_INLINE void fetch_ahead(const void * from, int lines) {
    BS_UNROLL for (int l = 0; l < lines; l++) __builtin_prefetch((const char *) from + FETCH_AHEAD + 64 * l, 0, 2);
}

// The same for a bs_lanes_block: the `line`th of the 8 lines in one stream's piece.
BS_INLINE void fetch_codes(const bs_lanes_block * block, unsigned stream, unsigned line) {
    __builtin_prefetch(block->piece + stream * block->stream_bytes + 64 * line + FETCH_AHEAD / STREAMS, 0, 2);
}

BS_INLINE void fetch_scales(const bs_lanes_block * block, int spans) {
    const uint16_t * ahead = block->scale + FETCH_AHEAD / STREAMS / PIECE_BYTES * spans * TILE_ROWS;
    for (int line = 0; line < 2 * spans; line++) __builtin_prefetch(ahead + 32 * line, 0, 2);
}

// An eighth of a block, for the kernels that memory does not bound.
BS_INLINE void fetch_eighth(const bs_lanes_block * block, int eighth, int spans) {
    BS_UNROLL for (unsigned stream = 0; stream < STREAMS; stream++) fetch_codes(block, stream, (unsigned) eighth);
    if (!eighth) fetch_scales(block, spans);
}

// weight + 1 of column 16 c + j, for LANES rows. `codes` is where row 0 has those of c.
BS_INLINE vint column_codes(const char * codes, unsigned j, unsigned row) {
    return shift_down(load(codes + bs_lanes_row(row)), (int) (j % 4 * 8 + j / 4 * 2)) & 3;
}

BS_INLINE void add_scaled(float * y, vfloat sum, const uint16_t * scale, float unit) {
    *(vfloat *) y += sum * (load_halves(scale) * unit);
}

BS_INLINE void add_integers(int32_t * integers, int row, vint sum) {
    if (integers) store(integers + row, load(integers + row) + sum);
}

// The brief's S = 2^-9 * sum of A[p] * F[p], times the gain and each row's scale.
BS_INLINE void materialise_phases(int32_t a[8][TILE_ROWS], const uint16_t * scale, float gain, float * y, int32_t * integers) {
    for (int row = 0; row < TILE_ROWS; row += LANES) {
        vfloat sum = { 0 };
        for (int p = 0; p < 8; p++) {
            sum += to_float(load(a[p] + row)) * F_FLOAT[p];
            add_integers(integers, p * TILE_ROWS + row, load(a[p] + row));
        }
        add_scaled(y + row, sum, scale + row, gain / 512);
    }
}

BS_INLINE int32_t payload_of(uint8_t code) { return code & 127 ? (code & 128 ? -1 : 1) * (1 << (code >> 3 & 15)) : 0; }
