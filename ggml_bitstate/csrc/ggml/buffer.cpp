// The two buffer types, and repacking into them.
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "repacked.h"
#include "threads.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <deque>
#include <mutex>
#include <stdexcept>

#include <sys/mman.h>

namespace bitstate {
namespace {

// A program's log may be off, so this goes straight to stderr.
void warn_once_of_a_copy(const char * kernel) {
    static std::once_flag once;
    std::call_once(once, [&] {
        fprintf(stderr, "bitstate: warning: %s runs on a copy of the weights: mmap is off, or patch 0004 was skipped\n",
                kernel);
    });
}

size_t matrix_bytes(const bs_config & config, const ggml_tensor * t) {
    return size_t(t->ne[2]) * GGML_PAD(bs_packed_bytes(&config, format_of(t), t->ne[1], t->ne[0]), BS_ALIGN);
}

size_t copy_bytes(const bs_config & config, const ggml_tensor * t) {
    return order_of_copy(t) ? bs_copy_bytes(&config, order_of_copy(t), t->ne[1], t->ne[0]) : 0;
}

void pack_ternary(repacked & own, const ggml_tensor * t, const void * raw) {
    const settings & wanted = own.wanted;
    bs_matrix & matrix = own.matrix;
    const bool in_place = wanted.reads_in_place(t);
    char * packed = in_place ? (char *) t->data : aligned(t->data);
    const bs_config config = wanted.config_for(t);
    const int type = format_of(t);
    std::atomic<int> found = 0;
    bool has_copy = false;
    const step survey = [&](int ith, int nth) { found |= bs_survey(type, raw, ggml_nrows(t), t->ne[0], ith, nth); };
    const step lay_out = [&](int ith, int) {
        if (ith == 0) {
            bs_lay_out(&matrix, &config, type, found, t->ne[1], t->ne[0], t->ne[2], packed);
            has_copy = order_of_copy(t) &&
                       bs_lay_out_copy(&matrix, order_of_copy(t), &own.copy, packed + matrix_bytes(config, t));
        }
    };
    const step fill = [&](int ith, int nth) {
        bs_fill(&matrix, type, raw, ith, nth);
        if (has_copy) {
            bs_fill(&own.copy, type, raw, ith, nth);
        }
    };
    if (packed == raw) {
        lay_out(0, 1);
    } else {
        run_on_threads(wanted.threads, { survey, lay_out, fill });
    }
    if (in_place && packed != raw) {
        warn_once_of_a_copy(bs_kernel_name(wanted.config.kernel));
    }
    if (matrix.fallback_reason) {
        GGML_LOG_WARN("bitstate: %s runs on int8, not %s: %s\n", t->name, bs_kernel_name(wanted.config.kernel),
                      matrix.fallback_reason);
    }
    if ((wanted.planes || wanted.sketch) && is_head(t)) {
        GGML_LOG_WARN("bitstate: the head is ternary already, so it is left alone\n");
    }
}

ggml_backend_buffer_type_t home_of(const ggml_tensor * t) {
    return settings().reads_in_place(t) ? ggml_backend_cpu_bitstate_mapped_buffer_type()
                                        : ggml_backend_cpu_bitstate_buffer_type();
}

struct extra_buffer_type : ggml::cpu::extra_buffer_type {
    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override {
        for (const ggml_tensor * src : op->src) {
            if (!is_ours(src) || (src->data && !src->extra)) {
                continue;  // a plain tensor here is as good as anywhere
            }
            const ggml_tensor * x = op->src[1];
            if (op->op != (is_stack(src) ? GGML_OP_MUL_MAT_ID : GGML_OP_MUL_MAT) || src != op->src[0] ||
                x->type != GGML_TYPE_F32 || x->nb[0] != sizeof(float)) {
                return false;
            }
            if (x->buffer && !ggml_backend_buft_is_host(x->buffer->buft)) {
                return false;
            }
            if (!src->data && !(settings().takes(src) && home_of(src) == src->buffer->buft)) {
                return false;
            }
        }
        return true;
    }

    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * op) override {
        return weights_of(op) ? weights_of(op) : the_passthrough_traits();
    }
};

// ggml offers every op to every extra buffer type, and the first of our two answers for both.
struct mapped_buffer_type : extra_buffer_type {
    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor *) override { return nullptr; }
};

size_t get_alloc_size(ggml_backend_buffer_type_t, const ggml_tensor * t) {
    const settings wanted;
    if (wanted.sketches(t)) {
        return ggml_nbytes(t) + BS_ALIGN + bs_sketch_bytes(t->ne[1], t->ne[0]);
    }
    if (!wanted.takes(t) || wanted.reads_in_place(t)) {
        return ggml_nbytes(t);
    }
    const bs_config config = wanted.config_for(t);
    const size_t packed =
        is_ternary(t) ? matrix_bytes(config, t) + copy_bytes(config, t) : bs_head_bytes(t->ne[1], t->ne[0]);
    return std::max(BS_ALIGN + packed, ggml_nbytes(t));
}

constexpr size_t HUGE_PAGE = 2 << 20;

