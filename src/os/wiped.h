/* SPDX-License-Identifier: MIT */
/*
 * State that belongs to one module and is zero again in a forked child, even after a raw clone().
 * A static variable cannot be that, since MADV_WIPEONFORK needs an anonymous mapping. So a module
 * declares a pointer and a size, and the linker gathers these declarations in one section:
 *
 *     static PD_WIPED(wiped, struct counters);
 *     struct counters *const counters = pd_wiped(&wiped);
 */
#ifndef PD_OS_WIPED_H
#define PD_OS_WIPED_H

#include "os/memory.h"

/* Aligned to its size, so that the linker leaves no gap between two. */
struct pd_wiped {
    _Alignas(2 * sizeof(void *)) void *_Atomic memory;
    size_t size;
};

#define PD_WIPED(name, type)                                                                       \
    struct pd_wiped name __attribute__((section("pindown_wiped"), used)) = {.size = sizeof(type)}

/* Gives every module its state, each on cache lines of its own. Does nothing the second time. */
int pd_wiped_init(void);

/* Valid after pd_wiped_init(), which runs before any hook is installed or any client exists. */
static inline void *pd_wiped(const struct pd_wiped *wiped)
{
    return atomic_load_explicit(&wiped->memory, memory_order_relaxed);
}

#endif
