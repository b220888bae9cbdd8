// The brief's Phase A in scalar C, written to be evidently right. ggml_bitstate/reference has the same in numpy.
// `t` is trits in {-1, 0, +1}; `code` is LNS8 as S1|E4|L3, where magnitude 0 is zero and 74 is 1.0.
#pragma once

#include <stdint.h>

// cffi: begin
double ref_dot(const int8_t * t, const double * x, int n);
double ref_decode(uint8_t code);
uint8_t ref_encode(double x);  // nearest in the log domain; saturates at 127, underflows to 0

void ref_phases_direct(const int8_t * t, const uint8_t * code, int n, int64_t a[8]);
void ref_phases_tile64(const int8_t * t, const uint8_t * code, int n, int64_t a[8]);
void ref_histogram(const int8_t * t, const uint8_t * code, int n, int64_t population[128]);
void ref_phases_from_histogram(const int64_t population[128], int64_t a[8]);
double ref_materialise(const int64_t a[8]);
int16_t ref_q9_6(double s);  // saturates

// Generic product states: the scale's code is added before the split into phase and band. A product past code 127
// saturates and one under code 1 becomes zero; events[0] and events[1] count them.
void ref_product_states(const int8_t * t, const uint8_t * code, uint8_t scale, int n, uint8_t * product, int events[2]);

// sign * 2^((lam / 2^bits - 74) / 8); sign 0 is zero.
typedef struct ref_lns {
    int sign;
    int64_t lam;
} ref_lns;

ref_lns ref_lns_add(ref_lns a, ref_lns b, int bits);
ref_lns ref_lns_fold(int state, int64_t population, int bits);
ref_lns ref_lns_reduce(const int64_t population[128], const uint8_t present[128], int bits);
// cffi: end
