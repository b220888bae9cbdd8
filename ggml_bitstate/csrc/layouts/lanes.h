// BS_LANES gives each row a 32-bit lane, which holds the codes of a chunk of 16 columns. A cache line has one chunk of
// 16 rows. The lines are dealt to four arrays, with the scales in a fifth: one core reads several streams faster than
// one.
//
// BS_SIGN_LANES has half the lines. A lane holds 32 columns as Q1_0 stores them, and is read as two chunks.
#pragma once

#include "../core/fetch.h"
#include "layouts.h"

enum {
    CHUNK_COLUMNS = 16,
    CHUNKS = BS_GROUP / CHUNK_COLUMNS,
    LINE_ROWS = CACHE_LINE / sizeof(uint32_t),
    VECTOR_LANES = sizeof(lanes4) / sizeof(uint32_t),  // rows that are packed together
    STREAMS = 4,
    CHUNKS_PER_STREAM = CHUNKS / STREAMS,
    PIECE_BYTES = TILE_ROWS * GROUP_CODE_BYTES / STREAMS,  // what one stream has of one block
    SCALES_PER_LINE = CACHE_LINE / sizeof(uint16_t),
};

BS_INLINE int piece_bytes_of(bool is_signs) { return is_signs ? PIECE_BYTES / 2 : PIECE_BYTES; }

typedef struct {
    bool is_signs;
    char * piece;  // of the first stream
    size_t stream_bytes;
    uint16_t * scale;  // [span][row]

    // What to prefetch while this block is read: the same three, further on.
    const char * piece_ahead;
    size_t stream_bytes_ahead;
    const uint16_t * scale_ahead;
} bs_lanes_block;

BS_INLINE int bs_spans(const bs_matrix * m) { return bs_layout_of(m)->spans; }

// The scales that a block has for each row.
enum { BY_ROW, BY_GROUP, BY_HALF };
BS_INLINE int bs_block_scales(const bs_matrix * m) { return m->wide ? BY_ROW : bs_spans(m); }

BS_INLINE bs_lanes_block bs_lanes_as(const bs_matrix * m, int64_t block, bool is_signs) {
    assert(is_signs ? m->layout == BS_SIGN_LANES
                    : m->layout == BS_LANES || m->layout == BS_LANES_HALVES || m->layout == BS_BASE_3);
    const int piece_bytes = piece_bytes_of(is_signs), blocks_ahead = FETCH_AHEAD / STREAMS / piece_bytes;
    const size_t stream_bytes = (size_t) (m->tiles * m->groups * piece_bytes);
    const int block_scales = bs_block_scales(m) * m->tile_rows;
    char * piece = m->data + block * piece_bytes;
    uint16_t * scale = (uint16_t *) (m->data + STREAMS * stream_bytes) + block * block_scales;
    return (bs_lanes_block) {
        .is_signs = is_signs,
        .piece = piece,
        .stream_bytes = stream_bytes,
        .scale = scale,
        .piece_ahead = piece + blocks_ahead * piece_bytes,
        .stream_bytes_ahead = stream_bytes,
        .scale_ahead = scale + blocks_ahead * block_scales,
    };
}

BS_INLINE bs_lanes_block bs_lanes_at(const bs_matrix * m, int64_t block) { return bs_lanes_as(m, block, false); }

// A line of one stream, counted from the start of the block's piece.
BS_INLINE char * bs_lanes_line(const bs_lanes_block * block, size_t stream, size_t line) {
    return block->piece + stream * block->stream_bytes + CACHE_LINE * line;
}

// From row 0's lane of any chunk to this row's.
BS_INLINE size_t bs_lanes_row(unsigned row) {
    return row / LINE_ROWS * CHUNKS_PER_STREAM * CACHE_LINE + row % LINE_ROWS * sizeof(uint32_t);
}

BS_INLINE unsigned stream_of(const bs_lanes_block * block, unsigned chunk) {
    return block->is_signs ? chunk / 2 : chunk % STREAMS;
}

BS_INLINE unsigned line_of(const bs_lanes_block * block, unsigned chunk, unsigned row) {
    return block->is_signs ? row / LINE_ROWS : row / LINE_ROWS * CHUNKS_PER_STREAM + chunk / STREAMS;
}

// A row's lane. Bits 2 s and 2 s + 1 of its byte b hold weight + 1 for column 16 chunk + 4 s + b.
BS_INLINE char * bs_lanes_codes(const bs_lanes_block * block, unsigned chunk, unsigned row) {
    return bs_lanes_line(block, stream_of(block, chunk), line_of(block, chunk, row)) +
           row % LINE_ROWS * sizeof(uint32_t);
}

BS_INLINE void bs_pack_lane_scales(const bs_matrix * m, const bs_lanes_block * block, const bs_group * rows) {
    const int spans = bs_block_scales(m), tile_rows = m->tile_rows;
    for (int span = 0; span < spans; span++) {
        for (int row = 0; row < tile_rows; row++) {
            block->scale[span * tile_rows + row] = rows[row].scale[span];
        }
    }
}

// Fetches what one stream will have at this line of its piece when the thread has read FETCH_AHEAD more bytes.
BS_INLINE void fetch_codes(const bs_lanes_block * block, unsigned stream, unsigned line) {
    fetch_to_l2(block->piece_ahead + stream * block->stream_bytes_ahead + CACHE_LINE * (size_t) line);
}

BS_INLINE void fetch_scales(const bs_lanes_block * block, int block_scales) {
    for (int scale = 0; scale < block_scales; scale += SCALES_PER_LINE) {
        fetch_to_l2(block->scale_ahead + scale);
    }
}

// An eighth of a block, for the kernels that memory does not bound.
BS_INLINE void fetch_eighth(const bs_lanes_block * block, int eighth, int spans) {
    BS_UNROLL
    for (unsigned stream = 0; stream < STREAMS; stream++) {
        fetch_codes(block, stream, (unsigned) (block->is_signs ? eighth / 2 : eighth));
    }
    if (!eighth) {
        fetch_scales(block, spans * TILE_ROWS);
    }
}
