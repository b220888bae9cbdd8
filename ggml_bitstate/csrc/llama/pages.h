// Gives up the pages of a shared, read-only mapping of a file. `start` is on a page, and `offset` bytes into `file`.
#pragma once

#include <cstdio>
#include <cstdlib>

#include <sys/mman.h>

namespace bitstate {

// Puts a fresh mapping of the same bytes in their place.
inline void map_again(void * start, size_t bytes, int file, size_t offset) {
    if (mmap(start, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, file, off_t(offset)) == MAP_FAILED) {
        perror("bitstate: error: the model's file cannot be mapped again");  // the old mapping may be gone
        std::_Exit(2);
    }
}

inline void release_pages(void * start, size_t bytes, [[maybe_unused]] int file, [[maybe_unused]] size_t offset) {
#if defined(__APPLE__)
    map_again(start, bytes, file, offset);  // its MADV_DONTNEED is only a hint
#else
    madvise(start, bytes, MADV_DONTNEED);
#endif
}

}  // namespace bitstate
