/* SPDX-License-Identifier: MIT */
/* Asks a cache's adapters, and the identify of its options, whose memory it is. Hold no lock. */
#ifndef PD_CACHE_ADAPTERS_H
#define PD_CACHE_ADAPTERS_H

#include <errno.h>

#include "cache/query.h"
#include "os/callbacks.h"
#include "os/error.h"

/* Whether the program has added any, beside the identify of its options. */
static inline bool pd_has_added_adapters(const struct pindown_cache *cache)
{
    return cache->adapter_count > (cache->options.identify != NULL);
}

static inline int pd_ask_options(const struct pindown_cache *cache, uintptr_t addr,
                                 struct pindown_allocation *found)
{
    *found = (struct pindown_allocation){0};
    pd_callback_begin();
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): without it, no adapter stands for it. */
    const int error = cache->options.identify(cache->options.ctx, (const void *)addr, found);
    pd_callback_end();
    return error;
}

static inline struct pindown_memory pd_memory_of(const struct pindown_allocation *found)
{
    return (struct pindown_memory){
        found->base, found->len, {found->id}, .kind = PINDOWN_MEMORY_OTHER};
}

static inline __attribute__((always_inline)) int pd_ask_one(const struct pindown_cache *cache,
                                                            const struct pd_adapter *adapter,
                                                            uintptr_t addr,
                                                            struct pindown_memory *memory)
{
    if (!adapter->calls.identify) {
        struct pindown_allocation found;
        const int error = pd_ask_options(cache, addr, &found);
        *memory = pd_memory_of(&found);
        return error;
    }
    *memory = (struct pindown_memory){0};
    pd_callback_begin();
    const int error = adapter->calls.identify(adapter->ctx, (const void *)addr, memory);
    pd_callback_end();
    return error;
}

/* Asks each in turn, from the one with this index on. */
static inline __attribute__((always_inline)) void
pd_ask(const struct pindown_cache *cache, unsigned first, uintptr_t addr, struct pd_answer *answer)
{
    answer->messages = pd_error_serial();
    answer->error = -ENOENT;
    for (unsigned i = first; i < cache->adapter_count && answer->error == -ENOENT; i++) {
        answer->adapter = &cache->adapters[i];
        answer->error = pd_ask_one(cache, answer->adapter, addr, &answer->memory);
        if (PD_UNLIKELY(answer->error == -ENODATA) && answer->adapter->calls.identify)
            answer->error = -ENOENT;
    }
}

static inline struct pd_span pd_span_of(const struct pindown_memory *memory)
{
    return (struct pd_span){(uintptr_t)memory->base, (uintptr_t)memory->base + memory->len};
}

/* Fails with a message if the answer is an error, or makes no sense for the address. */
int pd_check_answer(const struct pd_answer *answer, uintptr_t addr);
/* Calls the adapter's prepare, if it has one. */
int pd_prepare(const struct pd_adapter *adapter, uintptr_t addr, struct pindown_memory *memory);
/* For a miss on the host's memory: checks its end, and takes an adapter's word on sharing. */
int pd_prepare_host(const struct pindown_cache *cache, struct pd_query *query);
/* Appends what the adapters say of themselves. */
void pd_describe_adapters(const struct pindown_cache *cache, char *text, size_t size);
void pd_release_adapters(const struct pindown_cache *cache);
/* Opens to the gets of an attached cache the fast paths that its monitor and adapters allow. */
void pd_choose_fast_paths(struct pindown_cache *cache);

#endif
