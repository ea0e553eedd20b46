/* SPDX-License-Identifier: MIT */
/*
 * Ends the monitor's thread before calls that assume a single-threaded process. With a second
 * thread, unshare() and setns() fail, and the C library aborts if it cannot change that thread's
 * ids too.
 */
#include "interpose.h"
#include "watcher.h"

#include <sys/types.h>

#define NEEDS_ONE_THREAD(name, arguments, ...)                                                     \
    INTERPOSE(int, name, __VA_ARGS__)                                                              \
    {                                                                                              \
        watcher_close_if_unused();                                                                 \
        return REAL_IN_LIBC(name) arguments;                                                       \
    }

NEEDS_ONE_THREAD(unshare, (flags), int flags)
NEEDS_ONE_THREAD(setns, (fd, type), int fd, int type)
NEEDS_ONE_THREAD(setuid, (id), uid_t id)
NEEDS_ONE_THREAD(setgid, (id), gid_t id)
NEEDS_ONE_THREAD(seteuid, (id), uid_t id)
NEEDS_ONE_THREAD(setegid, (id), gid_t id)
NEEDS_ONE_THREAD(setreuid, (real, effective), uid_t real, uid_t effective)
NEEDS_ONE_THREAD(setregid, (real, effective), gid_t real, gid_t effective)
NEEDS_ONE_THREAD(setresuid, (real, effective, saved), uid_t real, uid_t effective, uid_t saved)
NEEDS_ONE_THREAD(setresgid, (real, effective, saved), gid_t real, gid_t effective, gid_t saved)
NEEDS_ONE_THREAD(setgroups, (count, groups), size_t count, const gid_t *groups)
