/* SPDX-License-Identifier: MIT */
/* Registers an entry's memory in a cache with several domains. Hold no lock. */
#ifndef PD_CACHE_DOMAINS_H
#define PD_CACHE_DOMAINS_H

#include "cache/pieces.h"

enum pd_eagerness {
    PD_WHEN_NEEDED, /* by pindown_ref_on() */
    PD_IN_TURN,
    PD_ALL_AT_ONCE, /* if the backends allow that */
};

/* As pd_pin(). The handle is a struct pd_handles. After an error no domain has the memory. */
int pd_pin_domains(struct pindown_cache *cache, const struct pd_request *request,
                   enum pd_eagerness eagerness, void **handle);

#endif
