#define TIER bs_neon_dotprod
#define DOTPROD
#include "neon.h"
