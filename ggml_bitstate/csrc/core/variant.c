// Every kernel, compiled for one instruction set, as the table VARIANT. CMake compiles this once for each variant.
#include "../bench/multiply.h"
#include "../bench/read.h"
#include "../head/planes_rows.h"
#include "../head/sketch_rows.h"
#include "../kernels/bitstate/encode_varied.h"
#include "../kernels/controls/encode_int8.h"
#include "../kernels/range.h"
#include "../layouts/sliced.h"
#include "../ops/attention/few_tokens.h"
#include "../ops/attention/many_tokens.h"
#include "../ops/butterflies.h"
#include "../ops/delta_net.h"
#include "../simd/needs.h"
#include "all_kernels.h"  // written by CMake from kernels.def
#include "catalog.h"

const bs_variant VARIANT = {
    .needs = COMPILED_FOR,
    .kernel = {
#define BS_KERNEL(id, ...) [BS_KERNEL_##id] = &id##_kernel,
#include "../kernels.def"
#undef BS_KERNEL
    },
    .encoder = { [BS_LNS8] = encode_lns8, [BS_LNS8_TWO_TERMS] = encode_two_terms, [BS_INT8] = encode_int8 },
    .varied_encoder = encode_varied,
    .range_of = range_of,
    .sliced_rows = SLICED_ROWS,
    .has_dot = HAS_DOT,
    .encode_planes = encode_planes,
    .digit_dots = digit_dots,
    .rotate = rotate_one,
    .encode_sketch = encode_sketch,
    .estimate = estimate,
    .attend_piece = attend_piece,
    .attend_tiles = attend_tiles,
    .join_partials = join_partials,
    .delta_net = delta_net,
    .hadamard = hadamard_of,
    .read = read_streams,
    .multiply_add_for = multiply_add_for,
};
