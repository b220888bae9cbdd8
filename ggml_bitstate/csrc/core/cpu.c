// What the CPU can run, and its clock.
#include "../include/bitstate.h"

#include <time.h>

uint64_t bs_ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t) t.tv_sec * 1000000000 + (uint64_t) t.tv_nsec;
#endif
}

#if defined(BS_SIMDE)

uint32_t bs_cpu_features(void) { return UINT32_MAX; }

#elif defined(__x86_64__)
#include <cpuid.h>

// The compiler's test also asks the operating system, but older compilers' lacks F16C and AVX-VNNI.
uint32_t bs_cpu_features(void) {
    enum { F16C_IN_ECX = 1 << 29, AVXVNNI_IN_EAX = 1 << 4 };
    uint32_t features = 0;
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & F16C_IN_ECX)) {
        features |= BS_CPU_F16C;
    }
    if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & AVXVNNI_IN_EAX)) {
        features |= BS_CPU_AVXVNNI;
    }
    if (__builtin_cpu_supports("avx2")) {
        features |= BS_CPU_AVX2;
    }
    if (__builtin_cpu_supports("fma")) {
        features |= BS_CPU_FMA;
    }
    if (__builtin_cpu_supports("popcnt")) {
        features |= BS_CPU_POPCNT;
    }
    if (__builtin_cpu_supports("bmi")) {
        features |= BS_CPU_BMI;
    }
    if (__builtin_cpu_supports("bmi2")) {
        features |= BS_CPU_BMI2;
    }
    if (__builtin_cpu_supports("avx512f")) {
        features |= BS_CPU_AVX512F;
    }
    if (__builtin_cpu_supports("avx512bw")) {
        features |= BS_CPU_AVX512BW;
    }
    if (__builtin_cpu_supports("avx512dq")) {
        features |= BS_CPU_AVX512DQ;
    }
    if (__builtin_cpu_supports("avx512vl")) {
        features |= BS_CPU_AVX512VL;
    }
    if (__builtin_cpu_supports("avx512vnni")) {
        features |= BS_CPU_AVX512VNNI;
    }
    if (__builtin_cpu_supports("avx512vpopcntdq")) {
        features |= BS_CPU_AVX512VPOPCNTDQ;
    }
    return features;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

uint32_t bs_cpu_features(void) {
    enum { I8MM_IN_HWCAP2 = 1 << 13 };  // older headers lack its name
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? BS_CPU_DOTPROD : 0) |
           (getauxval(AT_HWCAP2) & I8MM_IN_HWCAP2 ? BS_CPU_I8MM : 0);
}

#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

uint32_t bs_cpu_features(void) {
    int has_i8mm = 0;
    size_t size = sizeof has_i8mm;
    sysctlbyname("hw.optional.arm.FEAT_I8MM", &has_i8mm, &size, NULL, 0);
    return BS_CPU_DOTPROD | (has_i8mm ? BS_CPU_I8MM : 0);
}

#else

uint32_t bs_cpu_features(void) { return 0; }

#endif
