// x86 intrinsics: the real ones, or SIMDe's for testing an instruction set that this CPU lacks.
#pragma once

#if defined(BS_SIMDE)
#include "simde_x86.h"  // in tests/native
#elif defined(__x86_64__)
#include <immintrin.h>
#endif
