/* SPDX-License-Identifier: MIT */
/* A get whose arguments have been checked, and the test of whether an entry serves it. */
#ifndef PD_CACHE_QUERY_H
#define PD_CACHE_QUERY_H

#include "cache/cache.h"

struct pd_query {
    struct pd_span bytes;
    unsigned access, granted; /* the rights that were asked for, and those that this implies */
    unsigned flags;           /* PINDOWN_REQUEST_* */
    struct pindown_allocation allocation; /* zeros without PINDOWN_REQUEST_DEVICE */
    enum pd_sync sync;
};

/* Devices demand local write access to memory that a peer can change. */
static inline unsigned pd_with_local_write(unsigned access)
{
    return access & (PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC) ? access | PINDOWN_LOCAL_WRITE
                                                                   : access;
}

/*
 * What an entry must be to serve a get with these rights and request flags. Its remote rights must
 * be exactly the same. It may have local write access even if the get does not ask for that.
 */
static inline struct pd_match pd_match_in_any_life(const struct pd_contents *contents,
                                                   unsigned granted, unsigned flags)
{
    const unsigned compared = PD_REMOTE | (granted & PINDOWN_LOCAL_WRITE);
    struct pd_match match =
        pd_both(pd_owned_by(contents), PD_WHERE_BITS(rights, compared, granted));
    match = pd_both(match, PD_WHERE(device, (flags & PINDOWN_REQUEST_DEVICE) != 0));
    return flags & PINDOWN_REQUEST_SHARED ? match : pd_both(match, PD_WHERE(opt_in, false));
}

static inline struct pd_match pd_match_for(const struct pd_contents *contents, unsigned granted,
                                           unsigned flags)
{
    return pd_both(pd_match_in_any_life(contents, granted, flags), PD_WHERE(life, PD_LIVE));
}

#endif
