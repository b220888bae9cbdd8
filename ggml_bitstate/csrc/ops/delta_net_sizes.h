// The sizes that ops/delta_net.h takes, on every instruction set.
#pragma once

enum {
    DELTA_NET_MOST_SIZE = 256,
    DELTA_NET_SIZE_MULTIPLE = 32,
    DELTA_NET_LEAST_TOKENS = 16,  // that repay transposing the state
};
