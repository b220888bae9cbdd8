#include "lines.h"

// A group is the low or the high nibbles of a line.
void bs_pack_rows(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const int group = (int) (block % m->groups);
    char * line = bs_row_at(m, block / m->groups * TILE_ROWS) + group / 2 * CACHE_LINE;
    const size_t row_bytes = (size_t) m->cols / CODES_PER_BYTE;
    for (int row = 0; row < TILE_ROWS; row++, line += row_bytes) {
        bytes16 nibbles[CODES_PER_BYTE] = { load_bytes(rows[row].codes),
                                            load_bytes(rows[row].codes + sizeof *nibbles) };
        transpose_pairs(nibbles);
        zip_four(nibbles);
        BS_UNROLL
        for (size_t i = 0; i < CODES_PER_BYTE; i++) {
            char * out = line + i * sizeof *nibbles;
            store_bytes(out, group % 2 ? load_bytes(out) | (bytes16) ((words8) nibbles[i] << 4) : nibbles[i]);
        }
    }
}

// Bytes 16 quarter to 16 quarter + 15 of the lines of one half's 64 columns.
static void pack_quarter(const bs_group * rows, int half, int quarter, char * out, size_t column_bytes) {
    bytes16 lines[CODES_PER_BYTE][16];  // by column of a code byte and byte of the line, each across the code bytes
    for (int byte = 0; byte < 16; byte++) {
        const int row = 16 * (byte / 4) + 4 * quarter + byte % 4;  // see lines.h
        bytes16 x[CODES_PER_BYTE];
        BS_UNROLL
        for (int s = 0; s < CODES_PER_BYTE; s++) {
            x[s] = load_bytes(rows[row + CACHE_LINE * s].codes + 16 * half);
        }
        transpose_pairs(x);
        BS_UNROLL
        for (int c = 0; c < CODES_PER_BYTE; c++) {
            lines[c][byte] = x[c];
        }
    }
    for (size_t c = 0; c < CODES_PER_BYTE; c++) {
        transpose_bytes(lines[c]);
        for (size_t code_byte = 0; code_byte < 16; code_byte++) {
            store_bytes(out + (CODES_PER_BYTE * code_byte + c) * column_bytes + 16 * quarter, lines[c][code_byte]);
        }
    }
}

void bs_pack_columns(const bs_matrix * m, int64_t block, const bs_group * rows) {
    for (int half = 0; half < 2; half++) {
        char * out = bs_column_at(m, block % m->groups * BS_GROUP + half * HALF_GROUP) + block / m->groups * CACHE_LINE;
        for (int quarter = 0; quarter < 4; quarter++) {
            pack_quarter(rows, half, quarter, out, bs_column_bytes(m));
        }
    }
}
