// A small state-domain kernel. Columns are sorted by state once, for all rows. Each row then counts the weights of a
// state, and shifts that population up to its band: A[phase] += population << band. Nothing is multiplied.
//
//     bitstate microbench --kernel-file examples/bands.h
#include "kernels/rows.h"

// What `build` makes of one group of 128 activations.
typedef struct {
    uint8_t column[BS_GROUP];    // by state
    uint8_t end[TOP_STATE + 1];  // of each state's columns
    int8_t flip[BS_GROUP];       // -1 where that column's activation is negative
    float gain;
} bands_state;

static void build_bands(const bs_codes * codes, void * state) {
    bands_state * s = state;
    int count = 0;
    s->end[0] = 0;  // a zero adds nothing
    for (int own = 1; own <= TOP_STATE; own++) {
        for (int j = 0; j < BS_GROUP; j++) {
            if (state_of(codes->code[j]) == own) {
                s->flip[count] = codes->code[j] & CODE_SIGN ? -1 : 0;
                s->column[count++] = (uint8_t) j;
            }
        }
        s->end[own] = (uint8_t) count;
    }
    s->gain = codes->gain;
}

// One block of 64 rows by 128 columns, for one token. A vector holds LANES rows.
BS_INLINE void bands(const bs_call * call, int token, int32_t * integers, bs_probe * probe) {
    const bands_state * s = (const bands_state *) call->states + token;
    const bs_lanes_block block = bs_lanes_at(call->m, call->index);
    _Alignas(CACHE_LINE) int32_t a[PHASES][TILE_ROWS] = { { 0 } };
    for (uint8_t own = 1; own <= TOP_STATE; own++) {
        for (unsigned row = 0; row < TILE_ROWS && s->end[own] > s->end[own - 1]; row += LANES) {
            vint population = { 0 };
            for (int i = s->end[own - 1]; i < s->end[own]; i++) {
                const char * chunk = bs_lanes_codes(&block, s->column[i] / CHUNK_COLUMNS, 0);
                const vint weight = column_codes(chunk, s->column[i] % CHUNK_COLUMNS, row) - 1;
                population += (weight ^ s->flip[i]) - s->flip[i];
            }
            *(vint *) (a[phase_of(own)] + row) += shift_up(population, band_of(own));
        }
    }
    bs_lap(probe, BS_ROUTE);  // the time since the last lap goes to this stage
    materialise_phases(a, block.scale, s->gain, sums_of(call, token), integers);
    bs_lap(probe, BS_MATERIALISE);
}

BS_COMPILE_BY_TOKEN(bands)

static const bs_functions bands_kernel = {
    .state_bytes = sizeof(bands_state),
    .build = build_bands,
    .run = run_bands,
    .inspect = inspect_bands,
};

// `input` and `sum` choose the reference that it is checked against.
BS_KERNEL(bands, .name = "bands", .layout = BS_LANES, .input = BS_LNS8, .sum = BS_PHASE_INTEGERS)
