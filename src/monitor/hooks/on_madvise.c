/* SPDX-License-Identifier: MIT */
/* The hooks on madvise() and process_madvise(). */
#include <sys/mman.h>
#include <sys/uio.h>

#include "monitor/files.h"
#include "monitor/hooks/guard.h"
#include "monitor/hooks/hooks.h"
#include "os/huge_pages.h"

/* The kernel's numbers, which not every libc's headers have. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23, DONTNEED_LOCKED = 24, COLLAPSE = 25 };
enum { GUARD_INSTALL = 102, GUARD_REMOVE = 103, MAX_IOVECS = 1024 };

struct lazy_frees {
    _Atomic uint32_t begun, ended;
};
static PD_WIPED(the_lazy_frees, struct lazy_frees);

static struct lazy_frees *lazy_frees(void)
{
    return pd_wiped(&the_lazy_frees);
}

uint32_t pd_hooks_lazy_frees_begun(void)
{
    return atomic_load(&lazy_frees()->begun);
}

uint32_t pd_hooks_lazy_frees_ended(void)
{
    return atomic_load(&lazy_frees()->ended);
}

/* Unknown advice counts as destructive. Reclaim, merging and collapsing spare pinned pages. */
static bool keeps_pages(int advice)
{
    return (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) ||
           (advice >= MADV_DONTFORK && advice <= POPULATE_WRITE) || advice == COLLAPSE ||
           advice == GUARD_REMOVE;
}

static bool surely_discards(int advice)
{
    return advice == MADV_DONTNEED || advice == DONTNEED_LOCKED || advice == MADV_REMOVE ||
           advice == GUARD_INSTALL;
}

static struct pd_span pages_in(const struct iovec *range)
{
    return pd_pages_of((uintptr_t)range->iov_base, range->iov_len);
}

static struct pd_release advice_on(struct pd_span pages, int advice, struct pd_signals *signals)
{
    struct pd_release release = pd_release_of(pages, PINDOWN_CAUSE_MADVISE, signals);
    release.advice = advice;
    return release;
}

/* Makes the call with the pages off our userfaultfd. The caller has marked their release. */
static PD_IN_ONE_FRAME long call_paused(const struct pd_call *call, struct pd_span pages,
                                        struct pd_signals *signals)
{
    struct pd_pause pause = {0};
    pd_uffd_pause(pages, &pause, signals);
    const long result = pd_make_guarded_call(call);
    if (!pd_uffd_resume(&pause, signals))
        pd_notify_mappings(pages);
    return result;
}

static long discard(const struct pd_call *call, const struct iovec *ranges, size_t count,
                    int advice, struct pd_signals *signals)
{
    /* Removing shared pages takes them from every other mapping too. */
    const bool aliases = advice == MADV_REMOVE;
    const unsigned mark = count == 1 && !aliases ? pd_in_progress_begin(pages_in(ranges))
                                                 : pd_in_progress_begin_everywhere();
    pd_test_point(PD_AT_HOOK_MARKED);
    if (advice == MADV_FREE)
        atomic_fetch_add(&lazy_frees()->begun, 1);
    const uint64_t insertions = pd_index_insertions();
    for (size_t i = 0; i < count; i++)
        pd_notify_before(advice_on(pages_in(&ranges[i]), advice, signals));
    const long result =
        count == 1 ? call_paused(call, pages_in(ranges), signals) : pd_make_guarded_call(call);

    /* Success means that our own pages went: the kernel discards none in another process. */
    const bool certain = surely_discards(advice) && result >= 0;
    for (size_t i = 0; i < count && pd_must_notify_again(signals, insertions); i++)
        pd_notify_after(advice_on(pages_in(&ranges[i]), advice, signals), certain);
    for (size_t i = 0; i < count && aliases; i++)
        pd_notify_aliases(pages_in(&ranges[i]), signals);
    if (advice == MADV_FREE)
        atomic_fetch_add(&lazy_frees()->ended, 1);
    pd_test_point(PD_AT_HOOK_AFTER);
    pd_in_progress_end(mark);
    return result;
}

