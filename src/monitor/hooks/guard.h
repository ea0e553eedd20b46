/* SPDX-License-Identifier: MIT */
/*
 * What the hooks have in common. They run underneath malloc, the loader and signal handlers.
 *
 * The hook of a call that can release pages marks the release as in progress, notifies the nodes,
 * makes the system call, and notifies them again. The first notification is for addresses that
 * another thread maps and looks up before the hook returns. The second is for what was pinned in
 * between. It is needed after a failure too, since the kernel may have done half of the work.
 */
#ifndef PD_MONITOR_HOOKS_GUARD_H
#define PD_MONITOR_HOOKS_GUARD_H

#include "monitor/hooks/arch.h"
#include "monitor/notify.h"
#include "monitor/userfaultfd/record.h"

/*
 * The kernel's defences against speculation clear the return predictor, so each frame that is open
 * across the system call costs a mispredicted branch. mmap() and munmap() have only one.
 */
#define PD_IN_ONE_FRAME inline __attribute__((always_inline))

/* Passes the call on: to an earlier copy of pindown if there is one, and else to the kernel. */
static PD_IN_ONE_FRAME long pd_make_call(const struct pd_call *call)
{
    pd_handler *const next = atomic_load_explicit(&pd_hooks.next, memory_order_relaxed);
    const long *const a = (const long *)call->args;
    return PD_UNLIKELY(next) ? next(call)
                             : pd_syscall_raw(call->nr, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* The same, for a call whose release is marked. */
static PD_IN_ONE_FRAME long pd_make_guarded_call(const struct pd_call *call)
{
    pd_test_point(PD_AT_HOOK_BEFORE);
    const long result = pd_make_call(call);
    pd_test_point(PD_AT_HOOK_CALLED);
    return result;
}

static inline struct pd_span pd_pages_of(uintptr_t addr, size_t len)
{
    return len ? pd_pages(pd_arch_untag(addr), len) : (struct pd_span){0, 0};
}

static inline struct pd_release pd_release_of(struct pd_span pages, enum pindown_cause cause,
                                              struct pd_signals *signals)
{
    return (struct pd_release){pages, cause, PINDOWN_RELEASE_HOOK, -1, signals, NULL, false};
}

static inline void pd_notify_before(struct pd_release release)
{
    release.flags |= PINDOWN_RELEASE_BEFORE;
    if (!pd_mutated(PD_MUTATION_NO_HOOK_BEFORE))
        pd_notify(&release);
}

/*
 * The second notification matters only to watches, and to nodes that were added since the first.
 * signals->held shows that the first reached a watch, since signals are blocked for its callback.
 * insertions is the index's count from before the first.
 */
static inline bool pd_must_notify_again(const struct pd_signals *signals, uint64_t insertions)
{
    return signals->held || pd_index_insertions() != insertions ||
           pd_mutated(PD_MUTATION_NO_HOOK_BEFORE);
}

/* certain: the call has succeeded, and is known to have released all of the pages. */
static inline void pd_notify_after(struct pd_release release, bool certain)
{
    release.flags |= certain ? PINDOWN_RELEASE_CERTAIN : 0;
    if (!pd_mutated(PD_MUTATION_NO_HOOK_AFTER))
        pd_notify(&release);
}

/* The kernel has handed these addresses out, so their old pages are gone, event or no event. */
static inline void pd_notify_handed_out(struct pd_release release)
{
    release.flags |= PINDOWN_RELEASE_CERTAIN;
    if (!pd_mutated(PD_MUTATION_NO_MAP_RESULT))
        pd_notify(&release);
    pd_uffd_forget_range(release.pages, release.signals);
}

/*
 * A hook is pd_guard_begin(), the call, and pd_guard_end(). So as not to wait for an event, it also
 * unregisters the pages first, by pd_uffd_remove_range() or, for a discard, pd_uffd_pause().
 */
struct pd_guard {
    struct pd_release release;
    unsigned mark;
};

static inline struct pd_guard pd_guard_begin(struct pd_release release)
{
    const struct pd_guard guard = {release, pd_in_progress_begin(release.pages)};
    pd_test_point(PD_AT_HOOK_MARKED);
    pd_notify_before(release);
    return guard;
}

static inline void pd_guard_end(const struct pd_guard *guard, bool certain)
{
    pd_notify_after(guard->release, certain);
    pd_test_point(PD_AT_HOOK_AFTER);
    pd_in_progress_end(guard->mark);
}

/* The hooks that have files of their own. If one blocks signals, its caller unblocks them. */
long pd_on_madvise(const struct pd_call *call, struct pd_signals *signals);
long pd_on_process_madvise(const struct pd_call *call, struct pd_signals *signals);
long pd_on_brk(const struct pd_call *call, struct pd_signals *signals);
long pd_on_mremap(const struct pd_call *call, struct pd_signals *signals);
long pd_on_shmat(const struct pd_call *call, struct pd_signals *signals);
long pd_on_shmdt(const struct pd_call *call, struct pd_signals *signals);
long pd_on_truncate(const struct pd_call *call, struct pd_signals *signals);

#endif
