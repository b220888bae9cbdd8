// Runs every kernel on every instruction set that is available, in buffers of exactly the stated size, and prints a
// hash of the results. Instruction sets must agree with portable C here; test_native.py compares the hashes across
// builds.
#include "core/catalog.h"
#include "core/floats.h"
#include "reference/phase_a.h"
#include "stock/blocks.h"
#include "stock/stock.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            printf("FAILED line %d: %s (%s)\n", __LINE__, #condition, subject);                                        \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

#if defined(__aarch64__)
enum { MANY_THREADS = 5 };  // qemu is slow to start a thread
#else
enum { MANY_THREADS = 23 };
#endif
enum { TOKENS = 11, THREADS = 3 };
static char subject[100];
static uint64_t seed = 1;                      // of a linear congruential generator
static uint64_t hash = 14695981039346656037u;  // FNV-1a

static uint32_t draw(void) { return (uint32_t) ((seed = seed * 6364136223846793005u + 1442695040888963407u) >> 33); }

static void absorb(const void * data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ ((const uint8_t *) data)[i]) * 1099511628211u;
    }
}

static void * exactly(size_t size) {
    void * p = NULL;
    CHECK(!posix_memalign(&p, BS_ALIGN, size));
    return p;
}

static float * inputs(size_t n) {
    float * x = exactly(n * sizeof *x);
    for (size_t i = 0; i < n; i++) {
        const int a = (int) (draw() % 2001) - 1000, b = (int) (draw() % 1000);
        x[i] = (float) (a * b) / 65536;
    }
    return x;
}

static const bs_format * format_of(int type) {
    int index = 0;
    while (bs_format_at(index)->type_id != type) {
        index++;
    }
    return bs_format_at(index);
}

// Random blocks. `awkward` ones may have +2 codes and a scale for each half of a group, which only some kernels take.
static uint8_t * weights(int type, int rows, int cols, bool awkward) {
    enum { SMALL_SCALE_BITS = 0xa3ff };  // a sign, a mantissa, and one exponent bit, so that it is finite
    const bs_format * f = format_of(type);
    const size_t size = (size_t) f->bytes, blocks = (size_t) rows * cols / f->weights;
    uint8_t * raw = exactly(blocks * size);
    uint16_t scale = 0;
    for (size_t b = 0; b < blocks; b++) {
        for (size_t i = 0; i < size; i++) {
            const uint8_t byte = (uint8_t) draw();
            const uint8_t without_code_3 = byte & ~(byte >> 1 & EVEN_BITS);
            raw[b * size + i] = awkward || f->largest_code < 3 ? byte : without_code_3;
        }
        if (awkward || b * f->weights % BS_GROUP == 0) {
            scale = (uint16_t) (draw() & SMALL_SCALE_BITS);
        }
        memcpy(raw + b * size + f->scale_at, &scale, sizeof scale);
    }
    return raw;
}

typedef struct {
    void (*task)(const void * job, const bs_team * team);
    const void * job;
    bs_team team;
} share;

static void meet(void * barrier) { pthread_barrier_wait(barrier); }

static void * run_share(void * argument) {
    const share * s = argument;
    s->task(s->job, &s->team);
    return NULL;
}

static void in_team(int threads, void (*task)(const void * job, const bs_team * team), const void * job) {
    pthread_barrier_t barrier;
    pthread_t thread[MANY_THREADS];
    share shares[MANY_THREADS];
    pthread_barrier_init(&barrier, NULL, (unsigned) threads);
    for (int i = 0; i < threads; i++) {
        shares[i] = (share){ task, job, { i, threads, meet, &barrier } };
        CHECK(!pthread_create(thread + i, NULL, run_share, shares + i));
    }
    for (int i = 0; i < threads; i++) {
        pthread_join(thread[i], NULL);
    }
    pthread_barrier_destroy(&barrier);
}

typedef struct {
    bs_product product[2];
    int count, tokens;
    const float * x;
    void * work;
} products;

static void run_products(const void * job, const bs_team * team) {
    const products * p = job;
    bs_matmuls(p->product, p->count, p->x, (size_t) p->product->m->cols, p->tokens, p->work, team, NULL);
}

