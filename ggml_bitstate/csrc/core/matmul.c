// Shares one product among a team: prepare each activation group once, then run jobs over the packed blocks.
//
// A row's sum is always taken in one order: groups within a slice, then slices. For one token a job is one slice of one
// tile, and whoever finishes a tile last adds up its slices. For a batch a job is a whole tile for some of the tokens.
#include "internal.h"

#include <stdatomic.h>

enum {
    ROUND = 64,        // tokens prepared at a time, which bounds the work buffer
    SLICED_STEP = 16,  // tokens in one job, so that their sums stay in cache
    HELP_BYTES = 1 << 17,
};

typedef struct { _Alignas(BS_ALIGN) _Atomic int64_t value; } counter;   // alone in its cache line

typedef struct {
    const bs_matrix * m;
    const bs_functions * f;
    size_t state_bytes, thread_bytes, bytes;
    int step;
    counter * next;           // job, by thread
    counter * finished;       // slices, by tile
    float * partial;          // [tile][slice][row]
    char * states;            // [group][token]
    int8_t * shifts;          // [group][token]: see prepare
    char * threads;
} plan;

static plan plan_of(const bs_matrix * m, int64_t tokens, int nth, void * work) {
    plan p = { .m = m, .f = &bs_tier_of(m->config.isa)->kernel[m->config.kernel] };
    const size_t round = (size_t) BS_MIN(tokens, ROUND), split_tiles = m->slices > 1 ? (size_t) m->tiles : 0;
    p.step = (int) BS_MIN(round, m->layout == BS_SLICED ? SLICED_STEP : ROUND);
    p.state_bytes = p.f->state_bytes;
    p.thread_bytes = BS_PAD(p.f->scratch_bytes) + 2 * (size_t) p.step * (size_t) m->tile_rows * sizeof(float);
    const size_t finished = (size_t) nth * sizeof(counter);
    const size_t partial = finished + split_tiles * sizeof(counter);
    const size_t states = partial + split_tiles * (size_t) m->slices * (size_t) m->tile_rows * sizeof(float);
    const size_t shifts = states + BS_PAD(round * (size_t) m->groups * p.state_bytes);
    const size_t threads = shifts + BS_PAD(round * (size_t) m->groups);
    p.bytes = threads + (size_t) nth * p.thread_bytes;
    if (work) {
        p.next = work;
        p.finished = (counter *) ((char *) work + finished);
        p.partial = (float *) ((char *) work + partial);
        p.states = (char *) work + states;
        p.shifts = (int8_t *) work + shifts;
        p.threads = (char *) work + threads;
    }
    return p;
}

size_t bs_work_bytes(const bs_matrix * m, int64_t tokens, int nth) { return plan_of(m, tokens, nth, NULL).bytes; }

// Kernels multiply a group's gain by small constants and by fp16 scales before it meets their sums, and the float kernels
// sum before they scale. Near either end of float's range that would underflow or overflow, so such a group is moved
// to the middle by a power of two, and its products are moved back.
static int shift_for(float peak) { return peak > 0 && peak < 0x1p-73f ? 80 : peak > 0x1p100f ? -80 : 0; }

// Makes the state of one group of one token, and returns the power of two that its activations were multiplied by.
static int prepare(const plan * p, const float * x, int group, char * state, bs_probe * probe) {
    float copy[BS_GROUP];
    x += group * BS_GROUP;
    if (BS_GROUP * (group + 1) > p->m->cols) {
        memset(copy, 0, sizeof copy);
        x = memcpy(copy, x, sizeof copy / 2);
    }
    bs_codes codes;
    if (p->f->encode) p->f->encode(x, p->m->config.dial, &codes);
    const bool ordinary = p->f->encode && codes.gain > 0x1p-70f && codes.gain < 0x1p90f;   // spares a pass over x
    const int shift = ordinary ? 0 : shift_for(peak_of(x, BS_GROUP));
    if (shift) {
        for (int j = 0; j < BS_GROUP; j++) copy[j] = ldexpf(x[j], shift);
        x = copy;
        if (p->f->encode) p->f->encode(x, p->m->config.dial, &codes);
    }
    if (!p->f->encode) {
        memcpy(state, x, sizeof copy);
        return shift;
    }
    bs_lap(probe, BS_ENCODE);
    p->f->build(&codes, state);
    bs_lap(probe, BS_BUILD);
    return shift;
}

