// Writes the blocks of sliced.h, for any height of tile, sixteen bytes of a plane at a time.
#include "../core/catalog.h"
#include "../simd/bytes16.h"

enum { PLANES_PER_BYTE = 2 * CODES_PER_BYTE };  // a code byte's columns, each with a plus and a minus plane

// In each of the 16 byte positions, bit j of x[i] becomes bit i of x[j].
static void transpose_bits(bytes16 x[8]) {
    BS_UNROLL
    for (int shift = 1; shift < 8; shift *= 2) {
        const uint8_t mask = shift == 1 ? EVEN_BITS : shift == 2 ? EVEN_PAIRS : LOW_NIBBLE;
        BS_UNROLL
        for (int i = 0; i < 8; i++) {
            if (!(i & shift)) {
                swap_between(x + i, x + i + shift, shift, mask);
            }
        }
    }
}

// Bytes 16 lane to 16 lane + 15 of the planes of one half's 64 columns.
static void pack_lane(const bs_group * rows, int plane_bytes, int column_planes, int half, int lane, char * out) {
    bytes16 planes[PLANES_PER_BYTE][16];  // by byte of the lane, each across the half's 16 code bytes
    for (int byte = 0; byte < 16; byte++) {
        const int first_row = plane_bytes / 4 * (byte / 4) + 4 * lane + byte % 4;  // see sliced.h
        bytes16 x[8];
        for (int bit = 0; bit < 8; bit++) {
            memcpy(x + bit, rows[first_row + plane_bytes * bit].codes + sizeof *x * half, sizeof *x);
        }
        transpose_bits(x);
        for (int c = 0; c < CODES_PER_BYTE; c++) {
            planes[2 * c][byte] = x[2 * c + 1];                    // plus is code 2
            planes[2 * c + 1][byte] = ~(x[2 * c] | x[2 * c + 1]);  // minus is code 0
        }
    }
    for (int p = 0; p < PLANES_PER_BYTE; p += 2 / column_planes) {
        transpose_bytes(planes[p]);
        for (int code_byte = 0; code_byte < 16; code_byte++) {
            const int plane = (2 * HALF_GROUP * half + PLANES_PER_BYTE * code_byte + p) * column_planes / 2;
            memcpy(out + plane * plane_bytes + sizeof(bytes16) * lane, &planes[p][code_byte], sizeof(bytes16));
        }
    }
}

void bs_pack_sliced(const bs_matrix * m, int64_t block, const bs_group * rows) {
    const int plane_bytes = m->tile_rows / 8, column_planes = m->layout == BS_SIGN_PLANES ? 1 : 2;
    char * out = bs_block_at(m, block);
    for (int half = 0; half < 2; half++) {
        for (int lane = 0; lane < plane_bytes / (int) sizeof(bytes16); lane++) {
            pack_lane(rows, plane_bytes, column_planes, half, lane, out);
        }
    }
    if (m->wide) {
        memset(out + 2 * BS_GROUP * plane_bytes, 0, 2 * (size_t) plane_bytes);  // see wide_block
        return;
    }
    uint16_t * scale = (uint16_t *) (out + column_planes * BS_GROUP * plane_bytes);
    for (int row = 0; row < m->tile_rows; row++) {
        scale[row] = rows[row].scale[0];
    }
}

void bs_reshape_sliced(bs_matrix * m) {
    const int rows = bs_variant_of(m->config.isa)->sliced_rows, zero_column = m->wide ? rows / CODES_PER_BYTE : 0;
    m->block_bytes = m->block_bytes / (size_t) (m->tile_rows / rows) + (size_t) zero_column;
    m->tile_rows = rows;
}

// The kernel fetches a whole block ahead.
void bs_fetch_sliced_start(const bs_matrix * m, int64_t block, int part, int parts) {
    fetch_part(m, block, FETCH_AHEAD + m->block_bytes, part, parts, fetch_block_line);
}

// A wide form fetches for itself.
void bs_bring_in_sliced(const bs_matrix * m, int64_t block) {
    for (size_t at = 0; !m->wide && at < m->block_bytes; at += CACHE_LINE) {
        (void) *(const volatile char *) (bs_block_at(m, block) + at);
    }
}
