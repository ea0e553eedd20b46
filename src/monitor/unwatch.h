/* SPDX-License-Identifier: MIT */
/* A watch has side effects on its mapping, so a trim takes off those that nothing needs. */
#ifndef PD_MONITOR_UNWATCH_H
#define PD_MONITOR_UNWATCH_H

#include "monitor/client.h"

enum { PD_THREAD_HEAP = 64 << 20 }; /* glibc's size and alignment */

/* Takes the userfaultfd off the mappings in which no entry or watch is left. */
void pd_unwatch_unused(const struct pd_client *client);

/*
 * For a miss, once its node is in the index. Either that node keeps its mapping watched, or the
 * miss waits here and then finds the mapping forgotten.
 */
static inline void pd_wait_for_unwatching(void)
{
    struct pd_state *const state = pd_state();
    if (PD_UNLIKELY(atomic_load(&state->unwatching))) {
        pd_lock(&state->mappings);
        pd_unlock(&state->mappings);
    }
}

#endif
