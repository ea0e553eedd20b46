/* SPDX-License-Identifier: MIT */
/* The hooks on madvise() and process_madvise(). */
#include <sys/mman.h>
#include <sys/uio.h>

#include "monitor/hooks/guard.h"
#include "os/huge_pages.h"

/* The kernel's numbers, which not every libc's headers have. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23, DONTNEED_LOCKED = 24, COLLAPSE = 25 };
enum { GUARD_INSTALL = 102, GUARD_REMOVE = 103, MAX_IOVECS = 1024 };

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

/* Makes the call with our watch off the pages, which the caller has marked in flight. */
static PD_IN_ONE_FRAME long call_unwatched(const struct pd_call *call, struct pd_span pages,
                                           struct pd_signals *signals)
{
    struct pd_pause pause = {0};
    pd_watched_pause(pages, &pause, signals);
    const long result = pd_make_guarded_call(call);
    if (!pd_watched_resume(&pause, signals))
        pd_release_mappings(pages);
    return result;
}

static long discard(const struct pd_call *call, const struct iovec *ranges, size_t count,
                    int advice, struct pd_signals *signals)
{
    struct pd_state *const state = pd_state();
    /* Removing shared pages takes them from every other mapping too. */
    const bool aliases = advice == MADV_REMOVE;
    const unsigned mark =
        count == 1 && !aliases ? pd_flight_begin(pages_in(ranges)) : pd_flight_begin_everywhere();
    pd_step(PD_STEP_HOOK_MARKED);
    if (advice == MADV_FREE)
        atomic_fetch_add(&state->lazy_frees_begun, 1);
    const uint64_t insertions = pd_index_insertions();
    for (size_t i = 0; i < count; i++)
        pd_tell_before(advice_on(pages_in(&ranges[i]), advice, signals));
    const long result =
        count == 1 ? call_unwatched(call, pages_in(ranges), signals) : pd_make_guarded_call(call);

    /* process_madvise may have been aimed at another process, where it cannot discard. */
    const bool certain = surely_discards(advice) && result >= 0;
    for (size_t i = 0; i < count && pd_has_more_to_tell(signals, insertions); i++)
        pd_tell_after(advice_on(pages_in(&ranges[i]), advice, signals), certain);
    if (aliases && atomic_load(&state->aliased))
        pd_release_matching(PD_NODE_ALIASED | PD_NODE_HEARS, PD_NODE_ALIASED | PD_NODE_HEARS);
    if (advice == MADV_FREE)
        atomic_fetch_add(&state->lazy_frees_ended, 1);
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(mark);
    return result;
}

/*
 * The kernel will not fill in the missing pages of a huge one under a userfaultfd, so try again
 * without ours. Nothing then reports a release made without libc, so entries there have to end.
 */
static long collapse(const struct pd_call *call, const struct iovec *range,
                     struct pd_signals *signals)
{
    const long result = pd_make_call(call);
    /* Only whole huge pages are collapsed, and to split a mapping inside one would break it up. */
    const uintptr_t mask = pd_transparent_huge_page() - 1;
    const struct pd_span asked = pages_in(range);
    const struct pd_span pages = {pd_round_out(asked.start, 0, mask).end, asked.end & ~mask};
    if ((result != -EBUSY && result != -EINVAL) || !pd_watched_overlaps(pages))
        return result;
    const struct pd_guard guard = pd_guard_begin(advice_on(pages, COLLAPSE, signals));
    const long again = call_unwatched(call, pages, signals);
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

/* Whether some range is watched, and the kernel would take the list as it is, with no cut. */
static bool goes_one_by_one(const struct iovec *ranges, size_t count)
{
    const size_t most = INT32_MAX & ~pd_page_mask();
    size_t total = 0;
    bool watched = false;
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].iov_len > most - total || (intptr_t)ranges[i].iov_base < 0)
            return false;
        total += ranges[i].iov_len;
        watched = watched || pd_watched_overlaps(pages_in(&ranges[i]));
    }
    return watched;
}

/* The kernel, too, stops at the first range that fails, and reports that only if it is the first.
 */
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
