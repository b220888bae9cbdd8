# Shortens the build of the default tree. Most of its time goes on parsing the same headers for each small file, and on
# optimising code that runs once for a model or a request. So files are compiled in groups, and such code gets -Og,
# which is as quick to compile as -O0 and still inlines. ggml, and what runs for every token of the vocabulary or the
# cache, keep the tree's own optimisation.
#
# The groups suit the pinned sources alone: in another tree, two files of a group might define one name.

set(COLD -Og)
# GCC collects its garbage less often, which changes no code.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=786432>)

# Compiles the target's sources whose paths match `pattern` as one file. Further arguments are its options.
function(compile_together target group pattern)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    list(TRANSFORM sources PREPEND "${folder}/" REGEX "^[^/]")
    list(FILTER sources INCLUDE REGEX "${pattern}\\.cpp$")
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES HEADER_FILE_ONLY ON)

    list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"\n")
    list(JOIN sources "" includes)
    set(together "${CMAKE_BINARY_DIR}/together/${target}-${group}.cpp")
    file(CONFIGURE OUTPUT "${together}" CONTENT "${includes}" @ONLY)
    target_sources(${target} PRIVATE "${together}")
    set_source_files_properties("${together}" TARGET_DIRECTORY ${target}
        PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "-w;${ARGN}")
endfunction()

function(shorten_the_build)
    set(hot -O3)
    foreach (target llama llama-common mtmd cpp-httplib server-context llama-server-impl llama-cli-impl llama-bench-impl)
        if (TARGET ${target})
            target_compile_options(${target} PRIVATE ${COLD})
        endif()
    endforeach()
    set_target_properties(llama PROPERTIES UNITY_BUILD_BATCH_SIZE 47)  # deepseek4 and glm5-next must stay apart
    set(once "llama-(adapter|arch|chat|mmap|model[-a-z]*|quant)|llama|unicode(-data)?")
    set(other_architectures "llama-(kv-cache-(dsa[-a-z]*|dsv4|msa)|memory-hybrid-idx|moe-cache)")
    compile_together(llama loading "/(${once}|${other_architectures})")
    compile_together(llama vocabulary "/llama-vocab" ${hot}
        "-include${CMAKE_SOURCE_DIR}/ggml/src/ggml-cpu/bitstate/llama/lengths_first.h")
    compile_together(llama context
        "/llama-(batch|context|[ch]params|impl|io|kv-cache(-iswa)?|memory(-hybrid|-hybrid-iswa|-recurrent)?)" ${hot})
    compile_together(llama tokens "/llama-(grammar|graph|sampler)" ${hot})

    if (TARGET llama-common)
        compile_together(llama-common formats "/(common/chat|parsers/[^/]+|jinja/(caps|lexer|parser|runtime|string))")
        compile_together(llama-common chat "/common/(chat-[-a-z]+|common|json-[-a-z]+|peg-parser)")
        compile_together(llama-common options
            "/common/(arg|console|debug|download|file-lock|fit|hf-cache|imatrix-loader|jinja/value|log|preset|speculative|subproc)")
        compile_together(llama-common sampling "/common/(ngram-[a-z]+|reasoning-budget|sampling|trie)" ${hot})
    endif()
    if (TARGET mtmd)
        set_target_properties(mtmd PROPERTIES UNITY_BUILD_BATCH_SIZE 100)
        compile_together(mtmd models "/mtmd(-graph|-model|-subcontext)?")
        compile_together(mtmd media "/mtmd-(audio|image)" ${hot})
        compile_together(mtmd helpers "/mtmd-helper[-a-z]*")
    endif()
    foreach (target server-context llama-server-impl llama-cli-impl)
        if (TARGET ${target})
            compile_together(${target} all "")
        endif()
    endforeach()
endfunction()

cmake_language(DEFER CALL shorten_the_build)
