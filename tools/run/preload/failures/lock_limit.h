/* SPDX-License-Identifier: MIT */
/* Finds out what is charged to RLIMIT_MEMLOCK, and by whom. */
#ifndef RUN_FAILURES_LOCK_LIMIT_H
#define RUN_FAILURES_LOCK_LIMIT_H

#include "journal.h"

/*
 * Verbs charges all of the process's pins to the limit. io_uring charges the buffers of all of the
 * user's rings. This sets all but "needed", or returns false if the process has no limit.
 */
bool lock_limit_examine(enum lock_scope scope, struct lock_facts *lock);

static inline bool lock_limit_is_exceeded(const struct lock_facts *lock)
{
    return lock->needed > lock->limit || lock->own + lock->others > lock->limit - lock->needed;
}

#endif
