// From a group of activations to a kernel's state.
//
// Kernels multiply a group's gain by small constants and by fp16 scales before it meets their sums, and the float
// kernels sum before they scale. Near either end of float's range that would underflow or overflow. So such a group is
// shifted to the middle by a power of two, and its products are shifted back.
#include "floats.h"
#include "plan.h"

#define FAINT_PEAK 0x1p-73f
#define HUGE_PEAK 0x1p100f
enum { SHIFT = 80 };

static int shift_for(float peak) {
    if (peak > 0 && peak < FAINT_PEAK) {
        return SHIFT;
    }
    return peak > HUGE_PEAK ? -SHIFT : 0;
}

// Every encoder's gain is about a hundredth of the peak, so it can vouch for the peak without another pass over x.
static bool is_ordinary(float gain) { return gain > FAINT_PEAK && gain < HUGE_PEAK / 1024; }

void bs_prepare(const bs_plan * p, const float * x, int group, size_t item, bs_probe * probe) {
    char * state = p->states + item * p->state_bytes;
    float copy[BS_GROUP];
    x += group * BS_GROUP;
    if (BS_GROUP * (group + 1) > p->m->cols) {
        memset(copy, 0, sizeof copy);
        x = memcpy(copy, x, HALF_GROUP * sizeof(float));
    }
    bs_codes codes;
    if (p->encode) {
        p->encode(x, &p->m->config, NULL, &codes);
    }
    const int shift = p->encode && is_ordinary(codes.gain) ? 0 : shift_for(peak_of(x, BS_GROUP));
    p->shifts[item] = (int8_t) shift;
    if (shift) {
        for (int j = 0; j < BS_GROUP; j++) {
            copy[j] = ldexpf(x[j], shift);
        }
        x = copy;
        if (p->encode) {
            p->encode(x, &p->m->config, NULL, &codes);
        }
    }
    if (!p->encode) {
        memcpy(state, x, sizeof copy);
        return;
    }
    bs_lap(probe, BS_ENCODE);
    p->f->build(&codes, state);
    bs_lap(probe, BS_BUILD);
}

// A wide form needs no shifts: it divides by the peak here, and multiplies by it in double precision.
void bs_prepare_wide(const bs_plan * p, const float * x, bs_range range, int step, size_t item, bs_fetcher * fetcher,
                     bs_probe * probe) {
    const int first = bs_step_start(p, step), groups = bs_step_start(p, step + 1) - first;
    char * state = p->states + item * p->state_bytes;
    bs_codes codes[MOST_RUN_GROUPS];
    for (int g = 0; g < groups; g++) {
        p->encode(x + (first + g) * BS_GROUP, &p->m->config, &range, codes + g);
    }
    p->shifts[item] = 0;
    bs_lap(probe, BS_ENCODE);
    bs_build(p, codes, groups, state, fetcher);
    bs_lap(probe, BS_BUILD);
}

void bs_run_shifted(const bs_plan * p, const bs_call * whole, size_t item) {
    bs_call call = *whole;
    _Alignas(BS_ALIGN) float shifted[MAX_TILE_ROWS];
    const int tokens = call.tokens, rows = p->m->tile_rows;
    float * y = call.y;
    call.tokens = 1;
    for (int t = 0; t < tokens; t++) {
        call.shift = p->shifts[item + (size_t) t];
        const int shift = p->f->takes_whole_rows ? 0 : call.shift;
        call.y = shift ? memset(shifted, 0, sizeof shifted) : y;
        bs_run(p, &call);
        for (int row = 0; shift && row < rows; row++) {
            y[row] += ldexpf(shifted[row], -shift);
        }
        y += rows;
        call.states += p->state_bytes;
    }
}
