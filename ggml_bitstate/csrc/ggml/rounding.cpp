// A rounding of the user's own. It is a Python function, so each input goes to kernels/rounding_server.py and back,
// over the Unix socket that GGML_BITSTATE_ROUNDING names.
#include "repacked.h"

#include <cerrno>

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace bitstate {
namespace {

struct request {
    int64_t tokens, width;
    char name[64];
};

template <typename F> bool transfer(F move, int connection, void * data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t moved = move(connection, (char *) data + done, bytes - done);
        if (moved <= 0 && !(moved < 0 && errno == EINTR)) {
            return false;
        }
        done += moved > 0 ? size_t(moved) : 0;
    }
    return true;
}

void round_in_place(const std::string & path, const char * name, ggml_tensor & x) {
    sockaddr_un address = {};
    address.sun_family = AF_UNIX;
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    request asked = { ggml_nrows(&x), x.ne[0], {} };
    std::string(name).copy(asked.name, sizeof asked.name);
    const int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    const bool is_rounded = connect(connection, (sockaddr *) &address, sizeof address) == 0 &&
                            transfer(write, connection, &asked, sizeof asked) &&
                            transfer(write, connection, x.data, ggml_nbytes(&x)) &&
                            transfer(read, connection, x.data, ggml_nbytes(&x));
    close(connection);
    if (!is_rounded) {
        fprintf(stderr, "bitstate: error: the rounding of the input of %s failed\n", name);
        _exit(2);
    }
}

}  // namespace

size_t rounded_bytes(const ggml_tensor * op) { return size_t(ggml_nelements(op->src[1])) * sizeof(float); }

ggml_tensor rounded_input(const std::string & path, const ggml_tensor * op, ggml_compute_params & params) {
    const ggml_tensor * given = op->src[1];
    ggml_tensor x = *given;
    x.data = params.wdata;
    params.wdata = (char *) params.wdata + rounded_bytes(op);
    params.wsize -= rounded_bytes(op);
    for (int i = 1; i < GGML_MAX_DIMS; i++) {
        x.nb[i] = x.nb[i - 1] * size_t(x.ne[i - 1]);
    }
    if (params.ith == 0) {
        for (int64_t row = 0; row < ggml_nrows(&x); row++) {
            const int64_t plane = row / x.ne[1];
            const size_t at =
                row % x.ne[1] * given->nb[1] + plane % x.ne[2] * given->nb[2] + plane / x.ne[2] * given->nb[3];
            memcpy((char *) x.data + row * x.nb[1], (const char *) given->data + at, x.nb[1]);
        }
        round_in_place(path, op->src[0]->name, x);
    }
    ggml_barrier(params.threadpool);
    return x;
}

}  // namespace bitstate
