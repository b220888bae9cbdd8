// SIMDe in place of <immintrin.h>, with the few intrinsics that its 0.7 releases lack or misname.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#undef _mm512_madd_epi16
#undef _mm256_dpwssd_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_cvtepi16_epi64
#undef _mm512_cvtepi32_pd
#undef _mm512_cvtph_ps
#undef _mm512_i32gather_epi32
#undef _mm512_reduce_add_epi32
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi8_epi32

#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpwssd_epi32(sum, a, b) simde_mm256_add_epi32(sum, simde_mm256_madd_epi16(a, b))
#define _mm512_dpwssd_epi32(sum, a, b) simde_mm512_add_epi32(sum, simde_mm512_madd_epi16(a, b))

#define BY_LANE(type, count, value)                                                                                    \
    ({                                                                                                                 \
        type out[count];                                                                                               \
        for (int l = 0; l < (count); l++)                                                                              \
            out[l] = (value);                                                                                          \
        load(out);                                                                                                     \
    })
#define _mm512_cvtepi16_epi64(v) BY_LANE(int64_t, 8, ((__v8hi) (v))[l])
#define _mm512_cvtepu16_epi32(v) BY_LANE(int32_t, 16, (uint16_t) ((__v16hi) (v))[l])
#define _mm512_cvtepi8_epi32(v) BY_LANE(int32_t, 16, (int8_t) ((__v16qi) (v))[l])
#define _mm512_cvtepi32_pd(v) ((simde__m512d) BY_LANE(double, 8, ((vint) simde_mm512_castsi256_si512(v))[l]))
#define _mm512_cvtph_ps(v) BY_LANE(float, 16, bs_half_to_float((uint16_t) ((__v16hi) (v))[l]))
#define _mm512_i32gather_epi32(i, table, scale)                                                                        \
    BY_LANE(int32_t, 16, splat_from((const char *) (table) + (scale) * ((vint) (i))[l])[0])
#define _mm512_reduce_add_epi32(v)                                                                                     \
    ({                                                                                                                 \
        int32_t total = 0;                                                                                             \
        for (int l = 0; l < 16; l++)                                                                                   \
            total += ((vint) (v))[l];                                                                                  \
        total;                                                                                                         \
    })
#define _mm512_reduce_add_ps(v)                                                                                        \
    ({                                                                                                                 \
        float total = 0;                                                                                               \
        for (int l = 0; l < 16; l++)                                                                                   \
            total += (v)[l];                                                                                           \
        total;                                                                                                         \
    })
#define _mm512_reduce_max_ps(v)                                                                                        \
    ({                                                                                                                 \
        float top = (v)[0];                                                                                            \
        for (int l = 1; l < 16; l++)                                                                                   \
            top = BS_MAX(top, (v)[l]);                                                                                 \
        top;                                                                                                           \
    })
