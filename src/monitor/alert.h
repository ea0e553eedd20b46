/* SPDX-License-Identifier: MIT */
/* The one cache line of the monitor that every hit reads. */
#ifndef PD_MONITOR_ALERT_H
#define PD_MONITOR_ALERT_H

#include "os/memory.h"

/* Any of these sends every get off its fast path. */
enum {
    PD_ALERT_DRAINING = 1,       /* the event thread may have read events, and not applied them */
    PD_ALERT_HOOKS_SUSPECT = 2,  /* somebody has touched libc's code since the last self-test */
    PD_ALERT_HOOKS_BYPASSED = 4, /* brk(), the loader or the allocator gets past the hooks */
    PD_ALERT_HOOKS_BROKEN = 8,   /* a call that must be hooked is not */
    PD_ALERT_EVENTS_LOST = 16,   /* the program has closed the userfaultfd */
    PD_ALERT_HOOKS_IN_TEST = 32, /* the hooks' self-test is running */
    PD_ALERT_FENCE = 64,         /* membarrier() is refused, so gets and puts need fences */
    PD_ALERT_UNREAPED = 128,     /* see pd_monitor_report_dead() */

    PD_ALERTS_OF_HOOKS = PD_ALERT_HOOKS_SUSPECT | PD_ALERT_HOOKS_BYPASSED | PD_ALERT_HOOKS_BROKEN,
};

struct pd_alert_line {
    _Alignas(PD_LINE) _Atomic uint32_t bits;
    /*
     * The canary is the start of munmap(), which every library with memory hooks overwrites. Its
     * value is the bytes that were there at the last self-test.
     */
    _Atomic uint32_t canary_value;
    const void *_Atomic canary;
};
/* A plain variable, to spare a hit one load. A fork does not wipe it, so client.c resets it. */
extern struct pd_alert_line pd_alert __attribute__((visibility("hidden")));

/* Those of the given alerts that are raised. */
static inline uint32_t pd_alerts(uint32_t which)
{
    return atomic_load(&pd_alert.bits) & which;
}

static inline void pd_alert_raise(uint32_t which)
{
    atomic_fetch_or(&pd_alert.bits, which);
}

static inline void pd_alert_clear(uint32_t which)
{
    atomic_fetch_and(&pd_alert.bits, ~which);
}

/* Not zero if munmap() has been patched since the self-test. */
static inline uint32_t pd_canary_change(void)
{
    uint32_t code;
    __builtin_memcpy(&code, atomic_load_explicit(&pd_alert.canary, memory_order_relaxed),
                     sizeof code);
    return code ^ atomic_load_explicit(&pd_alert.canary_value, memory_order_relaxed);
}

#endif
