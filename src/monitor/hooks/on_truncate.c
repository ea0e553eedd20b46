/* SPDX-License-Identifier: MIT */
/* The hooks on ftruncate(), truncate() and fallocate(), which take pages from a file. */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "monitor/files.h"
#include "monitor/hooks/guard.h"

/* The kernel's modes of fallocate(), which not every libc's headers have. */
enum { KEEP_SIZE = 0x01, PUNCH_HOLE = 0x02, ZERO_RANGE = 0x10 };

/* Sets the offsets. They are an empty range if the call only allocates. */
static void find_offsets(const struct pd_call *call, struct pd_file_range *range)
{
    const uintptr_t mask = pd_page_mask();
    const unsigned mode = (unsigned)call->args[1] & ~(unsigned)KEEP_SIZE;
    range->end = UINT64_MAX;
    if (call->nr != SYS_fallocate)
        range->start = pd_round_out(0, call->args[1], mask).end;
    else if (!mode)
        range->start = range->end;
    else
        range->start = call->args[2] & ~mask;
    /* Any other mode may move all that follows. */
    if (call->nr == SYS_fallocate && (mode == PUNCH_HOLE || mode == ZERO_RANGE))
        range->end = pd_round_out(call->args[2], call->args[3], mask).end;
}

/* False if no node can be on the file. */
static bool find_file(const struct pd_call *call, struct pd_file_range *range)
{
    const bool by_path = call->nr == SYS_truncate;
    struct stat status = {0};
    if (!pd_files_any() ||
        (by_path ? pd_syscall_sure(SYS_newfstatat, AT_FDCWD, call->args[0], &status, 0)
                 : pd_syscall_sure(SYS_fstat, call->args[0], &status)) != 0 ||
        !pd_files_may_have(status.st_ino))
        return false;
    struct statfs files = {0};
    pd_syscall_sure(by_path ? SYS_statfs : SYS_fstatfs, call->args[0], &files);
    /* The macros for these are calls into libc. */
    range->major = (uint32_t)(status.st_dev >> 8 & 0xfff);
    range->minor = (uint32_t)((status.st_dev & 0xff) | (status.st_dev >> 12 & 0xfff00));
    range->on_any_device = files.f_type != TMPFS_MAGIC && files.f_type != HUGETLBFS_MAGIC;
    range->inode = status.st_ino;
    return true;
}

static bool was_refused(long result)
{
    return result == -EBADF || result == -EINVAL || result == -EPERM || result == -EOPNOTSUPP;
}

/*
 * No address changes hands, so only the notification after the call is needed. Signals are blocked
 * until it is over, since a handler could jump out as the call returns.
 */
long pd_on_truncate(const struct pd_call *call, struct pd_signals *signals)
{
    struct pd_file_range range = {0};
    find_offsets(call, &range);
    if (range.start >= range.end)
        return pd_make_call(call);
    const bool found = find_file(call, &range);
    if (found)
        pd_hold_signals(signals);
    const long result = pd_make_call(call);
    /* Another thread's first miss on the file may have come during the call. */
    if (!was_refused(result) && (found || find_file(call, &range)))
        pd_notify_file(&range, signals);
    return result;
}
