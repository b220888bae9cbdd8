#define TIER bs_avx2
#include "avx2.h"
