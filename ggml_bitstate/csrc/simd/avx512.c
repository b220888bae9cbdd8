#define TIER bs_avx512
#include "avx512.h"