static float * multiply(const bs_matrix * m, const float * x, int tokens, int threads) {
    float * y = exactly((size_t) (tokens * m->rows) * sizeof *y);
    void * work = exactly(bs_work_bytes(m, tokens, threads));
    in_team(threads, run_products,
            &(products){ { { .m = m, .y = y, .y_stride = (size_t) m->rows } }, 1, tokens, x, work });
    free(work);
    return y;
}

static const char * encoding;  // of the matrices that are packed next

static bs_matrix packed(const char * kernel, int isa, int type, const void * raw, int rows, int cols) {
    bs_config config;
    bs_matrix m;
    char error[300];
    snprintf(subject, sizeof subject, "%s, %s, type %d, %d x %d", kernel, bs_isa_name(isa), type, rows, cols);
    CHECK(!bs_configure(&config, kernel, bs_isa_name(isa), error, sizeof error));
    CHECK(!bs_choose_encoding(&config, encoding, error, sizeof error));
    bs_pack(&m, &config, type, raw, rows, cols, exactly(bs_packed_bytes(&config, type, rows, cols)));
    return m;
}

static uint8_t * with_row_scales(uint8_t * raw, int type, int rows, int cols) {
    const bs_format * f = format_of(type);
    const size_t row_bytes = bs_row_bytes(f, cols);
    for (size_t at = 0; at < (size_t) rows * row_bytes; at += (size_t) f->bytes) {
        memmove(raw + at + f->scale_at, raw + at / row_bytes * row_bytes + f->scale_at, sizeof(uint16_t));
    }
    return raw;
}

// It frees `raw`.
static void check_products_of(uint8_t * raw, const char * kernel, int type, int rows, int cols) {
    float *x = inputs((size_t) TOKENS * cols), *expected = NULL;
    const size_t row_bytes = (size_t) rows * sizeof(float);
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (!bs_isa_available(isa)) {
            continue;
        }
        const bs_matrix m = packed(kernel, isa, type, raw, rows, cols);
        if (!expected) {
            absorb(expected = multiply(&m, x, TOKENS, 1), TOKENS * row_bytes);
        }
        const int batches[] = { 1, 6, TOKENS };  // between them, every path of int8
        for (size_t i = 0; i < BS_COUNT(batches); i++) {
            float * y = multiply(&m, x, batches[i], isa % 2 ? THREADS : MANY_THREADS);  // which cut finer
            CHECK(!memcmp(y, expected, (size_t) batches[i] * row_bytes));
            free(y);
        }
        free(m.data);
    }
    free(raw);
    free(x);
    free(expected);
}

static void check_products(const char * kernel, int type, int rows, int cols, bool awkward) {
    check_products_of(weights(type, rows, cols, awkward), kernel, type, rows, cols);
}

static void check_wide_products(const char * kernel, int type, int rows, int cols) {
    check_products_of(with_row_scales(weights(type, rows, cols, false), type, rows, cols), kernel, type, rows, cols);
}

// All the largest; the smallest beside the most negative; all zero; then random ones.
static uint8_t code_for(int round, int j) {
    if (round == 0) {
        return 127;
    }
    if (round == 1) {
        return j ? 255 : 1;
    }
    return round == 2 ? 0 : (uint8_t) draw();
}

