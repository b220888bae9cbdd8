// The Hadamard transform, of which a rotated model has four a layer, and a quantised cache four more. ggml takes the
// butterflies that are narrower than a register one at a time. Here the first six or eight passes all have one shape,
// which vectorises. The sums are the same.
#include "../dispatch.h"

#include <cmath>

namespace bitstate {
namespace {

constexpr int NARROW_BLOCK = 64, WIDE_BLOCK = 256;  // powers of 4, since the passes go in twos

template <int BLOCK> void pair_neighbours(const float * __restrict x, float * __restrict y) {
    for (int i = 0; i < BLOCK / 2; i++) {
        y[i] = x[2 * i] + x[2 * i + 1];
        y[i + BLOCK / 2] = x[2 * i] - x[2 * i + 1];
    }
}

void pair_halves(float * __restrict low, float * __restrict high, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const float sum = low[i] + high[i];
        high[i] = low[i] - high[i];
        low[i] = sum;
    }
}

template <int BLOCK> void transform(const float * x, float * y, int64_t width) {
    const float scale = 1 / sqrtf(float(width));
    for (int64_t i = 0; i < width; i++) {
        y[i] = x[i] * scale;
    }
    for (int64_t first = 0; first < width; first += BLOCK) {
        float between[BLOCK];
        for (int span = 1; span < BLOCK; span *= 4) {
            pair_neighbours<BLOCK>(y + first, between);
            pair_neighbours<BLOCK>(between, y + first);
        }
    }
    for (int64_t half = BLOCK; half < width; half *= 2) {
        for (int64_t first = 0; first < width; first += 2 * half) {
            pair_halves(y + first, y + first + half, half);
        }
    }
}

}  // namespace

void hadamard(walk & w) {
    const ggml_tensor *op = w.at(w.first), *input = op->src[1];
    const int64_t width = op->ne[0];
    const bool is_power_of_two = (width & (width - 1)) == 0;
    if (!is_hadamard(op) || !has_only(op, 2, 2) || width < NARROW_BLOCK || !is_power_of_two || !has_float_rows(input) ||
        !has_float_rows(op) || !ggml_are_same_shape(input, op)) {
        return;
    }
    w.claim(w.first);
    const auto of_row = width < WIDE_BLOCK ? transform<NARROW_BLOCK> : transform<WIDE_BLOCK>;
    for (auto [row, end] = w.share_of(ggml_nrows(op)); row < end; row++) {
        of_row(row_of(input, row), row_of(op, row), width);
    }
}

}  // namespace bitstate
