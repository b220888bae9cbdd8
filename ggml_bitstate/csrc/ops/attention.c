#include "../core/catalog.h"
#include "attention_sizes.h"

int bs_attention_fits(const bs_attention * a) {
    return a->heads % a->kv_heads == 0 && a->key_size <= MAX_KEY_SIZE && a->key_size % SIZE_MULTIPLE == 0 &&
           a->value_size % SIZE_MULTIPLE == 0;
}

void bs_attend(int isa, const bs_attention * a, int64_t first, int64_t end, float * partials, size_t stride) {
    assert(bs_attention_fits(a) && stride >= (size_t) (PARTIAL_VALUES + a->value_size));
    bs_tier_of(isa)->attend(a, first, end, partials, stride);
}
