#define TIER bs_avx512vnni
#define VNNI
#include "avx512.h"