// The eight integers for extreme codes, against the scalar reference.
static void check_integers(int kernel, int terms) {
    enum { ROWS = 64 };
    bs_pq2_0 * raw = (bs_pq2_0 *) weights(BS_PQ2_0, ROWS, 128, false);
    memset(raw[0].codes, 0xaa, sizeof raw[0].codes);  // a row of +1, which drives the integers to their limits
    for (int round = 0; round < 6; round++) {
        bs_codes codes = { .gain = 1 };
        for (int j = 0; j < terms; j++) {
            codes.code[j] = code_for(round, j);
        }
        for (int isa = 0; bs_isa_name(isa); isa++) {
            if (!bs_isa_available(isa)) {
                continue;
            }
            const bs_matrix m = packed(bs_kernel_name(kernel), isa, BS_PQ2_0, raw, ROWS, 128);
            int32_t * got = calloc(8 * (size_t) m.tile_rows, sizeof *got);
            void * work = exactly(bs_work_bytes(&m, 1, 1));
            CHECK(bs_integers(&m, 0, 0, &codes, got, work));
            for (int row = 0; row < ROWS; row++) {
                int8_t t[256];
                int64_t a[8], tiled[8], counted[8], population[128];
                for (int j = 0; j < terms; j++) {
                    t[j] = (int8_t) (two_bit_code(raw[row].codes, j % BS_GROUP) - 1);
                }
                ref_phases_direct(t, codes.code, terms, a);
                ref_phases_tile64(t, codes.code, terms, tiled);
                ref_histogram(t, codes.code, terms, population);
                ref_phases_from_histogram(population, counted);
                for (int p = 0; p < 8; p++) {
                    CHECK(got[p * m.tile_rows + row] == a[p] && tiled[p] == a[p] && counted[p] == a[p]);
                }
            }
            free(got);
            free(work);
            free(m.data);
        }
    }
    free(raw);
}

// The same over a whole row, which is long enough for the longest runs.
static void check_wide_integers(void) {
    enum { GROUPS = 2 * MOST_RUN_GROUPS, COLS = GROUPS * BS_GROUP, TERMS = 2 * BS_GROUP };
    bs_pq2_0 * raw = (bs_pq2_0 *) with_row_scales(weights(BS_PQ2_0, 1, COLS, false), BS_PQ2_0, 1, COLS);
    for (int round = 0; round < 5; round++) {
        bs_codes codes[GROUPS];
        int64_t expected[8] = { 0 };
        for (int g = 0; g < GROUPS; g++) {
            int8_t t[TERMS];
            int64_t a[8];
            for (int j = 0; j < TERMS; j++) {
                codes[g].code[j] = code_for(round, j);
                t[j] = (int8_t) (two_bit_code(raw[g].codes, j % BS_GROUP) - 1);
            }
            ref_phases_direct(t, codes[g].code, TERMS, a);
            for (int p = 0; p < 8; p++) {
                expected[p] += a[p];
            }
        }
        for (int isa = 0; bs_isa_name(isa); isa++) {
            if (!bs_isa_available(isa)) {
                continue;
            }
            const bs_matrix m = packed("bitstate-fine", isa, BS_PQ2_0, raw, 1, COLS);
            int64_t * got = calloc(8 * (size_t) m.tile_rows, sizeof *got);
            void * work = exactly(bs_work_bytes(&m, 1, 1));
            bs_wide_integers(&m, 0, codes, got, work);
            for (int p = 0; p < 8; p++) {
                CHECK(got[p * m.tile_rows] == expected[p]);
            }
            free(got);
            free(work);
            free(m.data);
        }
    }
    free(raw);
}

static void check_head(void) {
    enum { ROWS = 131, COLS = 600 };
    float *w = inputs(ROWS * COLS), *h = inputs(COLS), expected[2][ROWS], y[2][ROWS];
    const bs_team alone = { 0, 1, NULL, NULL };
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (!bs_isa_available(isa)) {
            continue;
        }
        snprintf(subject, sizeof subject, "head, %s", bs_isa_name(isa));
        bs_head head;
        void * memory = exactly(bs_head_bytes(ROWS, COLS));
        CHECK(bs_head_pack(&head, isa, BS_DENSE_F32, w, ROWS, COLS, memory) == -1);
        void * work = exactly(bs_head_work_bytes(&head, 1));
        bs_head_scores(&head, h, 0, y[0], 0, 1, work, &alone);
        CHECK(bs_head_top_k(&head, h, y[1], 5, 999, work, &alone).rescored == ROWS);
        CHECK(bs_head_top_k(&head, h, y[1], 5, 0, work, &alone).rescored < ROWS);
        if (!isa) {
            absorb(memcpy(expected, y, sizeof y), sizeof y);
        }
        CHECK(!memcmp(expected, y, sizeof y));
        free(memory);
        free(work);
    }
    free(w);
    free(h);
}

