#include "../core/catalog.h"
#include "delta_net_sizes.h"

int bs_delta_net_pays(const bs_delta_net * d) {
    return d->size <= DELTA_NET_MOST_SIZE && d->size % DELTA_NET_SIZE_MULTIPLE == 0 &&
           d->tokens >= DELTA_NET_LEAST_TOKENS;
}

void bs_run_delta_net(int isa, const bs_delta_net * d) {
    assert(bs_delta_net_pays(d));
    bs_variant_of(isa)->delta_net(d);
}
