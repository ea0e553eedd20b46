/* SPDX-License-Identifier: MIT */
/* Tells a device's memory from the host's, by the program's identify(). Hold no lock. */
#ifndef PD_CACHE_DEVICE_H
#define PD_CACHE_DEVICE_H

#include "cache/query.h"
#include "os/callbacks.h"
#include "os/error.h"

/* What identify() said. */
struct pd_answer {
    int error;
    unsigned messages; /* pd_error_serial() before the call */
    struct pindown_allocation allocation;
};

static inline void pd_ask(const struct pindown_cache *cache, const void *addr,
                          struct pd_answer *answer)
{
    *answer = (struct pd_answer){.messages = pd_error_serial()};
    pd_callback_begin();
    answer->error = cache->options.identify(cache->options.ctx, addr, &answer->allocation);
    pd_callback_end();
}

/* If the memory is a device's, this adds that to the query. It asks if answer is NULL. */
int pd_identify(const struct pindown_cache *cache, const struct pd_answer *answer,
                struct pd_query *query);
/* Validates a few entries, so that those of freed allocations do not pile up. */
void pd_sweep_allocations(struct pindown_cache *cache);

#endif