/*
 * MADV_COLLAPSE fails where a userfaultfd is registered and some pages are missing, so this tries
 * again without ours. Meanwhile no event reports a release there, so the nodes are invalidated.
 */
static long collapse(const struct pd_call *call, const struct iovec *range,
                     struct pd_signals *signals)
{
    const long result = pd_make_call(call);
    /* Only whole huge pages are collapsed, and to split a mapping inside one would break it up. */
    const uintptr_t mask = pd_transparent_huge_page() - 1;
    const struct pd_span asked = pages_in(range);
    const struct pd_span pages = {pd_round_out(asked.start, 0, mask).end, asked.end & ~mask};
    if ((result != -EBUSY && result != -EINVAL) || !pd_uffd_overlaps(pages))
        return result;
    const struct pd_guard guard = pd_guard_begin(advice_on(pages, COLLAPSE, signals));
    const long again = call_paused(call, pages, signals);
    pd_guard_end(&guard, false);
    return again;
}

static long advise(const struct pd_call *call, const struct iovec *range, int advice,
                   struct pd_signals *signals)
{
    if (advice == COLLAPSE)
        return collapse(call, range, signals);
    return keeps_pages(advice) ? pd_make_call(call) : discard(call, range, 1, advice, signals);
}

long pd_on_madvise(const struct pd_call *call, struct pd_signals *signals)
{
    const struct iovec range = {(void *)call->args[0], call->args[1]};
    return advise(call, &range, (int)call->args[2], signals);
}

/*
 * A pause takes one range, so a list with registered pages is split into one call for each range.
 * That gives the same result only if the kernel would neither refuse the list nor cut it short.
 */
static bool goes_one_by_one(const struct iovec *ranges, size_t count)
{
    const size_t most = INT32_MAX & ~pd_page_mask();
    size_t total = 0;
    bool registered = false;
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].iov_len > most - total || (intptr_t)ranges[i].iov_base < 0)
            return false;
        total += ranges[i].iov_len;
        registered = registered || pd_uffd_overlaps(pages_in(&ranges[i]));
    }
    return registered;
}

/* As in the kernel, a range that fails ends the call, which is an error if no bytes were done. */
static long advise_one_by_one(struct pd_call call, const struct iovec *ranges, size_t count,
                              int advice, struct pd_signals *signals)
{
    long total = 0;
    call.args[2] = 1;
    for (size_t i = 0; i < count; i++) {
        if (i && !ranges[i].iov_len)
            continue;
        call.args[1] = (uintptr_t)&ranges[i];
        const long result = advise(&call, &ranges[i], advice, signals);
        if (result < 0)
            return total ? total : result;
        total += result;
    }
    return total;
}

long pd_on_process_madvise(const struct pd_call *call, struct pd_signals *signals)
{
    const struct iovec *const ranges = (const struct iovec *)call->args[1];
    const size_t count = call->args[2];
    const int advice = (int)call->args[3];
    if ((keeps_pages(advice) && advice != COLLAPSE) || count == 0 || count > MAX_IOVECS)
        return pd_make_call(call);
    /* A bad pointer must give the kernel's EFAULT, not our crash. */
    const struct pd_span list = pd_pages_of(call->args[1], count * sizeof *ranges);
    const bool readable =
        pd_syscall_sure(SYS_madvise, list.start, pd_span_len(list), POPULATE_READ) == 0;
    if (readable && (count == 1 || goes_one_by_one(ranges, count)))
        return advise_one_by_one(*call, ranges, count, advice, signals);
    if (advice == COLLAPSE)
        return pd_make_call(call);
    if (readable)
        return discard(call, ranges, count, advice, signals);
    const struct pd_guard guard =
        pd_guard_begin(pd_release_of(pd_pages(0, SIZE_MAX), PINDOWN_CAUSE_UNKNOWN, signals));
    const long result = pd_make_guarded_call(call);
    pd_guard_end(&guard, false);
    return result;
}
