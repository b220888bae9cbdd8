// Comes before a kernel file of the user's own, and turns its BS_KERNEL entry into what plug_ins.c looks for.
#pragma once

#include "../kernels/rows.h"
#include "catalog.h"

#define BS_KERNEL(id, ...)                                                                                             \
    static const bs_functions id##_kernel;                                                                             \
    const char bs_entry_text[] = #__VA_ARGS__;                                                                         \
    const bs_plug_in bs_this_plug_in = { &id##_kernel, { __VA_ARGS__ } };
