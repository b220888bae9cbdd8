// Prefetching.
#pragma once

#include "common.h"

enum { FETCH_AHEAD = 8192 };  // bytes between a prefetch into L2 and its use

BS_INLINE void fetch_to_l1(const void * line) { __builtin_prefetch(line, 0, 3); }
BS_INLINE void fetch_to_l2(const void * line) { __builtin_prefetch(line, 0, 2); }

BS_INLINE void fetch_to_write(const void * line) { __builtin_prefetch(line, 1, 2); }

BS_INLINE void fetch_lines(const void * from, int lines) {
    BS_UNROLL
    for (int l = 0; l < lines; l++) {
        fetch_to_l2((const char *) from + CACHE_LINE * l);
    }
}

// Fetches the lines that this thread will reach FETCH_AHEAD bytes after `from`.
BS_INLINE void fetch_ahead(const void * from, int lines) { fetch_lines((const char *) from + FETCH_AHEAD, lines); }

// The same for one of `parts` equal parts of a block, so that a loop of that many steps fetches it all.
BS_INLINE void fetch_part_ahead(const void * block, size_t block_bytes, int part, int parts) {
    const size_t bytes = block_bytes / (size_t) parts;
    fetch_ahead((const char *) block + bytes * (size_t) part, (int) BS_CEIL(bytes, CACHE_LINE));
}

// For a reader that passes `from` in steps of `lines`: fetches further ahead, from eight pages in turn. The hardware
// follows a stream in each page, and one core reads several streams faster than one.
BS_INLINE void fetch_pages_ahead(const void * from, int lines) {
    enum { PAGE = 4096, PAGES = 8, SPAN = PAGES * PAGE };
    const uintptr_t step_bytes = (uintptr_t) lines * CACHE_LINE, within = (uintptr_t) from % SPAN,
                    step = within / step_bytes;
    const uintptr_t span = (uintptr_t) from - within + SPAN / 2;
    fetch_lines((const void *) (span + step % PAGES * PAGE + step / PAGES * step_bytes), lines);
}
