// avx512vnni again, for the CPUs from Ice Lake on, where the compiler can vectorise the popcount kernels.
#define TIER bs_avx512vpopcnt
#define VNNI
#include "avx512.h"