// Runs a call one token at a time, undoing each token's shift.
static void run_shifted(const plan * p, bs_call call, const int8_t * shifts) {
    _Alignas(BS_ALIGN) float shifted[MAX_SLICED_ROWS];
    const int tokens = call.tokens, rows = p->m->tile_rows;
    float * y = call.y;
    call.tokens = 1;
    for (int t = 0; t < tokens; t++, y += rows, call.states += p->state_bytes) {
        call.y = shifts[t] ? memset(shifted, 0, sizeof shifted) : y;
        (call.probe ? p->f->inspect : p->f->run)(&call);
        for (int row = 0; shifts[t] && row < rows; row++) y[row] += ldexpf(shifted[row], -shifts[t]);
    }
}

static int slice_start(const bs_matrix * m, int slice) { return slice * m->groups / m->slices; }

// Sums one slice of one tile into call.y, from `token` on, of `round` prepared tokens.
static void run_slice(const plan * p, bs_call call, int64_t tile, int slice, int token, int round) {
    const int end = slice_start(p->m, slice + 1);
    memset(call.y, 0, (size_t) call.tokens * (size_t) p->m->tile_rows * sizeof(float));
    for (int g = slice_start(p->m, slice); g < end; g++) {
        const size_t item = (size_t) g * (size_t) round + (size_t) token;
        call.index = tile * p->m->groups + g;
        call.block = bs_block_at(p->m, call.index);
        call.states = p->states + item * p->state_bytes;
        int8_t any_shift = 0;
        for (int t = 0; t < call.tokens; t++) any_shift |= p->shifts[item + (size_t) t];
        if (any_shift) run_shifted(p, call, p->shifts + item);
        else (call.probe ? p->f->inspect : p->f->run)(&call);
    }
}

static void add(float * restrict sum, const float * restrict term, int n) {
    for (int i = 0; i < n; i++) sum[i] += term[i];
}

static void store_tile(const bs_matrix * m, int64_t tile, const float * sum, float * y) {
    const int64_t first = tile * m->tile_rows;
    memcpy(y + first, sum, (size_t) BS_MIN(m->tile_rows, m->rows - first) * sizeof(float));
}

static void slice_job(const plan * p, bs_call call, int64_t job, float * y) {
    const bs_matrix * m = p->m;
    const int64_t tile = job / m->slices;
    float * sum = call.y;
    call.y = p->partial + job * m->tile_rows;
    run_slice(p, call, tile, (int) (job % m->slices), 0, 1);
    if (atomic_fetch_add_explicit(&p->finished[tile].value, 1, memory_order_acq_rel) + 1 < m->slices) return;
    const float * partial = p->partial + tile * m->slices * m->tile_rows;
    memcpy(sum, partial, (size_t) m->tile_rows * sizeof(float));
    for (int slice = 1; slice < m->slices; slice++) add(sum, partial + slice * m->tile_rows, m->tile_rows);
    store_tile(m, tile, sum, y);
}

static void tile_job(const plan * p, bs_call call, int64_t tile, int token, int round, float * y, size_t y_stride) {
    const bs_matrix * m = p->m;
    float * sum = call.y;
    call.tokens = BS_MIN(p->step, round - token);
    for (int slice = 0; slice < m->slices; slice++) {
        run_slice(p, call, tile, slice, token, round);
        if (slice) add(sum, call.y, call.tokens * m->tile_rows);
        call.y = sum + p->step * m->tile_rows;
    }
    for (int t = 0; t < call.tokens; t++) store_tile(m, tile, sum + t * m->tile_rows, y + (size_t) (token + t) * y_stride);
}

static int64_t first_block(const bs_matrix * m, int64_t job, int per_tile, bool by_slice) {
    return job / per_tile * m->groups + (by_slice ? slice_start(m, (int) (job % per_tile)) : 0);
}

// Fetches the line that is read `at` bytes after the start of `block`.
BS_INLINE void fetch_line(const bs_matrix * m, int64_t block, size_t at) {
    const char * line = bs_block_at(m, block) + at;
    if (m->layout == BS_LANES || m->layout == BS_LANES_HALVES) {
        const bs_lanes_block b = bs_lanes_at(m, block);
        line = b.piece + at / 64 % STREAMS * b.stream_bytes + at / 64 / STREAMS * 64;
        if (at % 1024 == 0) __builtin_prefetch((const char *) b.scale + at / 16, 0, 2);
    }
    __builtin_prefetch(line, 0, 2);
}

// Brings in a block that was never prefetched, in the order that the hardware can follow.
static void read_in_order(const char * block, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 64) (void) *(const volatile char *) (block + at);
}

