/* SPDX-License-Identifier: MIT */
#include "ranges/in_progress.h"

PD_WIPED(pd_in_progress_, struct pd_in_progress);

unsigned pd_in_progress_begin_everywhere(void)
{
    atomic_fetch_add(&pd_in_progress()->everywhere, 1);
    return PD_MARK_EVERYWHERE;
}

/*
 * A mark is shortened only if its last page has been handed out. That test needs only the word that
 * is exchanged, so it is still right if another munmap() has taken the mark meanwhile.
 */
void pd_in_progress_shorten_unmaps(struct pd_span handed_out)
{
    struct pd_in_progress *const marks = pd_in_progress();
    for (uint64_t taken = atomic_load(&marks->taken); taken; taken &= taken - 1) {
        _Atomic uintptr_t *const end = &marks->ranges[__builtin_ctzl(taken)].end;
        uintptr_t seen = atomic_load(end);
        if (seen & PD_MARK_UNMAPS && seen - PD_MARK_UNMAPS > handed_out.start &&
            seen - PD_MARK_UNMAPS <= handed_out.end)
            atomic_compare_exchange_strong(end, &seen, handed_out.start | PD_MARK_UNMAPS);
    }
}

bool pd_in_progress_overlaps(struct pd_span span)
{
    const struct pd_in_progress *const marks = pd_in_progress();
    if (pd_mutated(PD_MUTATION_IGNORE_IN_PROGRESS))
        return false;
    for (uint64_t taken = atomic_load(&marks->taken); taken; taken &= taken - 1) {
        const struct pd_marked_range *const range = &marks->ranges[__builtin_ctzl(taken)];
        const uintptr_t end = pd_marked_end(range);
        if (pd_span_overlaps(span, (struct pd_span){atomic_load(&range->start), end}))
            return true;
    }
    return atomic_load(&marks->everywhere) != 0;
}

#ifdef PINDOWN_TEST_POINTS
const char *pd_in_progress_check(void)
{
    /* A mark that is left behind keeps its range out of every cache for good. */
    PD_INVARIANT(!pd_in_progress()->taken && !pd_in_progress()->everywhere,
                 "at rest, no release is marked as in progress");
    return NULL;
}
#endif
