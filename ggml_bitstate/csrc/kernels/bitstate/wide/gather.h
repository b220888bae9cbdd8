// Turns chosen rows of BS_ROWS on their side, into one tile of wide BS_SLICED: first the bits of each eight rows, and
// then their bytes. It takes about twice the operations that counting the tile does.
#pragma once

#include "../../../layouts/lines.h"
#include "../reduce.h"

enum {
    SQUARE = 16,                 // bytes, that zips can transpose
    OCTETS = PLANE_BYTES,        // of rows, in a tile: each becomes one byte of every plane
    SHEET_VECTORS = OCTETS + 4,  // one plane of a vector's columns, by octet; padded, to spread over the cache
};

// Where the tile has the i-th row that was gathered: see sliced.h.
BS_INLINE int place_in_tile(int i) {
    const int octet = i / BYTE_BITS;
    return i % BYTE_BITS * PLANE_BYTES + octet / 4 % 4 * PLANE_BYTES / 4 + octet / SQUARE * 4 + octet % 4;
}

// The rows of a tile, and of the tile after it. One line of each is fetched while the line before it is turned.
typedef struct {
    const char *row[2 * SLICED_ROWS], *const *ahead;
    int ahead_at;
} gatherer;

BS_INLINE void fetch_rows(gatherer * g, int count) {
    BS_UNROLL
    for (int i = 0; i < count; i++) {
        fetch_to_l2(*g->ahead++ + g->ahead_at);
    }
}

// Both halves of the work fetch this many rows for each eight vectors.
enum { FETCHED_ROWS = BYTE_BITS / 2 * VECTOR_BYTES / CACHE_LINE };

// Makes a sheet for each plane of one vector of the rows' codes.
BS_INLINE void turn_bits(gatherer * g, int at, vint (*sheet)[SHEET_VECTORS]) {
    for (int octet = 0; octet < OCTETS; octet++) {
        vint bit[BYTE_BITS];
        fetch_rows(g, FETCHED_ROWS);
        BS_UNROLL
        for (int i = 0; i < BYTE_BITS; i++) {
            bit[i] = load(g->row[BYTE_BITS * octet + i] + at);
        }
        transpose(bit, BYTE_BITS, bit);
        BS_UNROLL
        for (int s = 0; s < BYTE_BITS; s += 2) {
            sheet[s][octet] = bit[s + 1];                  // plus is code 2
            sheet[s + 1][octet] = ~(bit[s] | bit[s + 1]);  // minus is code 0
        }
    }
}

// From a sheet to one plane of each of its columns.
BS_INLINE void turn_bytes(gatherer * g, const vint * sheet, char * plane) {
    for (int first = 0; first < VECTOR_BYTES; first += SQUARE) {
        for (int part = 0; part < PARTS; part++) {
            vint x[SQUARE], y[SQUARE];
            fetch_rows(g, SQUARE / BYTE_BITS * FETCHED_ROWS);
            BS_UNROLL
            for (int i = 0; i < SQUARE; i++) {
                x[i] = load_rows((const char *) (sheet + part * VECTOR_BYTES + i) + first, SQUARE * sizeof(vint));
            }
            BS_UNROLL
            for (int pass = 0; pass < 4; pass++) {
                BS_UNROLL
                for (int i = 0; i < SQUARE / 2; i++) {
                    y[2 * i] = zip_low8(x[i], x[i + SQUARE / 2]);
                    y[2 * i + 1] = zip_high8(x[i], x[i + SQUARE / 2]);
                }
                BS_UNROLL
                for (int i = 0; i < SQUARE; i++) {
                    x[i] = y[i];
                }
            }
            BS_UNROLL
            for (int i = 0; i < SQUARE; i++) {
                ((vint *) (plane + (size_t) (first + i) * sizeof(digit)))[part] = x[i];
            }
        }
    }
}

// Takes the first of the `left` rows in the list. Where those are too few, the last is repeated.
static void gather_tile(const bs_matrix * m, const int32_t * list, int left, wide_block * tile) {
    const int row_bytes = (int) m->cols / CODES_PER_BYTE;
    gatherer g;
    vint sheet[BYTE_BITS][SHEET_VECTORS];
    for (int i = 0; i < 2 * SLICED_ROWS; i++) {
        g.row[i] = bs_row_at(m, list[BS_MIN(i, left - 1)]);
    }
    for (int at = 0; at < row_bytes; at += VECTOR_BYTES) {
        if (at % CACHE_LINE == 0) {
            g.ahead_at = (at + CACHE_LINE) % row_bytes;
            g.ahead = g.ahead_at ? g.row : g.row + SLICED_ROWS;
        }
        turn_bits(&g, at, sheet);
        for (int plane = 0; plane < BYTE_BITS; plane++) {
            const int column = at / CACHE_LINE * LINE_CODES + plane / 2 * CACHE_LINE + at % CACHE_LINE;
            digit * own = tile[column / BS_GROUP].column + column % BS_GROUP;
            turn_bytes(&g, sheet[plane], (char *) (plane % 2 ? own->minus : own->plus));
        }
    }
    for (int group = 0; group < m->groups; group++) {
        memset(&tile[group].zeros, 0, sizeof(digit));
    }
}
