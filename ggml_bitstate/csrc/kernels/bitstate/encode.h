// Activation encoders, one group at a time. The loops are written for the compiler to vectorise; they use no operation
// that rounds differently on another instruction set.
#pragma once

// 127 + round(8 log2 |v|), by comparing the mantissa with 2^((i + 1/2) / 8). `rounded` gets the value of that code.
BS_INLINE vint nearest_code(vfloat v, vfloat * rounded) {
    static const int32_t EDGE[8] = { 0x05aac3, 0x11c3d3, 0x1ef532, 0x2d583e, 0x3d08a3, 0x4e248c, 0x60ccde, 0x75257d };
    static const int32_t STEP[9] = { 0, 0x0b95c2, 0x1837f0, 0x25fed7, 0x3504f3, 0x45672a, 0x5744fd, 0x6ac0c7, 0x800000 };
    const vint bits = (vint) v, mantissa = bits & 0x7fffff;
    vint code = ((shift_down(bits, 23) & 255) - 127) * 8 + 127, value = bits ^ mantissa;
    BS_UNROLL for (int i = 0; i < 8; i++) {
        const vint above = mantissa > EDGE[i];
        code -= above;
        value += above & (STEP[i + 1] - STEP[i]);
    }
    *rounded = (vfloat) value;
    return code;
}

BS_INLINE vint signed_code(vint code, vfloat v, int floor) { return (code | (shift_down((vint) v, 24) & 128)) & (code >= floor); }

// The gain puts the group's peak on code 127, so nothing saturates. Codes under LNS8_FLOOR (1/245 of the peak) become
// zero. A rounding error is at most 4.4% of the peak, which is code 91; those in the top `bands` bands from there get a
// second term.
BS_INLINE void encode_terms(const float * x, int bands, bs_codes * out) {
    const float peak = peak_of(x, BS_GROUP);
    out->gain = peak * 0x1.4bfdaep-7f;   // 2^((74 - 127) / 8)
    out->underflows = 0;
    memset(out->code, 0, sizeof out->code);
    if (!(peak > 0)) return;
    int32_t wide[2 * BS_GROUP];
    vint lost = { 0 };
    for (int j = 0; j < BS_GROUP; j += LANES) {
        const vfloat input = (vfloat) load(x + j), v = input / peak;
        vfloat rounded;
        const vint first = signed_code(nearest_code(v, &rounded), v, LNS8_FLOOR);
        store(wide + j, first);
        lost -= (first == 0) & (input != 0);
        if (bands) {
            const vfloat error = v - rounded;
            const int floor = BS_MAX(LNS8_FLOOR, 96 - 8 * bands);
            store(wide + BS_GROUP + j, signed_code(nearest_code(error, &rounded), error, floor));
        }
    }
    for (int j = 0; j < (bands ? 2 : 1) * BS_GROUP; j++) out->code[j] = (uint8_t) wide[j];
    for (int lane = 0; lane < LANES; lane++) out->underflows += lost[lane];
}

static void encode_lns8(const float * x, int dial, bs_codes * out) {
    (void) dial;
    encode_terms(x, 0, out);
}

static void encode_fine(const float * x, int bands, bs_codes * out) { encode_terms(x, bands, out); }

static void encode_int8(const float * restrict x, int dial, bs_codes * restrict out) {
    (void) dial;
    const float peak = peak_of(x, BS_GROUP);
    out->gain = peak / 127;
    out->underflows = 0;
    memset(out->code, 0, sizeof out->code);
    if (!(peak > 0)) return;
    for (int j = 0; j < BS_GROUP; j++) {
        out->code[j] = (uint8_t) bits_of(x[j] / peak * 127 + 0x1.8p23f);   // the sum rounds to an integer
    }
}
