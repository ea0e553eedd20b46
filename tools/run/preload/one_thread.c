/* SPDX-License-Identifier: MIT */
/*
 * Calls that a program makes in the belief that it has one thread. With the monitor's beside it,
 * unshare() and setns() fail, and the C library aborts when it cannot change that thread's ids too.
 */
#include "interpose.h"

#include <sys/types.h>

#define STEP_ASIDE_FOR(name, arguments, ...)                                                       \
    INTERPOSE(int, name, __VA_ARGS__)                                                              \
    {                                                                                              \
        session_step_aside();                                                                      \
        return REAL_IN_LIBC(name) arguments;                                                       \
    }

STEP_ASIDE_FOR(unshare, (flags), int flags)
STEP_ASIDE_FOR(setns, (fd, type), int fd, int type)
STEP_ASIDE_FOR(setuid, (id), uid_t id)
STEP_ASIDE_FOR(setgid, (id), gid_t id)
STEP_ASIDE_FOR(seteuid, (id), uid_t id)
STEP_ASIDE_FOR(setegid, (id), gid_t id)
STEP_ASIDE_FOR(setreuid, (real, effective), uid_t real, uid_t effective)
STEP_ASIDE_FOR(setregid, (real, effective), gid_t real, gid_t effective)
STEP_ASIDE_FOR(setresuid, (real, effective, saved), uid_t real, uid_t effective, uid_t saved)
STEP_ASIDE_FOR(setresgid, (real, effective, saved), gid_t real, gid_t effective, gid_t saved)
STEP_ASIDE_FOR(setgroups, (count, groups), size_t count, const gid_t *groups)