// A matrix is its own gate here.
static void check_gate(const char * kernel, int order, int isa, int threads) {
    enum { ROWS = 1100, COLS = 768 };
    seed = 1;
    uint8_t * raw = with_row_scales(weights(BS_PQ2_0, ROWS, COLS, false), BS_PQ2_0, ROWS, COLS);
    float *x = inputs(COLS), *y = exactly(2 * ROWS * sizeof *y);
    for (int j = 0; j < COLS; j++) {
        x[j] = draw() % 3 ? 0 : x[j];
    }
    bs_matrix m = packed(kernel, isa, BS_PQ2_0, raw, ROWS, COLS), copy;
    float * expected = multiply(&m, x, 1, 1);
    void * copied = exactly(BS_MAX(1, bs_copy_bytes(&m.config, order, ROWS, COLS)));
    if (bs_lay_out_copy(&m, order, &copy, copied)) {
        bs_fill(&copy, BS_PQ2_0, raw, 0, 1);
    }
    int open_percent = 0;
    const int count = order == BS_BY_ROWS ? 2 : 1;
    void * work = exactly((size_t) count * bs_work_bytes(&m, 1, threads));
    const products job = {
        { { .m = &m, .y = y }, { .m = &m, .y = y + ROWS, .open_percent = &open_percent } }, count, 1, x, work
    };
    in_team(threads, run_products, &job);
    for (int row = 0; row < ROWS; row++) {
        CHECK(y[row] == expected[row] && (count == 1 || y[ROWS + row] == fmaxf(expected[row], 0)));
    }
    free(raw), free(x), free(y), free(expected), free(copied), free(work), free(m.data);
}

enum { SKETCH_ROWS = 1003, SKETCH_COLS = 300, SKETCH_TOKENS = 7 };

typedef struct {
    bs_sketch sketch;
    bs_dense_rows dense;
    float *h, *y;
    int64_t * next;
    void * work;
} sketched;

static void read_floats(void * h, const char * row, float * out) {
    (void) h;
    memcpy(out, row, SKETCH_COLS * sizeof *out);
}

static float score_floats(void * h, const char * row, int token) {
    double sum = 0;
    for (int j = 0; j < SKETCH_COLS; j++) {
        sum += (double) ((const float *) row)[j] * ((const float *) h)[token * SKETCH_COLS + j];
    }
    return (float) sum;
}

static void run_sketch(const void * job, const bs_team * team) {
    const sketched * s = job;
    bs_sketch_top_k(&s->sketch, &s->dense, s->h, s->y, SKETCH_TOKENS, 1, s->next, s->work, team);
}

static void check_sketch(int isa, int threads) {
    seed = 1;
    float * w = inputs(SKETCH_ROWS * SKETCH_COLS);
    sketched s = { .h = inputs(SKETCH_TOKENS * SKETCH_COLS), .next = &(int64_t){ 0 } };
    s.y = exactly(SKETCH_TOKENS * SKETCH_ROWS * sizeof(float));
    s.dense = (bs_dense_rows){ (const char *) w, SKETCH_COLS * sizeof *w, read_floats, score_floats, s.h };
    void *memory = exactly(bs_sketch_bytes(SKETCH_ROWS, SKETCH_COLS)),
         *scratch = exactly(bs_sketch_scratch_bytes(SKETCH_COLS));
    bs_sketch_lay_out(&s.sketch, isa, &s.dense, SKETCH_ROWS, SKETCH_COLS, memory, scratch);
    bs_sketch_fill(&s.sketch, &s.dense, 0, 1, scratch);
    s.work = exactly(bs_sketch_work_bytes(&s.sketch, SKETCH_TOKENS, threads));
    in_team(threads, run_sketch, &s);
    for (int t = 0; t < SKETCH_TOKENS; t++) {
        float best = -INFINITY, found = -INFINITY;
        for (int row = 0; row < SKETCH_ROWS; row++) {
            best = fmaxf(best, score_floats(s.h, (const char *) (w + row * SKETCH_COLS), t));
            found = fmaxf(found, s.y[t * SKETCH_ROWS + row]);
        }
        CHECK(found == best);
    }
    if (isa == 0 && threads == 1) {
        absorb(s.y, SKETCH_ROWS * sizeof(float));
    }
    free(w), free(s.h), free(s.y), free(memory), free(scratch), free(s.work);
}

