/* SPDX-License-Identifier: MIT */
/*
 * What the hooks have in common. They run underneath malloc, the loader and signal handlers.
 *
 * A call that can release pages marks its range in flight, invalidates, makes the system call, and
 * invalidates again. The first time covers addresses that another thread maps and looks up before
 * we return; the second covers what was pinned in between, and is needed after a failure too, which
 * may have done half of its work.
 */
#ifndef PD_MONITOR_HOOKS_GUARD_H
#define PD_MONITOR_HOOKS_GUARD_H

#include "monitor/flight.h"
#include "monitor/hooks/arch.h"
#include "monitor/release.h"
#include "monitor/watched.h"

/*
 * The kernel's defences against speculation clear the return predictor, so each frame that is open
 * across the system call costs a mispredicted branch. mmap and munmap have only one.
 */
#define PD_IN_ONE_FRAME inline __attribute__((always_inline))

static PD_IN_ONE_FRAME long pd_make_call(const struct pd_call *call)
{
    pd_handler *const next = atomic_load_explicit(&pd_hooks.next, memory_order_relaxed);
    const long *const a = (const long *)call->args;
    return PD_UNLIKELY(next) ? next(call)
                             : pd_syscall_raw(call->nr, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static PD_IN_ONE_FRAME long pd_make_guarded_call(const struct pd_call *call)
{
    pd_step(PD_STEP_HOOK_BEFORE);
    const long result = pd_make_call(call);
    pd_step(PD_STEP_HOOK_CALLED);
    return result;
}

static inline struct pd_span pd_pages_of(uintptr_t addr, size_t len)
{
    return len ? pd_pages(pd_arch_untag(addr), len) : (struct pd_span){0, 0};
}

static inline struct pd_release pd_release_of(struct pd_span pages, enum pindown_cause cause,
                                              struct pd_signals *signals)
{
    return (struct pd_release){pages, cause, PINDOWN_RELEASE_HOOK, -1, signals, NULL};
}

static inline void pd_tell_before(struct pd_release release)
{
    release.flags |= PINDOWN_RELEASE_BEFORE;
    if (pd_defends(PD_DEFENCE_HOOK_BEFORE))
        pd_release(&release);
}

/*
 * After the call only watchers, for which signals are held, and new nodes have anything to learn.
 * insertions is the index's count from before pd_tell_before().
 */
static inline bool pd_has_more_to_tell(const struct pd_signals *signals, uint64_t insertions)
{
    return signals->held || pd_index_insertions() != insertions ||
           !pd_defends(PD_DEFENCE_HOOK_BEFORE);
}

static inline void pd_tell_after(struct pd_release release, bool certain)
{
    release.flags |= certain ? PINDOWN_RELEASE_CERTAIN : 0;
    if (pd_defends(PD_DEFENCE_HOOK_AFTER))
        pd_release(&release);
}

/* Whatever was here has gone, perhaps by a call whose event is still on its way. */
static inline void pd_tell_handed_out(struct pd_release release)
{
    release.flags |= PINDOWN_RELEASE_CERTAIN;
    if (pd_defends(PD_DEFENCE_MAP_RESULT))
        pd_release(&release);
    pd_watched_forget(release.pages, release.signals);
}

struct pd_guard {
    struct pd_release release;
    unsigned mark;
};

static inline struct pd_guard pd_guard_begin(struct pd_release release)
{
    const struct pd_guard guard = {release, pd_flight_begin(release.pages)};
    pd_step(PD_STEP_HOOK_MARKED);
    pd_tell_before(release);
    return guard;
}

static inline void pd_guard_end(const struct pd_guard *guard, bool certain)
{
    pd_tell_after(guard->release, certain);
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(guard->mark);
}

/* The hooks that have files of their own. The caller lets the signals through afterwards. */
long pd_on_madvise(const struct pd_call *call, struct pd_signals *signals);
long pd_on_process_madvise(const struct pd_call *call, struct pd_signals *signals);
long pd_on_brk(const struct pd_call *call, struct pd_signals *signals);
long pd_on_mremap(const struct pd_call *call, struct pd_signals *signals);
long pd_on_shmat(const struct pd_call *call, struct pd_signals *signals);
long pd_on_shmdt(const struct pd_call *call, struct pd_signals *signals);

#endif
