/* SPDX-License-Identifier: MIT */
/* Which verbs registrations the cache library takes. */
#ifndef RUN_CACHE_ACCESS_H
#define RUN_CACHE_ACCESS_H

#include "interface.h"

#include <infiniband/verbs.h>

/* The first mode that caches a registration with these IBV_ACCESS bits, if its iova is its address.
 */
static inline enum cache_mode cache_mode_for(unsigned access)
{
    const unsigned writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    const unsigned remote = writes | IBV_ACCESS_REMOTE_READ;
    const bool invalid = access & writes && !(access & IBV_ACCESS_LOCAL_WRITE);
    if (invalid || access & ~(remote | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING))
        return CACHE_NONE;
    return access & remote ? CACHE_REMOTE : CACHE_LOCAL;
}

#endif
