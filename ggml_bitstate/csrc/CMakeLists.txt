# The kernels as a static library. On its own this also builds the shared library that Python loads; inside llama.cpp,
# ggml/hook.cmake adds it to ggml-cpu.
cmake_minimum_required(VERSION 3.14)
project(bitstate C)
include(CheckCCompilerFlag)

option(BITSTATE_WERROR "Treat warnings as errors" OFF)
set(warnings -Wall -Wextra -Wshadow $<$<BOOL:${BITSTATE_WERROR}>:-Werror>)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")

add_library(bitstate-kernels STATIC kernels/catalog.c kernels/matmul.c kernels/pack.c kernels/planes.c isa/portable.c)
set_target_properties(bitstate-kernels PROPERTIES C_STANDARD 11 POSITION_INDEPENDENT_CODE ON)
# Without contraction, every instruction set rounds alike.
target_compile_options(bitstate-kernels PRIVATE ${warnings} -ffp-contract=off -fno-trapping-math -fno-strict-aliasing)
target_link_libraries(bitstate-kernels PUBLIC m)

function(add_isa name)
    target_sources(bitstate-kernels PRIVATE isa/${name}.c)
    if (NOT BITSTATE_SIMDE)
        set_source_files_properties(isa/${name}.c PROPERTIES COMPILE_OPTIONS "${ARGN}")
    endif()
endfunction()

if (CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    set(avx2 -mavx2 -mfma -mf16c -mpopcnt -mbmi -mbmi2)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_isa(avx2 ${avx2})
    add_isa(avx512 ${avx512})
    add_isa(avx512vnni ${avx512} -mavx512vnni -mavx512vpopcntdq)
    check_c_compiler_flag(-mavxvnni BITSTATE_HAS_AVXVNNI)
    if (BITSTATE_HAS_AVXVNNI)
        add_isa(avxvnni ${avx2} -mavxvnni)
        target_compile_definitions(bitstate-kernels PRIVATE BS_AVXVNNI)
    endif()
elseif (CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_isa(neon -march=armv8-a)
    add_isa(neon_dotprod -march=armv8.2-a+dotprod)
endif()

if (CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    add_library(bitstate SHARED bench/bench.c reference/phase_a.c $<TARGET_OBJECTS:bitstate-kernels>)
    target_compile_options(bitstate PRIVATE ${warnings})
    target_link_libraries(bitstate PRIVATE m)
endif()
