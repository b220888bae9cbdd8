#define TIER bs_avxvnni
#define VNNI
#include "avx2.h"
