// Compiles every kernel for the instruction set whose primitives precede it, as the table TIER.
#include "../simd/needs.h"
#include "../kernels/bitstate/encode.h"
#include "../layouts/lanes.h"
#include "../kernels/phase_b/state_sets.h"

#include "../kernels/bitstate/sliced.h"

#include "../kernels/phase_b/decoded.h"
#include "../kernels/phase_b/direct8.h"
#include "../kernels/phase_b/histogram.h"
#include "../kernels/phase_b/lns.h"
#include "../kernels/phase_b/tile64.h"

#include "../kernels/controls/int8.h"
#include "../kernels/controls/int8_rivals.h"
#include "../head/planes_rows.h"
#include "../bench/read.h"

// Each kernel is compiled twice. In run_* the instrumentation is constant and null, so none of it is left.
#define BY_TOKEN(kernel) \
    static void run_##kernel(const bs_call * call) { \
        for (int token = 0; token < call->tokens; token++) kernel(call, token, NULL, NULL); \
    } \
    static void inspect_##kernel(const bs_call * call) { \
        for (int token = 0; token < call->tokens; token++) kernel(call, token, call->integers, call->probe); \
        call->probe->blocks += (uint64_t) call->tokens; \
    }

BY_TOKEN(sliced)
BY_TOKEN(float_dot)
BY_TOKEN(direct8)
BY_TOKEN(tile64)
BY_TOKEN(histogram)
BY_TOKEN(histogram_local)
BY_TOKEN(lns)
BY_TOKEN(int8_lookup)
BY_TOKEN(int8_select)
BY_TOKEN(int8_bitserial)

static void run_int8(const bs_call * call) { int8_block(call, NULL, NULL); }

static void inspect_int8(const bs_call * call) {
    int8_block(call, call->integers, call->probe);
    call->probe->blocks += (uint64_t) call->tokens;
}

const bs_tier TIER = {
    .needs = COMPILED_FOR,
    .kernel = {
        [BS_F32]             = { sizeof(float_state), 0, NULL, NULL, run_float_dot, inspect_float_dot },
        [BS_BITSTATE]        = { sizeof(wiring), sizeof(sliced_scratch), encode_lns8, build_wiring, run_sliced, inspect_sliced },
        [BS_FINE]            = { sizeof(wiring), sizeof(sliced_scratch), encode_fine, build_wiring, run_sliced, inspect_sliced },
        [BS_INT8]            = { sizeof(int8_state), sizeof(int8_scratch), encode_int8, build_int8, run_int8, inspect_int8 },
        [BS_DECODED]         = { sizeof(float_state), 0, encode_lns8, build_decoded, run_float_dot, inspect_float_dot },
        [BS_DIRECT8]         = { sizeof(direct8_state), 0, encode_lns8, build_direct8, run_direct8, inspect_direct8 },
        [BS_TILE64]          = { sizeof(tile64_state), 0, encode_lns8, build_tile64, run_tile64, inspect_tile64 },
        [BS_HISTOGRAM]       = { sizeof(sparse_state), sizeof(populations), encode_lns8, build_sparse, run_histogram, inspect_histogram },
        [BS_HISTOGRAM_LOCAL] = { sizeof(selectors), sizeof(populations), encode_lns8, build_local, run_histogram_local, inspect_histogram_local },
        [BS_LNS]             = { sizeof(sparse_state), sizeof(populations), encode_lns8, build_sparse, run_lns, inspect_lns },
        [BS_INT8_LOOKUP]     = { sizeof(lookup_state), 0, encode_int8, build_lookup, run_int8_lookup, inspect_int8_lookup },
        [BS_INT8_SELECT]     = { sizeof(int8_state), 0, encode_int8, build_int8, run_int8_select, inspect_int8_select },
        [BS_INT8_BITSERIAL]  = { sizeof(bitserial_state), 0, encode_int8, build_bitserial, run_int8_bitserial, inspect_int8_bitserial },
    },
    .sliced_rows = SLICED_ROWS,
    .encode_planes = encode_planes,
    .digit_dots = digit_dots,
    .read = read_streams,
};
