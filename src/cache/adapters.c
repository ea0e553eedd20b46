/* SPDX-License-Identifier: MIT */
#include "cache/adapters.h"

void pd_choose_fast_paths(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    contents->fast_on_host = !pd_monitor_must_always_sync(&contents->client);
    contents->fast_at_once = contents->fast_on_host && !cache->adapter_count ? PD_ACCESSES : 0;
    contents->fast_with_adapters = cache->adapter_count ? PD_ACCESSES : 0;
}

int pindown_adapter_add(struct pindown_cache *cache, const struct pindown_adapter *adapter,
                        void *ctx)
{
    struct pd_adapter added = {.ctx = ctx};
    const int error =
        pindown_read_struct("struct pindown_adapter", adapter, sizeof added.calls, &added.calls);
    if (error)
        return error;
    if (!cache || !added.calls.identify)
        return pindown_fail(-EINVAL, "the cache, the adapter or its identify is NULL");
    for (unsigned i = 0; i < cache->adapter_count; i++)
        if (cache->adapters[i].calls.identify == added.calls.identify &&
            cache->adapters[i].ctx == ctx)
            return pindown_fail(-EEXIST, "the cache has this adapter already");
    if (cache->adapter_count - (cache->options.identify != NULL) == PINDOWN_MAX_ADAPTERS)
        return pindown_fail(-ENOSPC, "a cache has at most %d adapters", PINDOWN_MAX_ADAPTERS);
    cache->adapters[cache->adapter_count++] = added;
    if (pd_monitor_is_attached(&pd_contents(cache)->client))
        pd_choose_fast_paths(cache);
    return 0;
}

static int fail_for_adapter(int error, unsigned messages, const char *verb, uintptr_t addr)
{
    char cause[PD_MESSAGE_SIZE];
    error = error < 0 ? error : -error;
    pd_callback_error(error, messages, cause);
    return pindown_fail(error, "cannot %s the memory at %p: %s", verb, (void *)addr, cause);
}

int pd_check_answer(const struct pd_answer *answer, uintptr_t addr)
{
    const struct pindown_memory *const memory = &answer->memory;
    if (answer->error)
        return fail_for_adapter(answer->error, answer->messages, "identify", addr);
    if (memory->kind >= PD_MEMORY_KINDS || memory->device >= PINDOWN_MAX_DEVICES)
        return pindown_fail(
            -EINVAL, "%p is said to be on device %u of kind %u, and the limits are %d and %d",
            (void *)addr, memory->device, memory->kind, PINDOWN_MAX_DEVICES - 1,
            PD_MEMORY_KINDS - 1);
    if (memory->kind && !pd_span_covers(pd_span_of(memory), (struct pd_span){addr, addr + 1}))
        return pindown_fail(-EINVAL, "%p is not in its own allocation, %zu bytes at %p",
                            (void *)addr, memory->len, memory->base);
    return 0;
}

int pd_prepare(const struct pd_adapter *adapter, uintptr_t addr, struct pindown_memory *memory)
{
    if (!adapter->calls.prepare)
        return 0;
    const unsigned messages = pd_error_serial();
    struct pindown_memory copy = *memory;
    const int cancel = pd_hold_cancel();
    pd_callback_begin();
    const int error = adapter->calls.prepare(adapter->ctx, (const void *)addr, &copy);
    pd_callback_end();
    pd_allow_cancel(cancel);
    memory->flags |= copy.flags;
    return error ? fail_for_adapter(error, messages, "prepare", addr) : 0;
}

int pd_prepare_host(const struct pindown_cache *cache, struct pd_query *query)
{
    if (query->flags & PINDOWN_REQUEST_DEVICE || !pd_has_added_adapters(cache))
        return 0;
    /* A later hit on such an entry would ask no adapter. */
    struct pd_answer last;
    pd_ask(cache, cache->options.identify != NULL, query->bytes.end - 1, &last);
    if (!last.error && last.memory.kind != PINDOWN_MEMORY_HOST)
        return pindown_fail(-EINVAL,
                            "%zu bytes at %p start in the host's memory and end in a device's",
                            pd_span_len(query->bytes), (void *)query->bytes.start);
    if (!query->answer || cache->options.monitor == PINDOWN_MONITOR_MANUAL)
        return 0;
    struct pindown_memory memory = query->answer->memory;
    const int error = pd_prepare(query->answer->adapter, query->bytes.start, &memory);
    /* The adapter's word is about its own piece alone. */
    if (error || query->shared != PINDOWN_SHARED_AUTO ||
        !pd_span_covers(pd_span_of(&memory), query->bytes))
        return error;
    if (memory.flags & PINDOWN_MEMORY_CHECKED)
        query->shared = PINDOWN_SHARED_CHECK;
    else if (memory.flags & PINDOWN_MEMORY_TRUSTED)
        query->shared = PINDOWN_SHARED_TRUST;
    return 0;
}

void pd_describe_adapters(const struct pindown_cache *cache, char *text, size_t size)
{
    for (unsigned i = 0; i < cache->adapter_count; i++) {
        const struct pd_adapter *const adapter = &cache->adapters[i];
        char own[PD_MESSAGE_SIZE] = "";
        pd_callback_begin();
        if (adapter->calls.describe)
            adapter->calls.describe(adapter->ctx, own, sizeof own - 1);
        pd_callback_end();
        pd_make_printable(own);
        if (*own)
            pd_append(text, size, own);
    }
}

void pd_release_adapters(const struct pindown_cache *cache)
{
    pd_callback_begin();
    for (unsigned i = 0; i < cache->adapter_count; i++)
        if (cache->adapters[i].calls.release)
            cache->adapters[i].calls.release(cache->adapters[i].ctx);
    pd_callback_end();
}
