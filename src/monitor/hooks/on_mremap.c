/* SPDX-License-Identifier: MIT */
/* The hook on mremap(). */
#include <sys/mman.h>

#include "monitor/hooks/guard.h"
#include "monitor/userfaultfd.h"
#include "os/huge_pages.h"
#include "os/maps.h"

enum { DONTUNMAP = 4 }; /* the kernel's flag, which not every libc's headers have */

static bool clear_piece(void *ctx, const struct pd_vma *vma)
{
    const struct pd_span from = *(const struct pd_span *)ctx;
    if (vma->span.start >= from.end || pd_span_covers(vma->span, from))
        return false;
    pd_userfaultfd_clear(pd_span_common(vma->span, from));
    return true;
}

/* A watch that raced with another thread's mmap can split a mapping, and not be on record. */
static long call_on_whole_mapping(const struct pd_call *call, struct pd_span from)
{
    /*
     * A move to a fixed address cannot be tried twice. When it fails at a watch's edge it has
     * unmapped its target and what it shrinks by, or since Linux 6.17 has moved the mappings before
     * the edge.
     */
    if (call->args[3] & MREMAP_FIXED && atomic_load(&pd_state()->event_fd))
        pd_maps_walk(-1, from.start, clear_piece, &from);
    const long result = pd_make_guarded_call(call);
    const bool rejoined =
        result == -EFAULT && !pd_maps_has_hole(from) && pd_userfaultfd_clear(from);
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
    const bool source_unwatched = aligned && may_split && pd_watched_remove(from, signals);
    const bool target_unwatched = aligned && pd_watched_remove(onto, signals);
    const long result = call_on_whole_mapping(call, from);

    const struct pd_span to = pd_pages_of((uintptr_t)result, new_len);
    const bool stayed = to.start == from.start;
    if (!pd_failed(result)) {
        const struct pd_span cut = {to.end, from.end};
        const struct pd_span added = {stayed ? from.end : to.start, to.end};
        if (stayed && to.end < from.end)
            pd_tell_after(pd_release_of(cut, PINDOWN_CAUSE_MREMAP, signals), true);
        pd_tell_handed_out(pd_release_of(added, PINDOWN_CAUSE_MREMAP, signals));
    }
    if (source_unwatched)
        pd_watched_mend(left_behind(call, from, result, to), signals);
    if (target_unwatched && pd_failed(result))
        pd_watched_mend(onto, signals);
    pd_guard_end(&target, false);
    pd_guard_end(&source, !pd_failed(result) && !stayed);
    return result;
}
