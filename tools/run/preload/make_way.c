/* SPDX-License-Identifier: MIT */
/*
 * Closes a monitor that no registration needs yet, before calls that it would be in the way of.
 * With its thread, unshare() and setns() fail, and the C library aborts if it cannot change that
 * thread's ids too. Its descriptors have numbers that the program may want.
 */
#include "interpose.h"
#include "watcher.h"

#include <stdarg.h>
#include <sys/types.h>

enum { MONITORS_FIRST_DESCRIPTOR = 500 };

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

static void make_way_for(int fd)
{
    if (fd >= MONITORS_FIRST_DESCRIPTOR)
        watcher_close_if_unused();
}

INTERPOSE(int, dup2, int from, int to)
{
    make_way_for(from > to ? from : to);
    return REAL_IN_LIBC(dup2)(from, to);
}

INTERPOSE(int, dup3, int from, int to, int flags)
{
    make_way_for(from > to ? from : to);
    return REAL_IN_LIBC(dup3)(from, to, flags);
}

/* bash asks before it redirects. It takes an open descriptor for its own, and restores it. */
#define ASKS_ABOUT_A_DESCRIPTOR(name)                                                              \
    INTERPOSE(int, name, int fd, int command, ...)                                                 \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, command);                                                                   \
        void *const argument = va_arg(rest, void *);                                               \
        va_end(rest);                                                                              \
        make_way_for(fd);                                                                          \
        return REAL_IN_LIBC(name)(fd, command, argument);                                          \
    }

ASKS_ABOUT_A_DESCRIPTOR(fcntl)
ASKS_ABOUT_A_DESCRIPTOR(fcntl64)
