// The CPU features that the compiler was allowed to use in this translation unit. Taking them from its own macros keeps
// the check at run time equal to the flags in CMakeLists.txt.
#pragma once

#include "../include/bitstate.h"

enum {
    COMPILED_FOR = 0
#if defined(__AVX2__)
    | BS_CPU_AVX2
#endif
#if defined(__FMA__)
    | BS_CPU_FMA
#endif
#if defined(__F16C__)
    | BS_CPU_F16C
#endif
#if defined(__POPCNT__)
    | BS_CPU_POPCNT
#endif
#if defined(__BMI__)
    | BS_CPU_BMI
#endif
#if defined(__BMI2__)
    | BS_CPU_BMI2
#endif
#if defined(__AVXVNNI__)
    | BS_CPU_AVXVNNI
#endif
#if defined(__AVX512F__)
    | BS_CPU_AVX512F
#endif
#if defined(__AVX512BW__)
    | BS_CPU_AVX512BW
#endif
#if defined(__AVX512DQ__)
    | BS_CPU_AVX512DQ
#endif
#if defined(__AVX512VL__)
    | BS_CPU_AVX512VL
#endif
#if defined(__AVX512VNNI__)
    | BS_CPU_AVX512VNNI
#endif
#if defined(__AVX512VPOPCNTDQ__)
    | BS_CPU_AVX512VPOPCNTDQ
#endif
#if defined(__ARM_FEATURE_DOTPROD)
    | BS_CPU_DOTPROD
#endif
#if defined(__ARM_FEATURE_MATMUL_INT8)
    | BS_CPU_I8MM
#endif
};
