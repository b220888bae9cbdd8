#include "../core/catalog.h"

void bs_hadamard(int isa, const float * x, float * y, int64_t width) {
    assert(width >= BS_LEAST_HADAMARD && !without_lowest_bit((uint64_t) width));
    bs_variant_of(isa)->hadamard(x, y, width);
}
