/* SPDX-License-Identifier: MIT */
/* The registrations that an entry has in a cache with several domains. Hold no lock. */
#ifndef PD_CACHE_HANDLES_H
#define PD_CACHE_HANDLES_H

#include "cache/pieces.h"

struct pd_registration {
    struct pd_ref view; /* its id is 0, so that a put of it does nothing */
    unsigned domain;
    struct pd_registration *next;
};

struct pd_handles {
    struct pd_request request; /* for each domain's pin */
    /* All of them, with those that came too late to be used. They are unpinned with the entry. */
    struct pd_registration *_Atomic all;
    struct pd_handles *next_orphan;
    struct pd_handle {
        const struct pd_registration *_Atomic ready;
        _Atomic uint32_t pinning; /* a futex: a thread is at it, and others wait */
    } on[];
};

/* It has no registration yet. NULL: no memory. */
struct pd_handles *pd_handles_new(const struct pindown_cache *cache,
                                  const struct pd_request *request);
void pd_handles_add(const struct pindown_cache *cache, struct pd_handles *handles,
                    struct pd_registration *registration);
/* Unpins all, and frees the handles. After an error they remain, with those that have failed. */
int pd_handles_unpin(const struct pindown_cache *cache, struct pd_handles *handles);

/* The same for handles that have no entry. If that fails, pd_unpin_orphans() tries again. */
int pd_handles_discard(const struct pindown_cache *cache, struct pd_handles *handles);
int pd_unpin_orphans(const struct pindown_cache *cache);

#endif
