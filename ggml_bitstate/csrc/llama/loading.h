// For patch 0004: a tensor's way from a mapped file to a buffer that does not point into the mapping by itself.
//
// The mapping is a shared, read-only file, so pages that were released and are needed again come back unchanged.
#pragma once

#include "../include/bitstate.h"
#include "ggml-backend.h"
#include "pages.h"

#include <cstdint>
#include <cstring>

#include <sys/mman.h>
#include <unistd.h>

namespace bitstate {

inline bool is_named(ggml_backend_buffer_t buffer, const char * name) {
    return !strcmp(ggml_backend_buffer_name(buffer), name);
}

inline bool repacks(ggml_backend_buffer_t buffer) { return is_named(buffer, "CPU_BITSTATE"); }

// For patch 0008: see settings.h.
inline void mark_as_gated(ggml_tensor * up, ggml_tensor * down) {
    up->op_params[0] = BS_BY_ROWS;
    down->op_params[0] = BS_BY_COLUMNS;
}

// Each part's pages are released once it is copied, or the model would peak at twice its size. A dense head can be
// half of a file, so it goes some rows at a time.
inline void copy_and_release(ggml_tensor * t, uint8_t * data, int file, size_t offset) {
    constexpr size_t HEAD_ROWS = 1024;
    const size_t bytes = ggml_nbytes(t), page = sysconf(_SC_PAGESIZE);
    const size_t step = repacks(t->buffer) && !ggml_is_quantized(t->type) ? HEAD_ROWS * t->nb[1] : bytes;
    for (size_t done = 0; done < bytes; done += step) {
        const size_t part = bytes - done < step ? bytes - done : step, behind = uintptr_t(data + done) % page;
        ggml_backend_tensor_set(t, data + done, done, part);
        release_pages(data + done - behind, behind + part, file, offset + done - behind);
    }
}

// `data` is `offset` bytes into `file`, and `lock` is the file's, or null. Returns whether the tensor stays there.
template <typename mlock>
bool load_from_mapping(ggml_tensor * t, uint8_t * data, int file, size_t offset, mlock * lock) {
    const size_t bytes = ggml_nbytes(t), page = sysconf(_SC_PAGESIZE);
    if (is_named(t->buffer, "CPU_BITSTATE_MAPPED")) {
        t->data = data;
        ggml_backend_tensor_set(t, data, 0, bytes);
        if (lock) {
            lock->grow_to(offset + bytes);
        }
        return true;
    }
    copy_and_release(t, data, file, offset);
    // A file is locked from its start on. So take the lock past this tensor, and then free the pages that are its
    // alone. A tied embedding table is still looked up in the file.
    const size_t first = GGML_PAD(offset, page), end = (offset + bytes) / page * page;
    if (lock && first < end && repacks(t->buffer) && strcmp(t->name, "token_embd.weight")) {
        lock->grow_to(end);
        munlock(data - offset + first, end - first);
        release_pages(data - offset + first, end - first, file, first);
    }
    return false;
}

}  // namespace bitstate
