/* SPDX-License-Identifier: MIT */
#include "monitor/unreaped.h"

#include "monitor/monitor.h"
#include "os/wiped.h"

enum { WORDS = (PD_MAX_OWNERS + 63) / 64 };

/* Each has a bit for each owner. */
struct unreaped {
    _Atomic uint64_t reported[WORDS], with_dead[WORDS];
};
static PD_WIPED(the_unreaped, struct unreaped);

static uint64_t bit_of(uint32_t owner)
{
    return UINT64_C(1) << owner % 64;
}

void pd_monitor_report_dead(uint32_t owner, bool report)
{
    struct unreaped *const unreaped = pd_wiped(&the_unreaped);
    if (report)
        atomic_fetch_or(&unreaped->reported[owner / 64], bit_of(owner));
    else
        atomic_fetch_and(&unreaped->reported[owner / 64], ~bit_of(owner));
}

void pd_note_dead(uint32_t owner)
{
    struct unreaped *const unreaped = pd_wiped(&the_unreaped);
    if (!(atomic_load(&unreaped->reported[owner / 64]) & bit_of(owner)))
        return;
    /* The bit comes first: whoever clears the alert reads the bits afterwards. */
    atomic_fetch_or(&unreaped->with_dead[owner / 64], bit_of(owner));
    if (!pd_alerts(PD_ALERT_UNREAPED))
        pd_alert_raise(PD_ALERT_UNREAPED);
}

void pd_monitor_take_reported(void (*visit)(const void *ctx, uint32_t owner), const void *ctx)
{
    struct unreaped *const unreaped = pd_wiped(&the_unreaped);
    pd_alert_clear(PD_ALERT_UNREAPED);
    for (uint32_t word = 0; word < WORDS; word++) {
        _Atomic uint64_t *const bits = &unreaped->with_dead[word];
        for (uint64_t left = atomic_load(bits) ? atomic_exchange(bits, 0) : 0; left;
             left &= left - 1)
            visit(ctx, 64 * word + (uint32_t)__builtin_ctzll(left));
    }
}