static void check_skipping(void) {
    for (int isa = 0; bs_isa_name(isa); isa++) {
        for (int threads = 1; bs_isa_available(isa) && threads <= MANY_THREADS; threads += MANY_THREADS / 2) {
            for (int order = BS_BY_ROWS; order <= BS_BY_COLUMNS; order++) {
                check_gate("int8", order, isa, threads);
                check_gate("bitstate-fine", order, isa, threads);
            }
            check_sketch(isa, threads);
        }
    }
}

typedef struct {
    bs_product product;
    bs_routing routing;
    void * work;
} mixture;

static void run_mixture(const void * job, const bs_team * team) {
    const mixture * m = job;
    bs_expert_matmuls(&m->product, 1, &m->routing, m->work, team, NULL);
}

// Every token names expert 0, which so has more than one group. Each slot must get what its expert gives alone.
static void check_experts(const char * kernel, size_t rows, int inputs_a_token, int isa, int threads) {
    enum { EXPERTS = 5, COLS = 2 * BS_GROUP, MANY = 66, USED = 2, SLOTS = MANY * USED };
    const size_t stored_bytes = rows * bs_row_bytes(format_of(BS_TQ2_0), COLS);
    uint8_t * raw = weights(BS_TQ2_0, (int64_t) (EXPERTS * rows), COLS, false);
    float *x = inputs((size_t) (MANY * inputs_a_token * COLS)), *y = exactly(SLOTS * rows * sizeof *y);
    int32_t experts[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++) {
        experts[slot] = slot % USED ? 1 + (int32_t) (draw() % (EXPERTS - 1)) : 0;
    }
    experts[3] = BS_NO_EXPERT;
    y[3 * rows] = y[4 * rows - 1] = 1;
    bs_matrix alone[EXPERTS], stack;
    for (size_t i = 0; i < EXPERTS; i++) {
        alone[i] = packed(kernel, isa, BS_TQ2_0, raw + i * stored_bytes, rows, COLS);
    }
    void * memory = exactly(EXPERTS * BS_PAD(bs_packed_bytes(&alone->config, BS_TQ2_0, rows, COLS)));
    const int found = bs_survey(BS_TQ2_0, raw, (int64_t) (EXPERTS * rows), COLS, 0, 1);
    bs_lay_out(&stack, &alone->config, BS_TQ2_0, found, rows, COLS, EXPERTS, memory);
    bs_fill(&stack, BS_TQ2_0, raw, 0, 1);
    mixture job = { .product = { .m = &stack, .y = y, .y_stride = rows } };
    job.routing = (bs_routing){ experts, USED, x, (size_t) inputs_a_token * COLS, COLS, MANY, USED, inputs_a_token };
    job.work = exactly(bs_experts_work_bytes(&stack, &job.routing, threads));
    in_team(threads, run_mixture, &job);
    for (int slot = 0; slot < SLOTS; slot += 13) {
        float * expected = multiply(alone + experts[slot], x + slot * inputs_a_token / USED * COLS, 1, 1);
        CHECK(!memcmp(y + slot * rows, expected, rows * sizeof *y));
        free(expected);
    }
    CHECK(y[3 * rows] == 0 && y[4 * rows - 1] == 0);
    for (int slot = 0; slot < SLOTS; slot++) {
        experts[slot] = BS_NO_EXPERT;
    }
    in_team(threads, run_mixture, &job);
    CHECK(y[0] == 0 && y[SLOTS * rows - 1] == 0);
    for (size_t i = 0; i < EXPERTS; i++) {
        free(alone[i].data);
    }
    free(raw), free(x), free(y), free(memory), free(job.work);
}