static int64_t run_round(const plan * p, const float * x, size_t x_stride, float * y, size_t y_stride, int round,
                         const bs_team * team, bs_probe * probe) {
    const bs_matrix * m = p->m;
    const int ith = team->ith, nth = team->nth;
    const bool by_slice = round == 1 && m->slices > 1;
    const int per_tile = by_slice ? m->slices : BS_CEIL(round, p->step);
    const int64_t jobs = m->tiles * per_tile;

    // The first block is on its way while the activations are prepared.
    const int64_t first = jobs * ith / nth;
    const int64_t block = first_block(m, first, per_tile, by_slice);
    const int items = m->groups * round, begin = items * ith / nth, end = items * (ith + 1) / nth;
    const size_t ahead = FETCH_AHEAD + (m->layout == BS_SLICED ? m->block_bytes : 0);
    const size_t lines = BS_CEIL(ahead / 64, (size_t) BS_MAX(1, end - begin));
    size_t fetched = 0;
    if (probe) probe->mark = bs_ticks();
    for (int i = begin; i < end; i++) {
        for (size_t l = 0; l < lines && fetched < ahead; l++, fetched += 64) {
            fetch_line(m, block, fetched);
            if (fetched >= FETCH_AHEAD / 2) fetch_line(m, block, fetched - FETCH_AHEAD / 2);   // see sliced.h
        }
        p->shifts[i] = (int8_t) prepare(p, x + (size_t) (i % round) * x_stride, i / round, p->states + (size_t) i * p->state_bytes, probe);
    }
    atomic_store_explicit(&p->next[ith].value, first, memory_order_relaxed);
    for (int64_t tile = m->tiles * ith / nth; by_slice && tile < m->tiles * (ith + 1) / nth; tile++) {
        atomic_store_explicit(&p->finished[tile].value, 0, memory_order_relaxed);
    }
    bs_barrier(team);
    if (probe) probe->mark = bs_ticks();

    char * own = p->threads + (size_t) ith * p->thread_bytes;
    const bs_call call = { .m = m, .tokens = 1, .y = (float *) (own + BS_PAD(p->f->scratch_bytes)), .scratch = own, .probe = probe };
    // Each thread starts on its own run of jobs, which is contiguous in memory, and then helps the others. A helper's
    // first block was never prefetched, so it leaves the last HELP_BYTES of a run to its owner.
    const int64_t left_alone = round > 1 ? 0 : (int64_t) (HELP_BYTES * (size_t) m->slices / (m->block_bytes * (size_t) m->groups));
    int64_t done = 0;
    for (int helped = 0; helped < nth; helped++) {
        const int owner = (ith + helped) % nth;
        const int64_t last = jobs * (owner + 1) / nth;
        _Atomic int64_t * next = &p->next[owner].value;
        while (atomic_load_explicit(next, memory_order_relaxed) + (helped ? left_alone : 0) < last) {
            const int64_t job = atomic_fetch_add_explicit(next, 1, memory_order_relaxed);
            if (job >= last) break;
            if (helped && m->layout == BS_SLICED) read_in_order(bs_block_at(m, first_block(m, job, per_tile, by_slice)), m->block_bytes);
            if (by_slice) slice_job(p, call, job, y);
            else tile_job(p, call, job / per_tile, (int) (job % per_tile) * p->step, round, y, y_stride);
            done++;
        }
    }
    return done;
}

int64_t bs_matmul(const bs_matrix * m, const float * x, size_t x_stride, float * y, size_t y_stride, int64_t tokens,
                  void * work, const bs_team * team, bs_probe * probe) {
    const plan p = plan_of(m, tokens, team->nth, work);
    int64_t done = 0;
    for (int64_t token = 0; token < tokens; token += ROUND) {
        if (token) bs_barrier(team);
        done += run_round(&p, x + (size_t) token * x_stride, x_stride, y + (size_t) token * y_stride, y_stride,
                          (int) BS_MIN(ROUND, tokens - token), team, probe);
    }
    return done;
}

void bs_encode(const bs_config * config, const float * x, bs_codes * codes) {
    const bs_functions * f = &bs_tier_of(config->isa)->kernel[config->kernel];
    memset(codes, 0, sizeof *codes);
    if (f->encode) f->encode(x, config->dial, codes);
}

int bs_integers(const bs_matrix * m, int64_t tile, int group, const bs_codes * codes, int32_t * integers, void * work) {
    const int kernel = m->config.kernel;
    if (kernel == BS_F32 || kernel == BS_DECODED || kernel == BS_LNS) return 0;
    const plan p = plan_of(m, 1, 1, work);
    bs_probe probe = { .mark = 0 };
    const int64_t index = tile * m->groups + group;
    const bs_call call = { m, index, bs_block_at(m, index), p.states, 1, (float *) (p.threads + BS_PAD(p.f->scratch_bytes)),
                           p.threads, integers, &probe };
    memset(call.y, 0, (size_t) m->tile_rows * sizeof(float));
    p.f->build(codes, p.states);
    p.f->inspect(&call);
    return 1;
}
