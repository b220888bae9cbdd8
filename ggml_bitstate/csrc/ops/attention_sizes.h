// What bs_attend takes, on every instruction set.
#pragma once

enum {
    MAX_KEY_SIZE = 512,
    SIZE_MULTIPLE = 32,  // two of the widest vectors
};

// Where things are in one head's partial result.
enum { PARTIAL_LARGEST, PARTIAL_TOTAL, PARTIAL_VALUES };
