// A ternary matrix times a vector in CUDA: by state sets, by dp4a, and a plain read of the same bytes.
//
// A thread takes one row, and a slice of its groups of 128 columns. The 32 rows of a warp share every activation, so
// its loads of weights are contiguous and it never diverges. Slices meet in an atomic addition.

constexpr int WARP = 32;
constexpr int GROUP = 128;
constexpr int PHASES = 8;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr unsigned STATE_BITS = 127;

// The columns, among 32, whose activations have one state.
struct alignas(8) state_set {
    unsigned columns;
    int payload;  // 1 << band
};

// All that a row needs to know of 32 activations.
struct alignas(16) word_sets {
    unsigned char ends[PHASES];  // of each phase's run in `sets`
    unsigned negatives;
    state_set sets[WARP];
};

// job.py fills this in the same order. The activations and the weights have a layout for each side.
struct job {
    const uint4 * weights;          // [group][half][row]
    const unsigned short * scales;  // [span][row], positive fp16
    const unsigned char * x;        // LNS8 codes or int8, by column
    const float * gains;            // of the activations, by span
    const int * x_sums;             // of int8, by group
    word_sets * words;
    float * y;       // zeros, to be added to
    int * integers;  // [row][span][phase], zeros; null unless they are to be checked
    long long rows, groups, span_groups, slice_groups;
};

// This thread's part of the matrix.
struct part {
    int row, first, end;

    __device__ explicit part(const job & j) {
        row = blockIdx.x * blockDim.x + threadIdx.x;
        first = blockIdx.y * int(j.slice_groups);
        end = min(first + int(j.slice_groups), int(j.groups));
    }
};

__device__ inline uint4 half_of_group(const job & j, int row, int group, int half) {
    return __ldg(j.weights + (2 * group + half) * int(j.rows) + row);
}

// A positive fp16 is a float with its bits moved up, and an exponent that is too low by 112.
__device__ inline float scale_of(const job & j, int row, int span) {
    return __uint_as_float(unsigned(__ldg(j.scales + span * int(j.rows) + row)) << 13) * 0x1p112f * j.gains[span];
}

// One thread for each activation. Match-any finds the lanes that share a state, and the lowest of them writes the set.
extern "C" __global__ void build_sets(const job j) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned lower_lanes = (1u << column % WARP) - 1;
    const unsigned code = j.x[column];
    const unsigned state = code & STATE_BITS;
    const unsigned columns = __match_any_sync(ALL_LANES, state);
    const bool leads = state && !(columns & lower_lanes);
    word_sets & word = j.words[column / WARP];
    int count = 0;
    for (unsigned phase = 0; phase < PHASES; phase++) {
        const bool leads_here = leads && state % PHASES == phase;
        const unsigned leaders = __ballot_sync(ALL_LANES, leads_here);
        if (leads_here) {
            word.sets[count + __popc(leaders & lower_lanes)] = { columns, 1 << state / PHASES };
        }
        count += __popc(leaders);
        if (!lower_lanes) {
            word.ends[phase] = count;
        }
    }
    const unsigned negatives = __ballot_sync(ALL_LANES, code > STATE_BITS);
    if (!lower_lanes) {
        word.negatives = negatives;
    }
}

// The brief's A[p] += population << band, for 32 weights as two bit planes.
__device__ inline void add_populations(int (&a)[PHASES], const word_sets & word, unsigned non_zero, unsigned minus) {
    const unsigned negative = (minus ^ word.negatives) & non_zero;
    const unsigned positive = non_zero & ~negative;
    int next = 0;
#pragma unroll
    for (int phase = 0; phase < PHASES; phase++) {
        for (const int end = word.ends[phase]; next < end; next++) {
            const state_set set = word.sets[next];
            a[phase] += (__popc(positive & set.columns) - __popc(negative & set.columns)) * set.payload;
        }
    }
}