static void check_mixtures(void) {
    for (int isa = 0; bs_isa_name(isa); isa++) {
        for (int inputs_a_token = 1; bs_isa_available(isa) && inputs_a_token <= 2; inputs_a_token++) {
            check_experts("int8-groups", 70, inputs_a_token, isa, THREADS);
            check_experts("int8", LEAST_PANEL_TILES * TILE_ROWS - 5, inputs_a_token, isa, 1);
            check_experts("int8-mapped", 70, inputs_a_token, isa, 1);
            check_experts("bitstate", 70, inputs_a_token, isa, MANY_THREADS);
        }
    }
}

static uint16_t * halves(size_t n) {
    enum { SIGN_AND_MANTISSA = 0x83ff, ONE_HALF = 0x3800 };
    uint16_t * h = exactly(n * sizeof *h);
    for (size_t i = 0; i < n; i++) {
        h[i] = (uint16_t) ((draw() & SIGN_AND_MANTISSA) | ONE_HALF);
    }
    return h;
}

typedef struct {
    int isa;
    bs_attention a;
    void * work;
} attention_job;

static void run_attention(const void * job, const bs_team * team) {
    const attention_job * own = job;
    bs_attend(own->isa, &own->a, own->work, team);
}

// Read as any type, these bytes give small finite numbers.
static bs_cache random_cache(int type, int size, int heads, int positions) {
    const int block_bytes = type == BS_CACHE_Q8_0 ? 34 : type == BS_CACHE_Q4_0 ? 18 : type == BS_CACHE_F32 ? 128 : 64;
    const size_t head = (size_t) (size * block_bytes / 32), count = head * heads * positions / sizeof(uint16_t);
    uint16_t * data = halves(count);
    for (size_t i = 0; type == BS_CACHE_Q8_0 && i < count; i += block_bytes / sizeof(uint16_t)) {
        data[i] &= 0x9fff;
    }
    return (bs_cache){ (const char *) data, type, size, head * heads, head, 0 };
}

// Instruction sets may round attention differently, so it is compared with portable C and stays out of the hash.
static void check_attention_of(int key_type, int value_type, int size, int tokens) {
    enum { HEADS = 7, SLICES = 2, COLUMNS = 141, HIDDEN = 0xfc00 };
    const size_t floats = (size_t) (SLICES * tokens * HEADS * size);
    uint16_t * mask = halves(SLICES * tokens * COLUMNS);
    int32_t * positions = exactly(SLICES * COLUMNS * sizeof *positions);
    for (int i = 0; i < SLICES * tokens * COLUMNS; i++) {
        const int column = i % COLUMNS, token = i / COLUMNS % tokens;
        mask[i] = column == 5 || column > COLUMNS - tokens + token ? HIDDEN : column > 70 ? mask[i] : 0;
        positions[i % (SLICES * COLUMNS)] = column == 5 ? -1 : COLUMNS - 1 - column;
    }
    attention_job job = { .a = {
                              .queries = inputs(floats),
                              .query_head_stride = size,
                              .query_token_stride = HEADS * size,
                              .query_slice_stride = floats / SLICES,
                              .keys = random_cache(key_type, size, 1, COLUMNS),
                              .values = random_cache(value_type, size, 1, COLUMNS),
                              .mask = mask,
                              .mask_token_stride = COLUMNS,
                              .mask_slice_stride = tokens * COLUMNS,
                              .positions = positions,
                              .columns = COLUMNS,
                              .slices = SLICES,
                              .tokens = tokens,
                              .heads = tokens > 1 ? HEADS : 2,
                              .kv_heads = 1,
                              .scale = 0.02f,
                          } };
    const size_t outputs = floats / HEADS * job.a.heads;
    float *expected = exactly(outputs * sizeof(float)), *got = exactly(outputs * sizeof(float));
    for (; bs_isa_name(job.isa); job.isa++) {
        if (!bs_isa_available(job.isa)) {
            continue;
        }
        snprintf(subject, sizeof subject, "attention, %s, type %d, %d tokens", bs_isa_name(job.isa), key_type, tokens);
        const int threads = job.isa ? THREADS : 1;
        job.a.outputs = job.isa ? got : expected;
        job.work = exactly(bs_attention_work_bytes(&job.a, threads));
        in_team(threads, run_attention, &job);
        const float peak = peak_of(expected, (int64_t) outputs);
        for (size_t i = 0; i < outputs; i++) {
            CHECK(fabsf(job.a.outputs[i] - expected[i]) < peak * (tokens > BS_FEW_TOKENS ? 1e-3f : 1e-5f));
        }
        free(job.work);
    }
    const void * held[] = { job.a.queries, job.a.keys.data, job.a.values.data, mask, positions, expected, got };
    for (size_t i = 0; i < BS_COUNT(held); i++) {
        free((void *) held[i]);
    }
}

