/* SPDX-License-Identifier: MIT */
/* The hooks on shmat() and shmdt(), which name no length. */
#include <sys/shm.h>

#include "monitor/hooks/guard.h"
#include "os/maps.h"

/* SIZE_MAX if the kernel will not say. */
static size_t segment_size(long id)
{
    struct shmid_ds status = {0};
    const long error = pd_syscall(SYS_shmctl, id, IPC_STAT, &status);
    return error == 0 ? status.shm_segsz : SIZE_MAX;
}

/* The segment attached at addr. It may lie in several mappings, or be rounded to huge pages. */
static struct pd_span segment_at(uintptr_t addr)
{
    struct pd_vma vma = {0};
    if (pd_maps_walk(-1, addr, pd_take_first_vma, &vma) != 0)
        return pd_pages_of(addr, SIZE_MAX);
    if (vma.kind == PD_VMA_SYSV && vma.span.start - vma.offset == addr)
        return pd_span_hull(vma.span, pd_pages_of(addr, segment_size((long)vma.inode)));
    return (struct pd_span){0, 0};
}

static bool is_bounded(struct pd_span pages)
{
    return pages.end != pd_pages(0, SIZE_MAX).end;
}

long pd_on_shmat(const struct pd_call *call, struct pd_signals *signals)
{
    const bool replaces = call->args[2] & SHM_REMAP && call->args[1];
    const size_t len = replaces ? segment_size((int)call->args[0]) : 0;
    const struct pd_guard guard = pd_guard_begin(
        pd_release_of(pd_pages_of(call->args[1], len), PINDOWN_CAUSE_SHMAT, signals));
    const long result = pd_make_guarded_call(call);
    if (!pd_failed(result)) {
        const struct pd_span pages = segment_at((uintptr_t)result);
        if (is_bounded(pages))
            pd_notify_handed_out(pd_release_of(pages, PINDOWN_CAUSE_SHMAT, signals));
        else
            pd_notify_after(pd_release_of(pages, PINDOWN_CAUSE_SHMAT, signals), false);
    }
    pd_guard_end(&guard, false);
    return result;
}

static bool find_piece(void *ctx, const struct pd_vma *vma)
{
    struct pd_span *const segment = ctx;
    if (vma->kind == PD_VMA_SYSV && vma->span.start - vma->offset == segment->start)
        segment->end = vma->span.end;
    return true;
}

long pd_on_shmdt(const struct pd_call *call, struct pd_signals *signals)
{
    const uintptr_t addr = pd_arch_untag(call->args[0]);
    struct pd_span pages = segment_at(addr);
    const bool whole = pages.end && is_bounded(pages);
    if (!whole && !atomic_load(&pd_hook_mode()->self_tester)) {
        /* shmdt() also finds a segment whose first pages have been replaced, so we must too. */
        pages = (struct pd_span){addr, addr};
        if (pd_maps_walk(-1, addr, find_piece, &pages) != 0)
            pages = pd_pages_of(addr, SIZE_MAX);
    }
    const struct pd_guard guard =
        pd_guard_begin(pd_release_of(pages, PINDOWN_CAUSE_SHMDT, signals));
    const long result = pd_make_guarded_call(call);
    pd_guard_end(&guard, result == 0 && whole);
    return result;
}