template <bool by_group> __device__ void state_sets(const job & j) {
    // 2^((p - 2) / 8) / 512
    constexpr float F[PHASES] = { 0.840896415f / 512, 0.917004043f / 512, 1.0f / 512,         1.090507733f / 512,
                                  1.189207115f / 512, 1.296839555f / 512, 1.414213562f / 512, 1.542210825f / 512 };
    const part own(j);
    int a[PHASES] = {};
    float y = 0;
    for (int group = own.first; group < own.end; group++) {
        const uint4 low = half_of_group(j, own.row, group, 0);
        const uint4 high = half_of_group(j, own.row, group, 1);
        const word_sets * words = j.words + group * (GROUP / WARP);
        add_populations(a, words[0], low.x, low.y);
        add_populations(a, words[1], low.z, low.w);
        add_populations(a, words[2], high.x, high.y);
        add_populations(a, words[3], high.z, high.w);
        if (by_group || group == own.end - 1) {
            const int span = by_group ? group : 0;
            float sum = 0;
#pragma unroll
            for (int phase = 0; phase < PHASES; phase++) {
                if (j.integers) {
                    atomicAdd(j.integers + (own.row * (by_group ? j.groups : 1) + span) * PHASES + phase, a[phase]);
                }
                sum += a[phase] * F[phase];
                a[phase] = 0;
            }
            y += sum * scale_of(j, own.row, span);
        }
    }
    atomicAdd(j.y + own.row, y);
}

// Sixteen weights as codes from 0 to 2. Field k of byte b is column 4k + b. Three of the fields are masked where they
// lie, so their sums are too large by a power of 4.
__device__ inline void add_products(int (&sums)[3], unsigned codes, uint4 x) {
    constexpr unsigned FIELD = 0x03030303;
    sums[0] = __dp4a(int(codes & FIELD), int(x.x), sums[0]);
    sums[1] = __dp4a(int(codes & FIELD << 2), int(x.y), sums[1]);
    sums[2] = __dp4a(int(codes & FIELD << 4), int(x.z), sums[2]);
    sums[0] = __dp4a(int(codes >> 6 & FIELD), int(x.w), sums[0]);
}

template <bool by_group> __device__ void int8_products(const job & j) {
    const part own(j);
    int sums[3] = {};
    float y = 0;
#pragma unroll 2
    for (int group = own.first; group < own.end; group++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const uint4 codes = half_of_group(j, own.row, group, half);
            const uint4 * x = reinterpret_cast<const uint4 *>(j.x + group * GROUP + half * GROUP / 2);
            add_products(sums, codes.x, __ldg(x));
            add_products(sums, codes.y, __ldg(x + 1));
            add_products(sums, codes.z, __ldg(x + 2));
            add_products(sums, codes.w, __ldg(x + 3));
        }
        sums[0] -= j.x_sums[group];  // a code is its weight and one more
        if (by_group || group == own.end - 1) {
            const int span = by_group ? group : 0;
            const int sum = sums[0] + (sums[1] >> 2) + (sums[2] >> 4);
            if (j.integers) {
                atomicAdd(j.integers + own.row * (by_group ? j.groups : 1) + span, sum);
            }
            y += sum * scale_of(j, own.row, span);
            sums[0] = sums[1] = sums[2] = 0;
        }
    }
    atomicAdd(j.y + own.row, y);
}

extern "C" __global__ void ballot(const job j) { j.span_groups == 1 ? state_sets<true>(j) : state_sets<false>(j); }

extern "C" __global__ void dp4a(const job j) { j.span_groups == 1 ? int8_products<true>(j) : int8_products<false>(j); }

// Adds up each row's words and scales, modulo 2^32, in place of y.
extern "C" __global__ void plain_read(const job j) {
    const part own(j);
    const bool by_group = j.span_groups == 1;
    unsigned sum = by_group || own.first ? 0 : __ldg(j.scales + own.row);
#pragma unroll 2
    for (int group = own.first; group < own.end; group++) {
        const uint4 low = half_of_group(j, own.row, group, 0);
        const uint4 high = half_of_group(j, own.row, group, 1);
        sum += low.x + low.y + low.z + low.w + high.x + high.y + high.z + high.w;
        sum += by_group ? __ldg(j.scales + group * int(j.rows) + own.row) : 0;
    }
    atomicAdd(reinterpret_cast<unsigned *>(j.y) + own.row, sum);
}
