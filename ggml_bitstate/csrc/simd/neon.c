#define TIER bs_neon
#include "neon.h"
