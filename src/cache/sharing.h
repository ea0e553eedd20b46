/* SPDX-License-Identifier: MIT */
/* Turns PINDOWN_SHARED, and a get's flag and rights, into what the monitor is to do. */
#ifndef PD_CACHE_SHARING_H
#define PD_CACHE_SHARING_H

#include "cache/query.h"

struct pd_sharing {
    enum pd_checking checking;
    bool trusted, for_all_gets; /* and not only for those with PINDOWN_REQUEST_SHARED */
};

static inline struct pd_sharing pd_sharing_for(const struct pindown_cache *cache,
                                               const struct pd_query *query)
{
    const bool flagged = query->flags & PINDOWN_REQUEST_SHARED;
    const bool trust = query->shared == PINDOWN_SHARED_TRUST;
    const bool by_default = query->shared == PINDOWN_SHARED_AUTO;
    /* A program may never have had a reason to invalidate memory that was not cached. */
    if (query->shared == PINDOWN_SHARED_NEVER ||
        (by_default && cache->options.monitor == PINDOWN_MONITOR_MANUAL))
        return (struct pd_sharing){PD_CHECK_NEVER, flagged, false};
    /* A remote key that outlives its put would show. With the flag, it does so anyway. */
    if (by_default && !flagged && query->granted & PD_REMOTE)
        return (struct pd_sharing){PD_CHECK_NEVER, false, false};
    /* Such a device keeps no page that could go stale, and a witness would fault all of them in. */
    if (cache->backend.flags & PINDOWN_BACKEND_ON_DEMAND)
        return (struct pd_sharing){PD_CHECK_NEVER, true, true};
    if (trust)
        return (struct pd_sharing){
            cache->options.shared == PINDOWN_SHARED_NEVER ? PD_CHECK_NEVER : PD_CHECK_IF_UNHOOKED,
            true, true};
    return (struct pd_sharing){by_default && !flagged ? PD_CHECK_IF_UNNOTICED : PD_CHECK_ALWAYS,
                               flagged, false};
}

#endif
