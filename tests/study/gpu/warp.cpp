// Runs CUDA kernels on the host, one warp at a time. A warp is 32 threads that meet at each vote.
#include <algorithm>
#include <atomic>
#include <barrier>
#include <bit>
#include <cstdint>
#include <thread>
#include <vector>

#define __device__
#define __global__

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

namespace {

constexpr unsigned LANES = 32;

struct place {
    unsigned x, y;
};

thread_local place blockIdx, blockDim, threadIdx;
std::barrier<> meeting(LANES);
unsigned offered[LANES];

using std::min;

// The lanes that offer `wanted`.
unsigned vote(unsigned own, unsigned wanted) {
    offered[threadIdx.x % LANES] = own;
    meeting.arrive_and_wait();
    unsigned lanes = 0;
    for (unsigned lane = 0; lane < LANES; lane++) {
        lanes |= unsigned(offered[lane] == wanted) << lane;
    }
    meeting.arrive_and_wait();
    return lanes;
}

unsigned __ballot_sync(unsigned lanes, bool own) { return lanes & vote(own, true); }

unsigned __match_any_sync(unsigned lanes, unsigned own) { return lanes & vote(own, own); }

int __popc(unsigned bits) { return std::popcount(bits); }

float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) {
        sum += int8_t(a >> shift) * int8_t(b >> shift);
    }
    return sum;
}

template <typename T> T __ldg(const T * at) { return *at; }

template <typename T> void atomicAdd(T * at, T value) { std::atomic_ref<T>(*at).fetch_add(value); }

}  // namespace

#include "matvec.cu"

static_assert(sizeof(job) == JOB_BYTES && sizeof(word_sets) == WORD_SETS_BYTES);

extern "C" void launch(void (*kernel)(job), unsigned across, unsigned down, unsigned block, const job * j) {
    std::vector<std::thread> lanes;
    for (unsigned lane = 0; lane < LANES; lane++) {
        lanes.emplace_back([=] {
            blockDim = { block, 1 };
            for (unsigned number = 0; number < across * down; number++) {
                blockIdx = { number % across, number / across };
                for (threadIdx.x = lane; threadIdx.x < block; threadIdx.x += LANES) {
                    kernel(*j);
                }
            }
        });
    }
    for (std::thread & lane : lanes) {
        lane.join();
    }
}
