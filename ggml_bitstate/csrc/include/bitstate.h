// Ternary matrix products in plain C. Nothing here knows of ggml.
//
// The caller owns all memory and all threads: pack a matrix once with bs_pack, then have every thread of a team call
// bs_matmul with the same arguments. Results do not depend on the team's size, the instruction set or the batch.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// ggml's type ids: BS_PQ2_0 and the like.
enum bs_type {
#define BS_TYPE_ID(id) id
#define BS_FORMAT(symbol, id, ...) BS_##symbol = id,
#include "../formats.def"
#undef BS_FORMAT
};

// cffi: begin
#define BS_GROUP 128  // weights that share a scale, and activations that share a gain
#define BS_MOST_WIDE_COLS 32768
#define BS_MOST_KERNELS 256  // with plug-ins
#define BS_ALIGN 128         // of packed matrices and work buffers

// The bs_type that a tree means by ggml's type `id`, given the size of its block there; -1 if it is none of ours.
int bs_type_of(int id, int64_t weights, size_t bytes);

enum bs_cpu_feature {
    BS_CPU_AVX2 = 0x1,
    BS_CPU_FMA = 0x2,
    BS_CPU_F16C = 0x4,
    BS_CPU_POPCNT = 0x8,
    BS_CPU_BMI = 0x10,
    BS_CPU_BMI2 = 0x20,
    BS_CPU_AVXVNNI = 0x40,
    BS_CPU_AVX512F = 0x80,
    BS_CPU_AVX512BW = 0x100,
    BS_CPU_AVX512DQ = 0x200,
    BS_CPU_AVX512VL = 0x400,
    BS_CPU_AVX512VNNI = 0x800,
    BS_CPU_AVX512VPOPCNTDQ = 0x1000,
    BS_CPU_DOTPROD = 0x2000,
    BS_CPU_I8MM = 0x4000
};

uint32_t bs_cpu_features(void);  // those that this CPU and its operating system support

// Another way to LNS8 than the kernels' own. All zeros is their own.
typedef struct bs_encoding {
    int varied;        // if 0, so is every other field
    float gain;        // activation = gain * decoded code; or 0, for the gain that puts each group's peak on state 127
    int floor;         // the smallest state that is kept
    int dropped_bits;  // 0 to 3, for 8, 4, 2 or 1 phases
    int generic;       // the brief's generic product: the scale joins each code before it is routed
} bs_encoding;

typedef struct bs_config {
    int kernel, isa;
    int dial;             // see kernels.def
    int half_step;        // 1 if the dial was written with .5
    const void * tables;  // the kernel's own, for that dial: shared, and never freed
    int dropped_bits;     // of the three that number a phase: 0, 1 or 2, for 8, 4 or 2 phases
    bs_encoding encoding;
} bs_config;

// `kernel` is NAME[:DIAL][:pPHASES], or the absolute path of a plug-in that was compiled for `isa`. A null or empty
// `isa` picks the best. Returns 0, or 1 with a message in `error`.
int bs_configure(bs_config * config, const char * kernel, const char * isa, char * error, size_t error_size);
// `text` is a comma list of default, brief, generic, gain=G, floor=N and phases=N; null or empty is default. Returns 0,
// or 1 with a message in `error`.
int bs_choose_encoding(bs_config * config, const char * text, char * error, size_t error_size);
const char * bs_kernel_name(int kernel);  // null past the last
const char * bs_isa_name(int isa);        // null past the last
int bs_isa_available(int isa);
int bs_isa_has_dot(int isa);  // VNNI or SDOT; the instruction set must be available
int bs_isa_runs_on(int isa, uint32_t features);
int bs_kernel_takes_any(int kernel);       // 0 if some tensors fall back to int8
int bs_kernel_reads_in_place(int kernel);  // if so, `packed` may be `raw` itself, with no bs_survey or bs_fill

typedef struct bs_matrix {
    bs_config config;              // of the kernel that runs
    const char * fallback_reason;  // why that is int8 and not the one asked for; or null
    int layout, tile_rows;
    int64_t rows, cols, tiles;
    int groups, slices;  // a slice is a run of groups that one job sums
    size_t block_bytes;  // one tile of one group
    char * data;
    int split_scales;  // the halves of a group may have different scales
    int plus_two;      // it may have +2 codes
    int type;          // that it was stored as
    size_t stored_row_bytes;
    int wide;      // each row has one scale, so a token has one gain, and sums are exact over the whole row
    size_t bytes;  // of `data` that are used
    const struct bs_matrix *by_rows, *by_columns;  // see bs_lay_out_copy; may be null
    int64_t experts;                               // 1, or see bs_lay_out
} bs_matrix;

