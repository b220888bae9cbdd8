// quick.cmake puts this before llama-vocab.cpp, which compares every token with a hundred names. libstdc++ before GCC
// 13 measures the name and compares bytes each time, before it looks at the lengths.
#pragma once

#include <string>
#include <string_view>

inline bool operator==(const std::string & text, const char * name) {
    return std::string_view(text) == std::string_view(name);
}
