// The brief's LNS8 (section 3). A code is S1|E4|L3: a sign, and a state of 8 * band + phase. State 0 is zero, and any
// other has the magnitude 2^-9 * 2^band * F[phase].
#pragma once

#include "../core/common.h"

enum {
    PHASE_BITS = 3,
    PHASES = 1 << PHASE_BITS,
    BAND_BITS = 4,
    CODE_BANDS = 1 << BAND_BITS,
    SIGN_BIT = PHASE_BITS + BAND_BITS,
    CODE_SIGN = 1 << SIGN_BIT,
    TOP_STATE = CODE_SIGN - 1,
    STATE_OF_ONE = 74,
    PAYLOAD_OF_ONE = 512,  // the brief's 2^9
};

// F[p] = 2^((p - 2) / 8).
static const float F_FLOAT[PHASES] = { 0.8408964153f, 0.9170040432f, 1.0f,          1.0905077327f,
                                       1.1892071150f, 1.2968395547f, 1.4142135624f, 1.5422108254f };

// The same times F_ONE, the 16-bit factor that rounds all eight best (to 7e-6).
enum { F_ONE = 20132 };
static const int16_t F_FIXED[PHASES] = { 16929, 18461, 20132, 21954, 23941, 26108, 28471, 31048 };

BS_INLINE uint8_t state_of(uint8_t code) { return code & TOP_STATE; }
BS_INLINE int phase_of(uint8_t code) { return code & (PHASES - 1); }
BS_INLINE int band_of(uint8_t code) { return state_of(code) >> PHASE_BITS; }

// What the code adds to its phase's integer: sign * 2^band.
BS_INLINE int32_t payload_of(uint8_t code) {
    return state_of(code) ? (code & CODE_SIGN ? -1 : 1) * (1 << band_of(code)) : 0;
}