size_t bs_packed_bytes(const bs_config * config, int type, int64_t rows, int64_t cols);
void bs_pack(bs_matrix * m, const bs_config * config, int type, const void * raw, int64_t rows, int64_t cols,
             void * packed);

// What the weights hold that decides a matrix's form.
enum bs_finding {
    BS_PLUS_TWO = 1,      // a code of +2
    BS_SPLIT_SCALES = 2,  // a group whose halves have different scales
    BS_MANY_SCALES = 4    // a row with more than one scale
};

// bs_pack in three steps, for a caller with threads. Survey each of `shares` parts of the rows, and lay the matrix out
// once by all their findings together. Then fill each part, which is the tiles that thread `share` of as many will own.
//
// A stack of `experts` matrices gets one form, so that they can share an encoded input. `m` describes the first, and
// `packed` holds as many times bs_packed_bytes, each rounded up to BS_ALIGN. It may be null, to learn only the form.
int bs_survey(int type, const void * raw, int64_t rows, int64_t cols, int share, int shares);
void bs_lay_out(bs_matrix * m, const bs_config * config, int type, int found, int64_t rows, int64_t cols,
                int64_t experts, void * packed);
void bs_fill(const bs_matrix * m, int type, const void * raw, int share, int shares);

// Under squared ReLU, one token needs few rows of `ffn_up` and few columns of `ffn_down`. A wide matrix may have a copy
// in which each of those lies in one piece, and so can be left unread. Batches use the matrix itself.
enum bs_order { BS_BY_ROWS = 1, BS_BY_COLUMNS = 2 };

size_t bs_copy_bytes(const bs_config * config, int order, int64_t rows, int64_t cols);  // 0 if it would not be used
// Returns 0 if `m` has no use for one. Otherwise `m` now points to `copy`, which needs bs_fill.
int bs_lay_out_copy(bs_matrix * m, int order, bs_matrix * copy, void * packed);
bs_matrix bs_columns_for(const bs_matrix * m, int nth);  // its copy by columns, in the tallest tiles that suit the team

enum bs_stage { BS_ENCODE, BS_BUILD, BS_ROUTE, BS_REDUCE, BS_MATERIALISE, BS_STAGES };

// Passing a probe selects a second, instrumented compilation of the kernel. One thread may write to it.
typedef struct bs_probe {
    uint64_t ticks[BS_STAGES];
    uint64_t mark;
    int trace_adders;  // set it to have `depth` follow the chains of bitstate's adders, which is slow but not timed
    uint64_t blocks, popcounts, lookups, adders, depth;  // each summed over the blocks that ran
    uint64_t unread_bytes;                               // by the whole team, as far as this thread's share shows it
} bs_probe;

typedef struct bs_team {
    int ith, nth;
    void (*barrier)(void * context);
    void * context;
} bs_team;

uint64_t bs_ticks(void);
size_t bs_work_bytes(const bs_matrix * m, int64_t tokens, int nth);

// y[token * y_stride + row] = sum over col of W[row][col] * x[token * x_stride + col]. Returns the jobs this thread
// ran. The team must pass a barrier of its own before it reads y or reuses `work`.
int64_t bs_matmul(const bs_matrix * m, const float * x, size_t x_stride, float * y, size_t y_stride, int64_t tokens,
                  void * work, const bs_team * team, bs_probe * probe);

// A thread's own share of a product with up to 64 tokens, before any helps another: blocks, times their tokens.
int64_t bs_own_blocks(const bs_matrix * m, int tokens, int ith, int nth);

#define BS_MOST_PRODUCTS 3

typedef struct bs_product {
    const bs_matrix * m;
    float * y;
    size_t y_stride;
    const float * factor;  // if not null, each finished output is multiplied by it

    // If not null, the product before this one is its gate: wherever that is zero or less, this may be set to 0. The
    // caller keeps the number, at first 0, from call to call. It is the percentage of gates that were open.
    int * open_percent;
} bs_product;