static void check_attention(void) {
    const int tokens[] = { 1, 9, BS_FEW_TOKENS + 1 };
    for (size_t i = 0; i < BS_COUNT(tokens); i++) {
        check_attention_of(BS_CACHE_F16, BS_CACHE_Q8_0, 64, tokens[i]);
        check_attention_of(BS_CACHE_Q4_0, BS_CACHE_BF16, 64, tokens[i]);
        check_attention_of(BS_CACHE_F32, BS_CACHE_F16, 36, tokens[i]);
    }
}

// As with attention, instruction sets may round it differently.
static void check_delta_net(void) {
    enum { SIZE = 96, LENGTH = 17, ALL = LENGTH * SIZE };
    float *state = inputs(SIZE * SIZE), *vectors = inputs(ALL), gates[LENGTH], expected[ALL], got[ALL];
    for (int i = 0; i < ALL; i++) {
        vectors[i] /= 64;
        gates[i / SIZE] = -0.125f;
    }
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (!bs_isa_available(isa)) {
            continue;
        }
        snprintf(subject, sizeof subject, "delta net, %s", bs_isa_name(isa));
        const size_t state_bytes = SIZE * SIZE * sizeof *state;
        const bs_delta_net net = {
            .state = memcpy(exactly(state_bytes), state, state_bytes),
            .queries = vectors,
            .keys = vectors,
            .values = vectors,
            .log_decays = gates,
            .betas = gates,
            .outputs = isa ? got : expected,
            .query_stride = SIZE,
            .key_stride = SIZE,
            .value_stride = SIZE,
            .decay_stride = 1,
            .beta_stride = 1,
            .output_stride = SIZE,
            .size = SIZE,
            .tokens = LENGTH,
            .scale = 0.5f,
        };
        bs_run_delta_net(isa, &net);
        for (int i = 0; isa && i < ALL; i++) {
            CHECK(fabsf(got[i] - expected[i]) < 1e-4f);
        }
        free(net.state);
    }
    free(state);
    free(vectors);
}

// A prompt on a matrix tall enough for panels, where there is no dot instruction.
static void check_panels(int type, bool wide) {
    enum { ROWS = 13 * TILE_ROWS - 5, COLS = 5 * BS_GROUP, PROMPT = 31 };
    uint8_t * raw = weights(type, ROWS, COLS, false);
    if (wide) {
        with_row_scales(raw, type, ROWS, COLS);
    }
    float * x = inputs(PROMPT * COLS);
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (!bs_isa_available(isa)) {
            continue;
        }
        const bs_matrix m = packed("int8", isa, type, raw, ROWS, COLS);
        float *all = multiply(&m, x, PROMPT, THREADS), *last = multiply(&m, x + (PROMPT - 1) * COLS, 1, 1);
        CHECK(!memcmp(all + (PROMPT - 1) * ROWS, last, ROWS * sizeof *last));
        free(all);
        free(last);
        free(m.data);
    }
    free(raw);
    free(x);
}

static void check_stock(int cols) {
    uint8_t *two_bit = weights(BS_PQ2_0, 1, cols, true), *base_3 = weights(BS_PTQ1_0, 1, cols, true);
    uint8_t * q8_0 = weights(BS_PQ2_0, 1, 4 * cols, true);  // 34 bytes with a scale first, as Q8_0 is
    float *x = inputs((size_t) cols), dots[2];
    bs_q8_128 * q = exactly((size_t) cols / 128 * sizeof *q);
    bs_quantize_q8_128(x, q, cols);
    bs_dot_pq2_0_q8_128(cols, dots, 0, two_bit, 0, q, 0, 1);
    bs_dot_ptq1_0_q8_0(cols, dots + 1, 0, base_3, 0, q8_0, 0, 1);
    absorb(dots, sizeof dots);
    bs_dequantize_pq2_0(two_bit, x, cols);
    absorb(x, (size_t) cols * sizeof *x);
    bs_dequantize_ptq1_0(base_3, x, cols);
    absorb(x, (size_t) cols * sizeof *x);
    free(two_bit);
    free(base_3);
    free(q8_0);
    free(x);
    free(q);
}

