/* SPDX-License-Identifier: MIT */
#include "os/pinnable.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "os/file.h"
#include "os/huge_pages.h"
#include "os/maps.h"
#include "os/syscall.h"
#include "os/uapi.h"

struct pinning {
    struct pd_span rest;
    bool for_writing;
};

static bool is_on_device(const struct pd_vma *vma, int fd)
{
    struct stat status = {0};
    const bool known = fd >= 0 && pd_syscall(SYS_fstat, fd, &status) == 0;
    if (fd >= 0)
        pd_close(fd);
    return known && major(status.st_dev) == vma->major && minor(status.st_dev) == vma->minor;
}

/* The pages of any other shared mapping may be written back to a disk, which a pin would break. */
static bool stays_in_memory(const struct pd_vma *vma)
{
    return vma->kind != PD_VMA_SHARED || pd_page_size_at(vma->span.start) > pd_page_mask() + 1 ||
           is_on_device(vma, (int)pd_syscall(SYS_memfd_create, "pindown", MFD_CLOEXEC)) ||
           is_on_device(vma, pd_open("/dev/shm"));
}

static bool pass_if_pinnable(void *ctx, const struct pd_vma *vma)
{
    struct pinning *const pinning = ctx;
    if (vma->span.start > pinning->rest.start || !vma->accessible ||
        (pinning->for_writing && !(vma->writable && stays_in_memory(vma))))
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