// bs_matmul for several matrices with one input, which is encoded and wired once. Each pair must satisfy
// bs_share_states, and `work` holds the sum of their bs_work_bytes.
int bs_share_states(const bs_matrix * a, const bs_matrix * b);
int64_t bs_matmuls(const bs_product * products, int count, const float * x, size_t x_stride, int64_t tokens,
                   void * work, const bs_team * team, bs_probe * probe);

#define BS_NO_EXPERT -1  // in a slot, whose result is then zero

// Each token has `used` slots, and names an expert for each. Strides are in elements.
typedef struct bs_routing {
    const int32_t * experts;  // [token][slot]
    size_t experts_stride;
    const float * x;  // [token][input]
    size_t token_stride, input_stride;
    int64_t tokens;
    int used;
    int inputs;  // of a token: `used`, or 1 that all its slots share
} bs_routing;

// bs_matmuls for stacks of one size. A slot's result is row token * used + slot of y.
size_t bs_experts_work_bytes(const bs_matrix * m, const bs_routing * routing, int nth);
void bs_expert_matmuls(const bs_product * products, int count, const bs_routing * routing, void * work,
                       const bs_team * team, bs_probe * probe);

// One group of encoded activations.
typedef struct bs_codes {
    uint8_t code[256];  // LNS8 as S1|E4|L3: 128 first terms, then 128 second terms. int8 kernels: 128 int8 values.
    float gain;         // activation = gain * decoded code; NaN if the group held a NaN or an infinity
    int underflows;     // non-zero activations that became zero
} bs_codes;

void bs_encode(const bs_config * config, const float * x, bs_codes * codes);

// The groups of one token as a wide form encodes them, all with the same gain. `cols` is a multiple of BS_GROUP.
void bs_encode_wide(const bs_config * config, const float * x, int64_t cols, bs_codes * groups);

// bs_integers over the whole width of a wide matrix, for the codes of each of its groups.
void bs_wide_integers(const bs_matrix * m, int64_t tile, const bs_codes * groups, int64_t * integers, void * work);

// The exact integers behind one tile of one group, for any codes: integers[phase * tile_rows + row], zeroed by the
// caller. int8 kernels fill phase 0. With fewer than eight phases, the codes must keep to those. `work` holds
// bs_work_bytes(m, 1, 1). Returns 0 if the kernel forms no integers.
int bs_integers(const bs_matrix * m, int64_t tile, int group, const bs_codes * codes, int32_t * integers, void * work);

// A dense output head as eight trit planes: see head/planes.c.
enum bs_dense { BS_DENSE_F32 = 0, BS_DENSE_F16 = 1, BS_DENSE_BF16 = 30 };

typedef struct bs_head {
    int isa;
    int64_t rows, cols, stride;
    int8_t *high, *low;
    float *scale, *low_norm;
} bs_head;

typedef struct bs_head_result {
    int64_t rescored;       // rows that got all eight planes
    int cut;                // the cap kept out a row that the bound let through
    const uint8_t * exact;  // by row, in the work buffer: 1 if rescored
} bs_head_result;

size_t bs_head_bytes(int64_t rows, int64_t cols);
// Returns -1, or the first row that is not finite or has no fp16 scale.
int64_t bs_head_pack(bs_head * head, int isa, int type, const void * raw, int64_t rows, int64_t cols, void * packed);
// The same in steps: lay the head out once, then fill it with any runs of rows. `raw` starts at row `first`.
void bs_head_lay_out(bs_head * head, int isa, int64_t rows, int64_t cols, void * packed);
int64_t bs_head_fill(const bs_head * head, int type, const void * raw, int64_t first, int64_t rows);
size_t bs_head_work_bytes(const bs_head * head, int64_t tokens);

// Every row from all eight planes.
void bs_head_scores(const bs_head * head, const float * h, size_t h_stride, float * y, size_t y_stride, int64_t tokens,
                    void * work, const bs_team * team);

// Fills y with stage-1 estimates, then rescores until its top k are bs_head_scores' own, or `cap` rows are rescored.
// 1 <= k <= rows; cap is 0 for none, or at least k. Every thread gets the result.
bs_head_result bs_head_top_k(const bs_head * head, const float * h, float * y, int64_t k, int64_t cap, void * work,
                             const bs_team * team);

// A dense head as about three bits a weight, which find the few rows that are worth scoring: see head/sketch.c.
typedef struct bs_dense_rows {
    const char * data;
    size_t row_bytes;
    void (*read)(void * context, const char * row, float * weights);  // for packing
    float (*score)(void * context, const char * row, int token);      // for bs_sketch_top_k
    void * context;
} bs_dense_rows;

