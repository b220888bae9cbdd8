# CI only asks whether llama.cpp's tools work, and optimising their front ends would take most of its time.
function(build_tools_unoptimised)
    foreach (target llama-common mtmd cpp-httplib server-context llama-server-impl llama-cli-impl llama-bench-impl)
        if (TARGET ${target})
            target_compile_options(${target} PRIVATE -O0)
        endif()
    endforeach()
endfunction()
cmake_language(DEFER CALL build_tools_unoptimised)
