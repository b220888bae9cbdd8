#include "settings.h"

#include "adaptor.h"
#include "tensors.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <thread>

namespace bitstate {

static thread_local std::map<std::string, std::string> overrides;

settings::settings() {
    const std::string name = variable("GGML_BITSTATE_KERNEL", "stock"), head = variable("GGML_BITSTATE_HEAD", "dense");
    const std::string rest = variable("GGML_BITSTATE_REST", "f32");
    const std::string isa = variable("GGML_BITSTATE_ISA", ""), encoding = variable("GGML_BITSTATE_ENCODING", "");
    kernel = name != "stock";
    sketch = head == "sketch";
    planes = head != "dense" && !sketch;
    const int asked = atoi(variable("GGML_BITSTATE_THREADS", "0").c_str());
    static const int usual = std::min(int(std::thread::hardware_concurrency()), GGML_DEFAULT_N_THREADS);
    threads = std::clamp(asked > 0 ? asked : usual, 1, GGML_MAX_N_THREADS);
    char error[512];
    if (bs_configure(&config, kernel ? name.c_str() : "f32", isa.c_str(), error, sizeof error) ||
        bs_choose_encoding(&config, encoding.c_str(), error, sizeof error) ||
        bs_configure(&of_the_rest, rest.c_str(), bs_isa_name(config.isa), error, sizeof error)) {
        throw std::runtime_error(std::string("bitstate: ") + error);
    }
    if (planes && head != "planes") {
        char * end = nullptr;
        if (head.rfind("planes:", 0) == 0) {
            cap = strtoll(head.c_str() + 7, &end, 10);
        }
        if (cap < 1 || *end) {
            throw std::runtime_error("bitstate: unknown head '" + head + "': use dense, sketch, planes or planes:CAP");
        }
    }
}

std::string variable(const char * name, const char * unset) {
    const auto own = overrides.find(name);
    const char * value = own == overrides.end() ? getenv(name) : own->second.c_str();
    return value && *value ? value : unset;
}

// GGML_BITSTATE_ONLY keeps the kernel to the tensors whose names have it at the start or after a dot. By default the
// rest get unrounded activations, so that what one layer's rounding costs can be measured alone.
bs_config settings::config_for(const ggml_tensor * t) const {
    return (std::string(".") + t->name).find("." + only) != std::string::npos ? config : of_the_rest;
}

int order_of_copy(const ggml_tensor * t) { return getenv("GGML_BITSTATE_PLAIN_GATE") ? 0 : t->op_params[0]; }

bool settings::reads_in_place(const ggml_tensor * t) const {
    return is_ternary(t) ? bs_kernel_reads_in_place(config_for(t).kernel) : sketches(t);
}

bool settings::sketches(const ggml_tensor * t) const {
    return sketch && is_head(t) && !is_ternary(t) &&
           (t->type == GGML_TYPE_F32 || ggml_get_type_traits(t->type)->to_float);
}

bool settings::takes(const ggml_tensor * t) const {
    if ((t->ne[2] != 1 && !is_stack(t)) || t->ne[3] != 1 || t->view_src) {
        return false;
    }
    if (is_ternary(t)) {
        return kernel;
    }
    if (sketch) {
        return sketches(t);
    }
    return planes && is_head(t) && (t->type == GGML_TYPE_F16 || t->type == GGML_TYPE_BF16 || t->type == GGML_TYPE_F32);
}

}  // namespace bitstate

void ggml_bitstate_override(const char * variable, const char * value) {
    if (value) {
        bitstate::overrides[variable] = value;
    } else {
        bitstate::overrides.erase(variable);
    }
}