typedef struct bs_sketch {
    int isa;
    int64_t rows, cols, stride;
    char * codes;
    float *scale, *residual, *norm;  // by row
    float *mean, *signs;             // by column
} bs_sketch;

size_t bs_sketch_bytes(int64_t rows, int64_t cols);
size_t bs_sketch_scratch_bytes(int64_t cols);  // for each caller of the next two
void bs_sketch_lay_out(bs_sketch * s, int isa, const bs_dense_rows * dense, int64_t rows, int64_t cols, void * packed,
                       void * scratch);
void bs_sketch_fill(const bs_sketch * s, const bs_dense_rows * dense, int share, int shares, void * scratch);
size_t bs_sketch_work_bytes(const bs_sketch * s, int tokens, int nth);

// Fills y[token][row] with estimates, and with `dense`'s own scores wherever a row may be among the best k for
// h[token][column]. `*next` is 0, and the team has passed a barrier since it was set. There are up to BS_FEW_TOKENS,
// and 1 <= k <= BS_MOST_SKETCHED_TOP. Returns the rows that this thread scored.
#define BS_MOST_SKETCHED_TOP 1024
#define BS_FEW_TOKENS 16
int64_t bs_sketch_top_k(const bs_sketch * s, const bs_dense_rows * dense, const float * h, float * y, int tokens,
                        int64_t k, int64_t * next, void * work, const bs_team * team);

// ggml's type ids.
enum bs_cache_type { BS_CACHE_F32 = 0, BS_CACHE_F16 = 1, BS_CACHE_Q4_0 = 2, BS_CACHE_Q8_0 = 8, BS_CACHE_BF16 = 30 };

// The keys or the values of one layer. Strides are in bytes.
typedef struct bs_cache {
    const char * data;
    int type;
    int size;  // of one head's key or value
    size_t position_stride, head_stride, slice_stride;
} bs_cache;

// Attention: see ops/attention/attention.c. Each slice has tokens and a mask of its own. Strides are in elements.
typedef struct bs_attention {
    const float * queries;
    size_t query_token_stride, query_head_stride, query_slice_stride;
    bs_cache keys, values;
    const uint16_t * mask;  // fp16, added to the scores. Null hides nothing, and -infinity hides a column
    size_t mask_token_stride, mask_slice_stride;
    const int32_t * positions;  // [slice][column], negative only where hidden. If null, a column is its own position
    float * outputs;            // [slice][token][head][value]; zeros for a token that sees nothing
    int64_t columns;
    int slices, tokens, heads, kv_heads;  // `tokens` is of one slice
    float scale;
} bs_attention;

#define BS_FEW_TOKENS 16  // in a slice. Up to this, a token's result has the same bits as when it is alone

int bs_attention_fits(const bs_attention * a);                    // 0 if bs_attend does not take these types or sizes
size_t bs_attention_work_bytes(const bs_attention * a, int nth);  // the same for any number of columns

// The result depends on the instruction set, but not on the team's size, nor on anything in a hidden column. The team
// must pass a barrier of its own before it reads the outputs or reuses `work`. Returns the jobs this thread ran.
int64_t bs_attend(int isa, const bs_attention * a, void * work, const bs_team * team);

// One head of a gated delta net, over several tokens: see ops/delta_net.h. Strides are from token to token, in
// elements.
typedef struct bs_delta_net {
    float * state;  // [value][key], updated in place
    const float *queries, *keys, *values, *log_decays, *betas;
    float * outputs;
    size_t query_stride, key_stride, value_stride, decay_stride, beta_stride, output_stride;
    int size;  // of a key and of a value
    int64_t tokens;
    float scale;  // of the outputs
} bs_delta_net;

int bs_delta_net_pays(const bs_delta_net * d);  // 0 if bs_run_delta_net does not take this size, or the tokens are few
void bs_run_delta_net(int isa, const bs_delta_net * d);

// The orthonormal Hadamard transform, with ggml's bits. `width` is a power of two, and `y` may be `x`.
#define BS_LEAST_HADAMARD 64
void bs_hadamard(int isa, const float * x, float * y, int64_t width);

int bs_best_isa(void);
// cffi: end

#ifdef __cplusplus
}
#endif
