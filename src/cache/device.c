/* SPDX-License-Identifier: MIT */
/* Memory that is not the host's. No monitor sees it, so it is known by its allocation's id. */
#include <errno.h>

#include "cache/cache.h"
#include "os/error.h"

/* More than the one entry that a miss adds, so the sweep overtakes the growth. */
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

bool pd_same_allocation(const struct pindown_cache *cache, uintptr_t addr, uint64_t id)
{
    struct pindown_allocation found = {0};
    return cache->options.identify(cache->options.ctx, (const void *)addr, &found) == 0 &&
           found.id == id;
}

void pd_sweep_allocations(struct pindown_cache *cache)
{
    struct pd_live *const live = pd_live(cache);
    for (int step = 0; step < SWEEP_STEPS; step++) {
        pd_lock(&live->lock);
        const uint32_t id = live->sweep ? live->sweep : live->lists[PD_CLOCK];
        struct pd_entry *const entry = pd_entry_at(id);
        const uint64_t state = atomic_load(&entry->node.state);
        const uintptr_t addr = pd_node_span(&entry->node).start;
        const uint64_t identity = state & PD_NODE_DEVICE ? pd_annex(entry)->identity : 0;
        live->sweep = entry->next;
        pd_unlock(&live->lock);
        if (state & PD_NODE_DEVICE && !pd_same_allocation(cache, addr, identity))
            pd_node_kill(&entry->node, state, PD_NODE_LOST);
    }
    if (atomic_load(&live->client.owner.dead))
        pd_reap(cache, PD_RETRY_NONE);
}
