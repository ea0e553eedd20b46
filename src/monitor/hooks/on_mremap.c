/* SPDX-License-Identifier: MIT */
/* The hook on mremap(). */
#include <sys/mman.h>

#include "monitor/hooks/guard.h"
#include "monitor/userfaultfd/descriptor.h"
#include "os/huge_pages.h"
#include "os/maps.h"

enum { DONTUNMAP = 4 }; /* the kernel's flag, which not every libc's headers have */

static bool unregister_piece(void *ctx, const struct pd_vma *vma)
{
    const struct pd_span from = *(const struct pd_span *)ctx;
    if (vma->span.start >= from.end || pd_span_covers(vma->span, from))
        return false;
    pd_uffd_unregister_if_ours(pd_span_common(vma->span, from));
    return true;
}

/*
 * mremap() fails on a mapping that is split. A registration with the userfaultfd that has raced
 * with another thread's mmap() can split one, and not be on record. This undoes such a split.
 */
static long call_on_whole_mapping(const struct pd_call *call, struct pd_span from)
{
    /*
     * A move to a fixed address cannot be tried twice. When it fails at a split, it has already
     * unmapped its target and what it shrinks by, or since Linux 6.17 has moved the part before the
     * split.
     */
    if (call->args[3] & MREMAP_FIXED && pd_uffd_is_open())
        pd_maps_walk(-1, from.start, unregister_piece, &from);
    const long result = pd_make_guarded_call(call);
    const bool rejoined =
        result == -EFAULT && !pd_maps_has_hole(from) && pd_uffd_unregister_if_ours(from);
    return rejoined ? pd_make_call(call) : result;
}

/* What the call has left at the source. */
static struct pd_span left_behind(const struct pd_call *call, struct pd_span from, long result,
                                  struct pd_span to)
{
    if (pd_failed(result) || call->args[3] & DONTUNMAP)
        return from;
    return to.start == from.start ? to : (struct pd_span){0, 0};
}

long pd_on_mremap(const struct pd_call *call, struct pd_signals *signals)
{
    /* The kernel rounds both lengths up to the pages of the source, which may be huge. */
    const uintptr_t mask = pd_page_size_at(pd_arch_untag(call->args[0])) - 1;
    const size_t new_len = pd_round_out(0, call->args[2], mask).end;
    const struct pd_span from =
        pd_pages_of(call->args[0], pd_round_out(0, call->args[1], mask).end);
    const struct pd_span onto =
        pd_pages_of(call->args[4], call->args[3] & MREMAP_FIXED ? new_len : 0);
    const struct pd_guard source =
        pd_guard_begin(pd_release_of(from, PINDOWN_CAUSE_MREMAP, signals));
    const struct pd_guard target =
        pd_guard_begin(pd_release_of(onto, PINDOWN_CAUSE_MREMAP, signals));

    /* A mapping of huge pages would stay split if the call left the source where it is. */
    const bool may_split = mask == pd_page_mask() || onto.end;
    const bool aligned = !(call->args[0] & mask) && !(onto.end && call->args[4] & mask);
    const bool source_unregistered = aligned && may_split && pd_uffd_remove_range(from, signals);
    const bool target_unregistered = aligned && pd_uffd_remove_range(onto, signals);
    const long result = call_on_whole_mapping(call, from);

    const struct pd_span to = pd_pages_of((uintptr_t)result, new_len);
    const bool stayed = to.start == from.start;
    if (!pd_failed(result)) {
        const struct pd_span cut = {to.end, from.end};
        const struct pd_span added = {stayed ? from.end : to.start, to.end};
        if (stayed && to.end < from.end)
            pd_notify_after(pd_release_of(cut, PINDOWN_CAUSE_MREMAP, signals), true);
        pd_notify_handed_out(pd_release_of(added, PINDOWN_CAUSE_MREMAP, signals));
    }
    if (source_unregistered)
        pd_uffd_restore_range(left_behind(call, from, result, to), signals);
    if (target_unregistered && pd_failed(result))
        pd_uffd_restore_range(onto, signals);
    pd_guard_end(&target, false);
    pd_guard_end(&source, !pd_failed(result) && !stayed);
    return result;
}