static void check_kernel(int kernel) {
    const char * name = bs_kernel_name(kernel);
    check_products(name, BS_PQ2_0, MAX_TILE_ROWS + 3, 5 * BS_GROUP, false);
    for (int i = 0; bs_format_at(i); i++) {
        const bs_format * f = bs_format_at(i);
        check_products(name, f->type_id, 3, 2 * f->weights, false);
        check_products(name, f->type_id, TILE_ROWS + 1, 3 * f->weights, true);
    }
    if (bs_kernels[kernel].has_wide_form) {
        check_wide_products(name, BS_TQ2_0, MAX_TILE_ROWS + 3, 8 * BS_GROUP);
        check_wide_products(name, BS_TQ1_0, 3, (MOST_RUN_GROUPS + 2) * BS_GROUP);
    }
    if (bs_kernels[kernel].sum == BS_PHASE_INTEGERS) {
        check_integers(kernel, bs_kernels[kernel].input == BS_LNS8_TWO_TERMS ? 2 * BS_GROUP : BS_GROUP);
    }
}

static void check_encodings(void) {
    static const char * const SETTINGS[][2] = {
        { "bitstate", "brief" },  { "bitstate", "floor=1,phases=2" }, { "bitstate", "gain=0.01,phases=1" },
        { "direct8", "generic" }, { "direct8", "brief,generic" },
    };
    for (size_t i = 0; i < BS_COUNT(SETTINGS); i++) {
        encoding = SETTINGS[i][1];
        check_products(SETTINGS[i][0], BS_PQ2_0, TILE_ROWS + 1, 2 * BS_GROUP, false);
    }
    encoding = NULL;
}

// Hands a kernel a matrix that was packed for one with another layout, which a build without NDEBUG must stop at.
static void break_contract(int kernel) {
    const char * other = bs_kernels[kernel].layout == BS_LANES ? "histogram" : "int8";
    bs_matrix m = packed(other, 0, BS_PQ2_0, weights(BS_PQ2_0, 1, BS_GROUP, false), 1, BS_GROUP);
    m.config = packed(bs_kernel_name(kernel), 0, BS_PQ2_0, weights(BS_PQ2_0, 1, BS_GROUP, false), 1, BS_GROUP).config;
    multiply(&m, inputs(BS_GROUP), 1, 1);
}

// With a kernel's number as its argument, it breaks that kernel's contract instead.
static void check_ours(void) {
    for (int kernel = 0; kernel < BS_KERNELS; kernel++) {
        check_kernel(kernel);
    }
    check_products("bitstate-fine:p4", BS_PQ2_0, MAX_TILE_ROWS + 3, 2 * BS_GROUP, false);
    check_products("bitstate-fine:p2", BS_PQ2_0, MAX_TILE_ROWS + 3, 2 * BS_GROUP, false);
    check_encodings();
    check_wide_integers();
    check_panels(BS_PQ2_0, false);
    check_panels(BS_PQ2_0, true);
    check_panels(BS_Q1_0, false);
    check_head();
    check_mixtures();
    check_skipping();
    check_delta_net();
    check_attention();
}

int main(int argc, char ** argv) {
    if (argc > 1) {
        break_contract(atoi(argv[1]));
        return 0;
    }
    if (!getenv("ONLY_STOCK")) {
        check_ours();
    }
    for (int cols = 128; cols <= 2048; cols += 128) {
        check_stock(cols);
    }
    printf("%016llx", (unsigned long long) hash);
    for (int isa = 0; bs_isa_name(isa); isa++) {
        if (bs_isa_available(isa)) {
            printf(" %s", bs_isa_name(isa));
        }
    }
    puts("");
}