struct storage {
    void *mapping, *memory;  // the second is aligned to a huge page
    std::deque<repacked> tensors;
};

storage & storage_of(ggml_backend_buffer_t buffer) { return *(storage *) buffer->context; }

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor * t) {
    const ggml_tensor * viewed = t->view_src;
    if (viewed && viewed->extra && !((repacked *) viewed->extra)->wanted.reads_in_place(viewed)) {
        throw std::runtime_error(std::string("bitstate: this model's graph takes a part of ") + viewed->name +
                                 ", which is repacked: use the kernel int8-mapped and the dense head");
    }
    t->extra = settings().takes(t) ? &storage_of(buffer).tensors.emplace_back() : nullptr;
    if (t->extra) {
        ((repacked *) t->extra)->place = (char *) t->data;
    }
    return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor * t, const void * data, size_t offset, size_t size) {
    if (!t->extra) {
        memcpy((char *) t->data + offset, data, size);
        return;
    }
    repacked * own = (repacked *) t->extra;
    if (is_ternary(t)) {
        GGML_ASSERT(offset == 0 && size == ggml_nbytes(t) && "bitstate repacks whole tensors only");
        pack_ternary(*own, t, data);
    } else if (own->wanted.sketches(t)) {
        GGML_ASSERT(offset == 0 && size == ggml_nbytes(t) && "bitstate sketches whole heads only");
        if (data != t->data) {
            memcpy(t->data, data, size);
        }
        pack_sketch(*own, t);
    } else {
        GGML_ASSERT(offset % t->nb[1] == 0 && size % t->nb[1] == 0 && "bitstate repacks whole rows of a head only");
        pack_head_rows(own->wanted, own->head, t, data, int64_t(offset / t->nb[1]), int64_t(size / t->nb[1]));
    }
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor * t, void * data, size_t offset, size_t size) {
    GGML_ASSERT(!t->extra && "a tensor that bitstate repacked cannot be read back");
    memcpy(data, (const char *) t->data + offset, size);
}

void memset_tensor(ggml_backend_buffer_t, ggml_tensor * t, uint8_t value, size_t offset, size_t size) {
    GGML_ASSERT(!t->extra && "a tensor that bitstate repacked cannot be filled");
    memset((char *) t->data + offset, value, size);
}

void free_buffer(ggml_backend_buffer_t buffer) {
    munmap(storage_of(buffer).mapping, buffer->size + HUGE_PAGE);
    delete &storage_of(buffer);
}

// Weights that stay in their file never touch the buffer, which may so be larger than memory.
ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t buft, size_t size) {
    const int reserve = buft == ggml_backend_cpu_bitstate_mapped_buffer_type() ? MAP_NORESERVE : 0;
    void * mapping = mmap(nullptr, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | reserve, -1, 0);
    if (mapping == MAP_FAILED) {
        return nullptr;
    }
    void * memory = (void *) GGML_PAD((uintptr_t) mapping, HUGE_PAGE);
#if defined(MADV_HUGEPAGE)
    // A huge page lies on one socket, and holds the rows of several threads.
    madvise(memory, size / HUGE_PAGE * HUGE_PAGE, ggml_is_numa() ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
#endif
    ggml_backend_buffer_i iface = {};
    iface.free_buffer = free_buffer;
    iface.get_base = [](ggml_backend_buffer_t b) { return storage_of(b).memory; };
    iface.clear = [](ggml_backend_buffer_t b, uint8_t value) { memset(storage_of(b).memory, value, b->size); };
    iface.init_tensor = init_tensor;
    iface.set_tensor = set_tensor;
    iface.get_tensor = get_tensor;
    iface.memset_tensor = memset_tensor;
    return ggml_backend_buffer_init(buft, iface, new storage{ mapping, memory, {} }, size);
}

ggml_backend_buffer_type buffer_type(const char * (*get_name)(ggml_backend_buffer_type_t),
                                     ggml::cpu::extra_buffer_type * extra) {
    ggml_backend_buffer_type t = {};  // by name: the struct's length differs between trees
    t.iface.get_name = get_name;
    t.iface.alloc_buffer = alloc_buffer;
    t.iface.get_alignment = [](ggml_backend_buffer_type_t) { return size_t(TENSOR_ALIGNMENT); };
    t.iface.get_alloc_size = get_alloc_size;
    t.device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    t.context = extra;
    return t;
}

}  // namespace

}  // namespace bitstate

ggml_backend_buffer_type_t ggml_backend_cpu_bitstate_buffer_type(void) {
    static ggml_backend_buffer_type type = bitstate::buffer_type(
        [](ggml_backend_buffer_type_t) { return "CPU_BITSTATE"; }, new bitstate::extra_buffer_type);
    return &type;
}

ggml_backend_buffer_type_t ggml_backend_cpu_bitstate_mapped_buffer_type(void) {
    static ggml_backend_buffer_type type = bitstate::buffer_type(
        [](ggml_backend_buffer_type_t) { return "CPU_BITSTATE_MAPPED"; }, new bitstate::mapped_buffer_type);
    return &type;
}
