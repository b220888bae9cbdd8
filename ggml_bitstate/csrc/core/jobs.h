// The jobs into which one product is cut, for the tokens that are prepared together.
#pragma once

#include "plan.h"

// What one thread has seen of a gate.
typedef struct {
    int32_t * open;  // its rows that are
    int count, seen;
    float * zeroed;  // if not null, each row that is seen is set to 0 here
} bs_gate;

typedef struct {
    const bs_plan * plan;
    float * y;
    size_t y_stride;
    const int32_t * y_rows;  // if not null, the row of y that each token has
    const float * factor;
    int tokens;
    int chunks, pieces, parts;  // as in the plan, or fewer
    bool has_shifts;
    int panel_tiles;  // 0 if the jobs are not panels
    int64_t jobs;
    bs_fetcher fetcher;  // of this thread's own jobs
    bs_gate * gate;      // if this product is one
} bs_round;

// Where thread `ith`'s contiguous share of `count` things begins.
BS_INLINE int64_t share_start(int64_t count, int ith, int nth) { return count * ith / nth; }

// Each thread calls this, and the team must pass a barrier before bs_run_jobs.
bs_round bs_begin_round(const bs_plan * p, const bs_product * product, int64_t first_token, int tokens,
                        const bs_team * team);

// The first block of this thread's first job.
int64_t bs_first_block(const bs_round * r, const bs_team * team);

// `has_shifts` says if any of the round's states has one. Returns how many jobs this thread ran.
int64_t bs_run_jobs(bs_round r, bool has_shifts, const bs_team * team, bs_probe * probe);

// Some tiles of a round on this thread alone, for a plan that was made for a team of one.
void bs_run_tiles(const bs_plan * p, const bs_product * product, const int32_t * y_rows, int tokens, int64_t first_tile,
                  int64_t end_tile, bs_probe * probe);

// In gate.c. Each thread calls the first before the team's barrier, and the second after it, in place of bs_run_jobs.
void bs_choose_skipping(const bs_round * up, const int * open_percent, const bs_team * team);
int64_t bs_run_gated(bs_round gate, bs_round up, int * open_percent, const bs_team * team, bs_probe * probe);
void bs_see_gates(bs_gate * gate, const float * y, int64_t first_row, int rows);
