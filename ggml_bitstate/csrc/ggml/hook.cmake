# Included by patch 0002, inside the function that makes ggml's CPU backend.
get_filename_component(BITSTATE_ROOT "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
if (BITSTATE_KERNELS AND NOT TARGET bitstate-kernels)  # the path of the static library, if that is built already
    add_library(bitstate-kernels STATIC IMPORTED GLOBAL)
    set_target_properties(bitstate-kernels PROPERTIES IMPORTED_LOCATION "${BITSTATE_KERNELS}"
        INTERFACE_LINK_LIBRARIES "m;${CMAKE_DL_LIBS}")
elseif (NOT TARGET bitstate-kernels)
    add_subdirectory("${BITSTATE_ROOT}" "${CMAKE_BINARY_DIR}/bitstate")
endif()

# Each of our files would parse the same headers, so they are compiled in groups. `options` is a list, or empty.
function(add_bitstate_group name options)
    list(TRANSFORM ARGN REPLACE "(.+)" "#include \"${BITSTATE_ROOT}/ggml/\\1\"\n" OUTPUT_VARIABLE includes)
    list(JOIN includes "" includes)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/together/bitstate-${name}.cpp")
    file(GENERATE OUTPUT "${source}" CONTENT "${includes}")
    # The fields of ops.def are labelled, as C++20 allows and both compilers always did.
    set_source_files_properties("${source}" PROPERTIES COMPILE_DEFINITIONS "${features}"
        COMPILE_OPTIONS "${strict};-Wno-pedantic;${options}")
    target_sources(${GGML_CPU_NAME} PRIVATE "${source}")
endfunction()
set(strict "$<$<BOOL:${BITSTATE_WERROR}>:-Werror>")
set(adaptor abort_handler.cpp buffer.cpp heads.cpp product.cpp rounding.cpp settings.cpp tally.cpp tally_text.cpp
    threads.cpp)

# Our ops need patch 0003, and only a tree that it fits has what they use.
file(STRINGS "${BITSTATE_ROOT}/../ggml-cpu.c" offers_nodes REGEX "ggml_bitstate_run")
file(STRINGS "${BITSTATE_ROOT}/../../../include/ggml.h" hints REGEX "GGML_HINT_SRC0_IS_HADAMARD")
file(STRINGS "${BITSTATE_ROOT}/../../../include/ggml.h" attends_to_rows REGEX "ggml_flash_attn_ext_rows")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${BITSTATE_ROOT}/../ggml-cpu.c")
if (attends_to_rows)
    list(APPEND features BITSTATE_HAS_ATTENTION_ROWS)
endif()
if (hints)
    list(APPEND features BITSTATE_HAS_HADAMARD_HINT)
endif()
if (offers_nodes)
    list(APPEND features BITSTATE_HAS_OPS)
    list(APPEND adaptor dispatch.cpp trial.cpp)
    file(GLOB ops CONFIGURE_DEPENDS RELATIVE "${BITSTATE_ROOT}/ggml" "${BITSTATE_ROOT}/ggml/*/*.cpp")
    set(uncontracted fusions/convolution.cpp ops/four_taps.cpp)
    list(REMOVE_ITEM ops ${uncontracted})
    add_bitstate_group(ops "" ${ops})
    add_bitstate_group(uncontracted -ffp-contract=off ${uncontracted})
endif()
add_bitstate_group(adaptor "" ${adaptor})
target_link_libraries(${GGML_CPU_NAME} PRIVATE bitstate-kernels pthread ${CMAKE_DL_LIBS})

if (BITSTATE_DRIVE AND NOT TARGET bitstate-drive)
    add_library(bitstate-drive SHARED "${BITSTATE_ROOT}/drive/drive.cpp")
    target_link_libraries(bitstate-drive PRIVATE llama)
    target_compile_features(bitstate-drive PRIVATE cxx_std_17)
    add_executable(bitstate-blocks "${BITSTATE_ROOT}/drive/blocks.c")
    target_link_libraries(bitstate-blocks PRIVATE ggml-base)
    add_dependencies(bitstate-drive bitstate-blocks)
endif()
set_source_files_properties("${BITSTATE_ROOT}/drive/drive.cpp" "${BITSTATE_ROOT}/stock/dot.c" "${BITSTATE_ROOT}/stock/rows.c"
    PROPERTIES COMPILE_OPTIONS "${strict}")
