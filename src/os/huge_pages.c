/* SPDX-License-Identifier: MIT */
#include "os/huge_pages.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include "os/file.h"
#include "os/syscall.h"

/*
 * An mremap() to the same length changes nothing, but is refused in the middle of a huge page.
 * Unlike /proc, that answers at once on every kernel that rounds the lengths of mremap().
 */
size_t pd_page_size_at(uintptr_t addr)
{
    size_t size = pd_page_mask() + 1;
    if (!pd_may_start_huge_page(addr))
        return size;
    while (addr % (2 * size) == 0 && pd_syscall_sure(SYS_mremap, addr + size, 1, 1, 0) == -EINVAL)
        size *= 2;
    return size;
}

size_t pd_page_size_of_file(int fd)
{
    struct statfs files = {0};
    const bool huge =
        pd_syscall_sure(SYS_fstatfs, fd, &files) == 0 && files.f_type == HUGETLBFS_MAGIC;
    return huge ? (size_t)files.f_bsize : pd_page_mask() + 1;
}

size_t pd_default_huge_page(void)
{
    const int fd = (int)pd_syscall(SYS_memfd_create, "pindown", MFD_CLOEXEC | MFD_HUGETLB);
    if (fd < 0)
        return 0;
    const size_t size = pd_page_size_of_file(fd);
    pd_close(fd);
    return size;
}
