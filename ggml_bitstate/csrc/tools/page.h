// For patch 0026: the page that `bitstate serve` gives to --path is public, as one that is compiled in would be.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace bitstate {

// GGML_BITSTATE_PAGE names its folder, so that a user's own --path stays behind the key.
inline bool is_of_our_page(const std::string & served, const std::string & prefix, const std::string & path) {
    const char * const ours = getenv("GGML_BITSTATE_PAGE");
    if (!ours || served != ours || path.rfind(prefix + "/", 0) != 0 || path.find("..") != std::string::npos ||
        path.find('\0') != std::string::npos) {
        return false;
    }
    std::error_code ignored;
    const std::string file = served + path.substr(prefix.size()) + (path.back() == '/' ? "index.html" : "");
    return std::filesystem::is_regular_file(file, ignored);
}

}  // namespace bitstate
