# The self-test, once for each way of compiling the stock dot products.
cmake_minimum_required(VERSION 3.14)
project(selftest C)
get_filename_component(csrc ../../ggml_bitstate/csrc ABSOLUTE)
add_subdirectory(${csrc} kernels)

foreach (stock IN LISTS STOCK_FLAGS)
    string(MAKE_C_IDENTIFIER "selftest${stock}" target)
    separate_arguments(stock)
    add_executable(${target} selftest.c ${csrc}/reference/phase_a.c ${csrc}/stock/dot.c ${csrc}/stock/rows.c)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Werror ${stock})
    target_include_directories(${target} PRIVATE ${csrc})
    target_link_libraries(${target} PRIVATE bitstate-kernels pthread)
endforeach()
