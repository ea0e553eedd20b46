/* SPDX-License-Identifier: MIT */
/*
 * Releases in progress: the ranges of hooked calls that have begun and not ended. A node that
 * overlaps one must not be published, or this could happen:
 *
 *     hook                               miss
 *     mark the range; invalidate
 *                                        insert the node; pin the old pages
 *     system call
 *                                        (publish)
 *                                        (hit on the old pages)
 *     invalidate; clear the mark
 *
 * The common functions are inline: every munmap() runs them, and a call is slow right after a
 * system call.
 */
#ifndef PD_RANGES_IN_PROGRESS_H
#define PD_RANGES_IN_PROGRESS_H

#include "os/wiped.h"

/* A mark is an index into the marked ranges, or else this one, which stands for every address. */
enum { PD_MARKS = 64, PD_MARK_EVERYWHERE = PD_MARKS };
/* Set in the end of a range, which is a page boundary, if the call is an munmap(). */
enum { PD_MARK_UNMAPS = 1 };

struct pd_marked_range {
    _Atomic uintptr_t start, end;
};

struct pd_in_progress {
    _Atomic uint64_t taken;      /* bit i: ranges[i] is in use */
    _Atomic uint32_t everywhere; /* the number of PD_MARK_EVERYWHERE marks */
    struct pd_marked_range ranges[PD_MARKS];
};
extern struct pd_wiped pd_in_progress_ __attribute__((visibility("hidden")));

static inline struct pd_in_progress *pd_in_progress(void)
{
    return pd_wiped(&pd_in_progress_);
}

/* Each of the three "begin" functions returns a mark for pd_in_progress_end(). */
unsigned pd_in_progress_begin_everywhere(void);

static inline unsigned pd_in_progress_begin(struct pd_span span)
{
    struct pd_in_progress *const marks = pd_in_progress();
    uint64_t taken = atomic_load_explicit(&marks->taken, memory_order_relaxed);
    unsigned mark;
    do {
        if (PD_UNLIKELY(taken == UINT64_MAX))
            return pd_in_progress_begin_everywhere();
        mark = (unsigned)__builtin_ctzl(~taken);
    } while (
        PD_UNLIKELY(!atomic_compare_exchange_weak(&marks->taken, &taken, taken | 1UL << mark)));
    /*
     * A miss may still read the previous range of this mark. Then it inserted its node before these
     * stores, so the hook's walk of the index will find the node.
     */
    atomic_store_explicit(&marks->ranges[mark].start, span.start, memory_order_relaxed);
    atomic_store(&marks->ranges[mark].end, span.end);
    return mark;
}

static inline unsigned pd_in_progress_begin_unmap(struct pd_span span)
{
    return pd_in_progress_begin((struct pd_span){span.start, span.end | PD_MARK_UNMAPS});
}

static inline void pd_in_progress_end(unsigned mark)
{
    if (PD_UNLIKELY(mark == PD_MARK_EVERYWHERE))
        atomic_fetch_sub(&pd_in_progress()->everywhere, 1);
    else
        atomic_fetch_and(&pd_in_progress()->taken, ~(1UL << mark));
}

void pd_in_progress_shorten_unmaps(struct pd_span handed_out);

/*
 * A thread is often preempted as its munmap() returns, and while its mark stays nobody can cache
 * the addresses that it freed. But if mmap() has handed some of them out again, the unmap is over.
 * So the hook of mmap() invalidates those addresses, and then calls this to take them off the mark.
 */
static inline void pd_in_progress_handed_out(struct pd_span pages)
{
    if (PD_UNLIKELY(atomic_load(&pd_in_progress()->taken)))
        pd_in_progress_shorten_unmaps(pages);
}

/* NULL for PD_MARK_EVERYWHERE. */
static inline const struct pd_marked_range *pd_marked_range(unsigned mark)
{
    return mark == PD_MARK_EVERYWHERE ? NULL : &pd_in_progress()->ranges[mark];
}

/* This falls when the top of an unmapped range is handed out again. */
static inline uintptr_t pd_marked_end(const struct pd_marked_range *range)
{
    return atomic_load(&range->end) & ~(uintptr_t)PD_MARK_UNMAPS;
}

/* Ask after inserting the node: a release that this misses will then find the node. */
bool pd_in_progress_overlaps(struct pd_span span);

#ifdef PINDOWN_TEST_POINTS
const char *pd_in_progress_check(void);
#endif

#endif
