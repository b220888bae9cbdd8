// x86 intrinsics: the real ones, or SIMDe's for testing an instruction set that this CPU lacks.
#pragma once

#if defined(BS_SIMDE)
#include "simde_x86.h"   // in tests/native
#else
#include <immintrin.h>
#endif

// Keeps a running sum in order. GCC otherwise regroups an unrolled sum into a tree, and spills its terms.
BS_INLINE vint in_order(vint v) {
#if !defined(BS_SIMDE)
    __asm__("" : "+v"(v));
#endif
    return v;
}
