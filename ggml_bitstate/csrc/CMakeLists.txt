# The kernels as a static library. On its own this also builds the shared library that Python loads; inside llama.cpp,
# ggml/hook.cmake adds it to ggml-cpu.
cmake_minimum_required(VERSION 3.14)
project(bitstate C)
include(CheckCCompilerFlag)

option(BITSTATE_WERROR "Treat warnings as errors" OFF)
set(warnings -Wall -Wextra -Wshadow $<$<BOOL:${BITSTATE_WERROR}>:-Werror>)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(generated "${PROJECT_BINARY_DIR}/generated")

add_library(bitstate-kernels STATIC
    core/catalog.c core/cpu.c core/encoding.c core/experts.c core/gate.c core/inspect.c core/jobs.c core/matmul.c
    core/pack.c core/plan.c core/prepare.c layouts/base_3_lanes.c layouts/bytes.c layouts/lanes.c layouts/layouts.c layouts/lines.c
    layouts/masks.c layouts/sliced.c head/planes.c head/sketch.c ops/attention.c ops/delta_net.c)
set_target_properties(bitstate-kernels PROPERTIES C_STANDARD 11 POSITION_INDEPENDENT_CODE ON)
target_include_directories(bitstate-kernels PRIVATE "${PROJECT_SOURCE_DIR}" "${generated}")
# Without contraction, every instruction set rounds alike.
target_compile_options(bitstate-kernels PRIVATE ${warnings} -ffp-contract=off -fno-trapping-math -fno-strict-aliasing)
target_link_libraries(bitstate-kernels PUBLIC m)

# Writes a header that includes the file which each entry of a .def names, since a macro cannot include.
function(gather_sources header def field path)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${def})
    file(READ ${def} entries)
    string(REGEX MATCHALL "${field}" fields "${entries}")
    list(TRANSFORM fields REPLACE "${field}" "#include \"${path}\"\n")
    list(JOIN fields "" includes)
    file(GENERATE OUTPUT "${generated}/${header}" CONTENT "${includes}")
endfunction()
gather_sources(all_kernels.h kernels.def "\\.source = \"([^\"]+)\"" "kernels/\\1")
gather_sources(all_codings.h formats.def "\\.coding = ([a-z0-9_]+)" "formats/\\1.h")

# A tier is core/tier.c compiled with one set of flags. `primitives` are the macros that simd/simd.h chooses by.
function(add_tier name primitives)
    set(source "${generated}/${name}.c")
    file(GENERATE OUTPUT "${source}" CONTENT "#include \"core/tier.c\"\n")
    target_sources(bitstate-kernels PRIVATE "${source}")
    set_source_files_properties("${source}" PROPERTIES COMPILE_DEFINITIONS "TIER=bs_${name};${primitives}")
    if (NOT BITSTATE_SIMDE)
        set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${ARGN}")
    endif()
endfunction()

add_tier(portable BS_SIMD_PORTABLE)
if (CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    set(avx2 -mavx2 -mfma -mf16c -mpopcnt -mbmi -mbmi2)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_tier(avx2 BS_SIMD_AVX2 ${avx2})
    add_tier(avx512 BS_SIMD_AVX512 ${avx512})
    add_tier(avx512vnni "BS_SIMD_AVX512;BS_SIMD_DOT" ${avx512} -mavx512vnni)
    # The same from Ice Lake on, where the compiler can vectorise the popcount kernels.
    add_tier(avx512vpopcnt "BS_SIMD_AVX512;BS_SIMD_DOT" ${avx512} -mavx512vnni -mavx512vpopcntdq)
    check_c_compiler_flag(-mavxvnni BITSTATE_HAS_AVXVNNI)
    if (BITSTATE_HAS_AVXVNNI)
        add_tier(avxvnni "BS_SIMD_AVX2;BS_SIMD_DOT" ${avx2} -mavxvnni)
        target_compile_definitions(bitstate-kernels PRIVATE BS_HAS_AVXVNNI)
    endif()
elseif (CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_tier(neon BS_SIMD_NEON -march=armv8-a)
    add_tier(neon_dotprod "BS_SIMD_NEON;BS_SIMD_DOT" -march=armv8.2-a+dotprod)
endif()

if (CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    find_program(CCACHE ccache)  # as ggml does for the rest
    if (CCACHE AND NOT CMAKE_C_COMPILER_LAUNCHER AND (GGML_CCACHE OR NOT DEFINED GGML_CCACHE))
        set_target_properties(bitstate-kernels PROPERTIES C_COMPILER_LAUNCHER "${CCACHE}")
    endif()
    add_library(bitstate SHARED bench/bench.c reference/phase_a.c $<TARGET_OBJECTS:bitstate-kernels>)
    target_compile_options(bitstate PRIVATE ${warnings})
    target_link_libraries(bitstate PRIVATE m)
endif()
