/* SPDX-License-Identifier: MIT */
#include "cache/device.h"

#include <errno.h>

#include "cache/extension.h"
#include "cache/reap.h"

/* Each miss sweeps more entries than the one that it adds, so the sweep gets round to all. */
enum { SWEEP_STEPS = 3 };

int pd_identify(const struct pindown_cache *cache, const struct pd_answer *answer,
                struct pd_query *query)
{
    const void *const addr = (const void *)query->bytes.start;
    struct pd_answer fresh;
    if (!answer) {
        pd_ask(cache, addr, &fresh);
        answer = &fresh;
    }
    const struct pindown_allocation found = answer->allocation;
    const int error = answer->error;
    if (error == -ENOENT)
        return 0;
    if (error) {
        char cause[PD_MESSAGE_SIZE];
        pd_callback_error(error < 0 ? error : -error, answer->messages, cause);
        return pindown_fail(error < 0 ? error : -error, "cannot identify the memory at %p: %s",
                            addr, cause);
    }
    const struct pd_span span = {(uintptr_t)found.base, (uintptr_t)found.base + found.len};
    if (!pd_span_covers(span, query->bytes))
        return pindown_fail(-EINVAL, "%zu bytes at %p reach past their allocation, %zu bytes at %p",
                            pd_span_len(query->bytes), addr, found.len, found.base);
    query->allocation = found;
    query->flags |= PINDOWN_REQUEST_DEVICE;
    return 0;
}

void pd_sweep_allocations(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    for (int step = 0; step < SWEEP_STEPS; step++) {
        pd_lock(&contents->lock);
        const uint32_t id = contents->sweep ? contents->sweep : contents->device_list;
        struct pd_entry *const entry = pd_entry_at(id);
        struct pd_use use = {.state = pd_node_state(&entry->node), pd_node_span(&entry->node)};
        if (use.state.device)
            use.identity = pd_extension(entry)->identity;
        contents->sweep = entry->next;
        pd_unlock(&contents->lock);
        if (use.state.device && !pd_monitor_validate(&contents->client, &use))
            pd_node_invalidate(&entry->node, use.state);
    }
    if (pd_has_dead(contents))
        pd_reap(cache, PD_RETRY_NONE);
}
