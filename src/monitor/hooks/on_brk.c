/* SPDX-License-Identifier: MIT */
/* The hook on brk(), and the wrappers around another library's brk() and sbrk(). */
#include "monitor/hooks/calls.h"
#include "monitor/hooks/guard.h"

/* Where libc takes the break to be; sbrk() counts from there. NULL until the first call. */
#pragma weak __curbrk
extern void *__curbrk;

struct change {
    uintptr_t old_end, new_end;
    struct pd_guard shrink; /* only if the heap shrinks */
};

static uintptr_t kernels_break(void)
{
    return (uintptr_t)pd_syscall_sure(SYS_brk, 0);
}

static struct change begin_change(uintptr_t wanted, struct pd_signals *signals)
{
    struct change change = {.old_end = pd_pages(0, kernels_break()).end,
                            .new_end = pd_pages(0, wanted).end};
    if (change.new_end < change.old_end) {
        const struct pd_span freed = {change.new_end, change.old_end};
        change.shrink = pd_guard_begin(pd_release_of(freed, PINDOWN_CAUSE_BRK, signals));
        pd_uffd_remove_range(freed, signals);
    }
    return change;
}

static void end_change(const struct change *change, bool done, struct pd_signals *signals)
{
    if (change->new_end < change->old_end) {
        pd_guard_end(&change->shrink, done);
    } else if (done && change->new_end > change->old_end) {
        const struct pd_span grown = {change->old_end, change->new_end};
        pd_notify_handed_out(pd_release_of(grown, PINDOWN_CAUSE_BRK, signals));
        pd_uffd_extend_range(grown, signals);
    }
}

long pd_on_brk(const struct pd_call *call, struct pd_signals *signals)
{
    if (call->args[0] == 0)
        return pd_make_call(call);
    const struct change change = begin_change(call->args[0], signals);
    const long result = pd_make_guarded_call(call);
    end_change(&change, (unsigned long)result == call->args[0], signals);
    return result;
}

int pd_around_brk(void *addr, int (*theirs)(void *addr))
{
    if (!addr || !atomic_load(&pd_hook_mode()->active))
        return theirs(addr);
    struct pd_signals signals = {0};
    const struct change change = begin_change((uintptr_t)addr, &signals);
    const int result = theirs(addr);
    end_change(&change, kernels_break() == (uintptr_t)addr, &signals);
    pd_allow_signals(&signals);
    return result;
}

void *pd_around_sbrk(intptr_t increment, void *(*theirs)(intptr_t increment))
{
    if (!increment || !atomic_load(&pd_hook_mode()->active))
        return theirs(increment);
    const uintptr_t wanted =
        (__curbrk ? (uintptr_t)__curbrk : kernels_break()) + (uintptr_t)increment;
    struct pd_signals signals = {0};
    const struct change change = begin_change(wanted, &signals);
    void *const result = theirs(increment);
    end_change(&change, kernels_break() == wanted, &signals);
    pd_allow_signals(&signals);
    return result;
}
