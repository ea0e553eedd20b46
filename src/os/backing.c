/* SPDX-License-Identifier: MIT */
#include "os/backing.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "os/file.h"
#include "os/huge_pages.h"
#include "os/process.h"
#include "os/syscall.h"
#include "os/wiped.h"

/* Each descriptor that a search looks at is a debt, of which each later search pays off some. */
enum { PAID_PER_SEARCH = 256, MOST_DEBT = 1 << 18 };

struct searches {
    _Atomic long debt;
    _Atomic size_t last_found; /* the next file is often open under the next number */
};
static PD_WIPED(the_searches, struct searches);

static bool is_on(const struct pd_vma *vma, const struct stat *status)
{
    return major(status->st_dev) == vma->major && minor(status->st_dev) == vma->minor;
}

static bool is_file_of(const struct pd_vma *vma, const struct stat *status)
{
    return is_on(vma, status) && status->st_ino == vma->inode && S_ISREG(status->st_mode);
}

/* It closes the descriptor. */
static bool is_on_tmpfs_of(const struct pd_vma *vma, int fd)
{
    if (fd < 0)
        return false;
    struct stat status = {0};
    struct statfs files = {0};
    const bool same = pd_syscall(SYS_fstat, fd, &status) == 0 && is_on(vma, &status) &&
                      pd_syscall(SYS_fstatfs, fd, &files) == 0 && files.f_type == TMPFS_MAGIC;
    pd_close(fd);
    return same;
}

/* The kernel has a tmpfs of its own, for memfds and for shared anonymous memory. */
static bool is_internal(const struct pd_vma *vma)
{
    return is_on_tmpfs_of(vma, (int)pd_syscall(SYS_memfd_create, "pindown", MFD_CLOEXEC));
}

static bool is_in_dev_shm(const struct pd_vma *vma)
{
    return is_on_tmpfs_of(vma, pd_open("/dev/shm"));
}

bool pd_stays_in_memory(const struct pd_vma *vma)
{
    return pd_page_size_at(vma->span.start) > pd_page_mask() + 1 || is_internal(vma) ||
           is_in_dev_shm(vma);
}

/* Only files in memory have seals. To ask for those first spares a network file system a stat. */
static long seals_if_same(const struct pd_vma *vma, int fd)
{
    struct stat status = {0};
    const long seals = pd_syscall_sure(SYS_fcntl, fd, F_GET_SEALS);
    return seals >= 0 && pd_syscall(SYS_fstat, fd, &status) == 0 && is_file_of(vma, &status) ? seals
                                                                                             : -1;
}

/* Sets *fd to a descriptor that the program has of the file, if any. False: it has not looked. */
static bool search_descriptors(const struct pd_vma *vma, int *fd)
{
    struct searches *const searches = pd_wiped(&the_searches);
    size_t count;
    if ((atomic_load(&searches->debt) > 0 &&
         atomic_fetch_sub(&searches->debt, PAID_PER_SEARCH) > MOST_DEBT) ||
        !pd_descriptor_table_size(&count))
        return false;
    const size_t first = atomic_load(&searches->last_found);
    size_t tried = 0;
    while (tried < count && seals_if_same(vma, (int)((first + tried) % count)) < 0)
        tried++;
    atomic_fetch_add(&searches->debt, (long)tried);
    if (tried < count) {
        *fd = (int)((first + tried) % count);
        atomic_store(&searches->last_found, (size_t)*fd);
    }
    return true;
}

static int open_if_same(const struct pd_vma *vma, const char *path)
{
    struct stat status = {0};
    if (pd_syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) != 0 || !is_file_of(vma, &status))
        return -1;
    const long fd =
        pd_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -1 : (int)fd;
}

/*
 * Any user can read the link, and a privileged one can follow it even to a deleted file. A close
 * ends the process's record locks on the file, so this is only for a file that it has not open.
 */
static int open_by_link(const struct pd_vma *vma)
{
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/map_files/%jx-%jx", (uintmax_t)vma->span.start,
             (uintmax_t)vma->span.end);
    const int fd = open_if_same(vma, link);
    if (fd >= 0 || pd_syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1) <= 0)
        return fd;
    return open_if_same(vma, path);
}

bool pd_backing_open(const struct pd_vma *vma, struct pd_backing *backing)
{
    *backing = (struct pd_backing){PD_ON_DISK, pd_page_size_at(vma->span.start), -1, false};
    const bool huge = backing->page_size > pd_page_mask() + 1;
    if (!huge && vma->name == PD_NAME_DRIVER)
        backing->medium = PD_OF_DRIVER;
    if (vma->major || backing->medium == PD_OF_DRIVER)
        return true;

    const bool internal = !huge && is_internal(vma);
    const bool unsealable = internal ? vma->name == PD_NAME_SHARED_ZERO : is_in_dev_shm(vma);
    if (unsealable)
        backing->medium = PD_IN_MEMORY;
    else if (internal || huge)
        backing->medium = PD_SEALABLE;
    if (unsealable && vma->kind == PD_VMA_SHARED)
        return true;

    if (!search_descriptors(vma, &backing->fd))
        return false;
    if (backing->fd < 0 && backing->medium != PD_ON_DISK)
        backing->opened = (backing->fd = open_by_link(vma)) >= 0;
    const long seals = backing->fd < 0 ? -1 : seals_if_same(vma, backing->fd);
    if (seals >= 0)
        backing->medium = seals & F_SEAL_SEAL ? PD_IN_MEMORY : PD_SEALABLE;
    /* A file with a name may be open twice, and a mapping would keep that descriptor's flock(). */
    if (!internal && !huge && vma->kind == PD_VMA_SHARED)
        backing->fd = -1;
    return true;
}

void pd_backing_close(const struct pd_backing *backing)
{
    if (backing->opened)
        pd_close(backing->fd);
}
