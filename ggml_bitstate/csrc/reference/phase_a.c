#include "phase_a.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int state_of(uint8_t code) { return code & 127; }
static int sign_of(uint8_t code) { return state_of(code) == 0 ? 0 : code & 128 ? -1 : 1; }

double ref_dot(const int8_t * t, const double * x, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) {
        sum += t[i] * x[i];
    }
    return sum;
}

double ref_decode(uint8_t code) { return sign_of(code) * exp2((state_of(code) - 74) / 8.0); }

uint8_t ref_encode(double x) {
    const double state = x == 0 ? 0 : fmin(rint(8 * log2(fabs(x))) + 74, 127);
    return state < 1 ? 0 : (uint8_t) ((int) state | (x < 0 ? 128 : 0));
}

void ref_phases_direct(const int8_t * t, const uint8_t * code, int n, int64_t a[8]) {
    memset(a, 0, 8 * sizeof *a);
    for (int i = 0; i < n; i++) {
        a[code[i] & 7] += t[i] * sign_of(code[i]) * (1 << (state_of(code[i]) >> 3));
    }
}

// Up to 64 lanes as masks.
typedef struct {
    uint64_t nonzero, negative, state[128];
} tile;

static tile tile_of(const int8_t * t, const uint8_t * code, int n) {
    tile m = { .nonzero = 0 };
    for (int i = 0; i < n && i < 64; i++) {
        const uint64_t lane = (uint64_t) 1 << i;
        if (t[i] && state_of(code[i])) {
            m.nonzero |= lane;
        }
        if ((t[i] < 0) != (code[i] >> 7)) {
            m.negative |= lane;
        }
        m.state[state_of(code[i])] |= lane;
    }
    return m;
}

void ref_phases_tile64(const int8_t * t, const uint8_t * code, int n, int64_t a[8]) {
    memset(a, 0, 8 * sizeof *a);
    for (int first = 0; first < n; first += 64) {
        const tile m = tile_of(t + first, code + first, n - first);
        for (int phase = 0; phase < 8; phase++) {
            uint64_t selector = 0;
            for (int band = 0; band < 16; band++) {
                selector |= m.state[8 * band + phase];
            }
            for (int i = 0; i < 64; i++) {
                if (!((selector & m.nonzero) >> i & 1)) {
                    continue;
                }
                const int payload = 1 << (state_of(code[first + i]) >> 3);
                a[phase] += m.negative >> i & 1 ? -payload : payload;
            }
        }
    }
}

void ref_histogram(const int8_t * t, const uint8_t * code, int n, int64_t population[128]) {
    memset(population, 0, 128 * sizeof *population);
    for (int first = 0; first < n; first += 64) {
        const tile m = tile_of(t + first, code + first, n - first);
        for (int s = 1; s < 128; s++) {
            const uint64_t lanes = m.state[s] & m.nonzero;
            population[s] += __builtin_popcountll(lanes) - 2 * __builtin_popcountll(lanes & m.negative);
        }
    }
}

void ref_phases_from_histogram(const int64_t population[128], int64_t a[8]) {
    memset(a, 0, 8 * sizeof *a);
    for (int s = 1; s < 128; s++) {
        a[s & 7] += population[s] * (1 << (s >> 3));
    }
}

double ref_materialise(const int64_t a[8]) {
    double sum = 0;
    for (int p = 0; p < 8; p++) {
        sum += (double) a[p] * exp2((p - 2) / 8.0);
    }
    return sum / 512;
}

int16_t ref_q9_6(double s) { return (int16_t) fmax(INT16_MIN, fmin(INT16_MAX, rint(64 * s))); }

void ref_product_states(const int8_t * t, const uint8_t * code, uint8_t scale, int n, uint8_t * product,
                        int events[2]) {
    events[0] = events[1] = 0;
    for (int i = 0; i < n; i++) {
        product[i] = 0;
        if (!t[i] || !state_of(code[i]) || !state_of(scale)) {
            continue;
        }
        const int state = state_of(code[i]) + state_of(scale) - 74;
        const int sign = (code[i] ^ scale ^ (t[i] < 0 ? 128 : 0)) & 128;
        events[0] += state > 127;
        events[1] += state < 1;
        if (state >= 1) {
            product[i] = (uint8_t) (sign | (state > 127 ? 127 : state));
        }
    }
}

ref_lns ref_lns_add(ref_lns a, ref_lns b, int bits) {
    if (!a.sign || !b.sign) {
        return a.sign ? a : b;
    }
    if (a.lam < b.lam) {
        return ref_lns_add(b, a, bits);
    }
    if (a.lam == b.lam && a.sign != b.sign) {
        return (ref_lns){ 0, 0 };
    }
    const double band = 8 << bits, ratio = exp2((double) (b.lam - a.lam) / band);
    return (ref_lns){ a.sign, a.lam + llrint(band * log2(1 + a.sign * b.sign * ratio)) };
}

ref_lns ref_lns_fold(int state, int64_t population, int bits) {
    if (!population) {
        return (ref_lns){ 0, 0 };
    }
    return (ref_lns){ population < 0 ? -1 : 1,
                      (state << bits) + llrint((8 << bits) * log2((double) llabs(population))) };
}

static ref_lns balanced_sum(ref_lns * values, int n, int bits) {
    for (int step = 1; step < n; step *= 2) {
        for (int i = 0; i + step < n; i += 2 * step) {
            values[i] = ref_lns_add(values[i], values[i + step], bits);
        }
    }
    return n ? values[0] : (ref_lns){ 0, 0 };
}

ref_lns ref_lns_reduce(const int64_t population[128], const uint8_t present[128], int bits) {
    ref_lns phases[8];
    for (int phase = 0; phase < 8; phase++) {
        ref_lns bands[16];
        int n = 0;
        for (int s = phase; s < 128; s += 8) {
            if (present[s]) {
                bands[n++] = ref_lns_fold(s, population[s], bits);
            }
        }
        phases[phase] = balanced_sum(bands, n, bits);
    }
    return balanced_sum(phases, 8, bits);
}
