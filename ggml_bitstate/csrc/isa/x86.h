// x86 intrinsics: the real ones, or SIMDe's for testing an instruction set that this CPU lacks.
#pragma once

#if defined(BS_SIMDE)
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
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
