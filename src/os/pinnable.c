/* SPDX-License-Identifier: MIT */
#include "os/pinnable.h"

#include "os/backing.h"
#include "os/syscall.h"
#include "os/uapi.h"

struct pinning {
    struct pd_span rest;
    bool for_writing;
};

/* The pages of any other shared mapping may be written back to a disk, which a pin would break. */
static bool takes_writes(const struct pd_vma *vma)
{
    return vma->writable && (vma->kind != PD_VMA_SHARED || pd_stays_in_memory(vma));
}

static bool pass_if_pinnable(void *ctx, const struct pd_vma *vma)
{
    struct pinning *const pinning = ctx;
    if (vma->span.start > pinning->rest.start || !vma->accessible ||
        (pinning->for_writing && !takes_writes(vma)))
        return false;
    pinning->rest.start = vma->span.end;
    return pinning->rest.start < pinning->rest.end;
}

bool pd_is_pinnable(struct pd_span pages, bool for_writing)
{
    struct pinning pinning = {pages, for_writing};
    pd_maps_walk(-1, pages.start, pass_if_pinnable, &pinning);
    if (pinning.rest.start < pages.end)
        return false;
    /* From Linux 5.14 on this finds guard pages, a driver's mappings, and the end of a file. */
    return pd_syscall_sure(SYS_madvise, pages.start, pd_span_len(pages), MADV_POPULATE_READ) == 0 ||
           pd_syscall_sure(SYS_madvise, pages.start, 0, MADV_POPULATE_READ) == -EINVAL;
}
