/* SPDX-License-Identifier: MIT */
#include "cache/warn.h"

#include "os/error.h"

/* Not here: what the program asked for, races, which pass, and what the monitor tells of itself. */
static const char *const causes[PD_WARN_CAUSES] = {
    [PINDOWN_UNCACHED_SHARED] = "shared and file memory is not cached; if nobody truncates it, get "
                                "it with PINDOWN_REQUEST_SHARED",
    [PINDOWN_UNCACHED_UNWATCHABLE] =
        "memory that cannot be watched is not cached; if it is under another userfaultfd set "
        "PINDOWN_MONITOR=memhooks, else keep /proc mounted and pindown's descriptors open",
    [PINDOWN_UNCACHED_MAP_COUNT] =
        "memory in further mappings is not cached, since the process has too many; use fewer and "
        "larger ones, or from Linux 6.11 on raise vm.max_map_count",
    [PINDOWN_UNCACHED_LOCK_LIMIT] = "what would take idle pins past half of RLIMIT_MEMLOCK is not "
                                    "cached; raise ulimit -l, or set PINDOWN_MAX_BYTES",
    [PINDOWN_UNCACHED_FORK] =
        "only pool memory is cached, since a child would lack the pinned pages; use "
        "pindown_pool_alloc(), or do without RDMAV_FORK_SAFE and ibv_fork_init()",
    [PINDOWN_UNCACHED_INACCESSIBLE] =
        "inaccessible memory is taken for a GPU's, and not cached; set pindown_options.identify",
    [PD_WARN_CHECKED_HIT] =
        "each hit on SysV or file memory makes a system call, since userfaultfd cannot watch it; "
        "use private memory or a memfd, or set PINDOWN_MONITOR=memhooks",
    [PD_WARN_NO_SLOT] = "hits are slow on a thread for whose references there is no more room; use "
                        "fewer threads, hold fewer references, or raise RLIMIT_AS",
};

/* Sets the bits, and returns those that no thread had set before. */
static uint32_t first_of(_Atomic uint32_t *seen, uint32_t bits)
{
    return bits & ~atomic_load(seen) ? bits & ~atomic_fetch_or(seen, bits) : 0;
}

void pd_warn(const struct pindown_cache *cache, unsigned cause, struct pd_span bytes)
{
    if (causes[cause] && first_of(&pd_live(cache)->warned, 1U << cause))
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%zu bytes at %p: %s", pd_span_len(bytes),
               (void *)bytes.start, causes[cause]);
}

void pd_explain_warnings(const struct pindown_cache *cache, char *text, size_t size)
{
    for (uint32_t left = atomic_load(&pd_live(cache)->warned); left; left &= left - 1)
        pd_append(text, size, causes[__builtin_ctz(left)]);
}

void pd_log_monitor(const struct pindown_cache *cache)
{
    if (cache->options.log_level < PINDOWN_LOG_WARN)
        return;
    struct pd_live *const live = pd_live(cache);
    const uint32_t setbacks = first_of(&live->warned_setbacks, pd_client_setbacks(&live->client));
    const struct pindown_monitor_info info = pd_client_describe(&live->client);
    const bool fell_back = info.monitor != cache->options.monitor || setbacks;
    pd_log(&cache->options, fell_back ? PINDOWN_LOG_WARN : PINDOWN_LOG_INFO, "monitor %s: %s",
           pindown_monitor_name(info.monitor), info.why);
}

void pd_warn_of_setbacks(const struct pindown_cache *cache)
{
    struct pd_live *const live = pd_live(cache);
    if (cache->options.log_level < PINDOWN_LOG_WARN)
        return;
    for (uint32_t left = first_of(&live->warned_setbacks, pd_client_setbacks(&live->client)); left;
         left &= left - 1) {
        char cause[PD_MESSAGE_SIZE] = "";
        pd_explain_setbacks(left & -left, cause, sizeof cause);
        const bool off = live->client.uses && !pd_client_uses(&live->client);
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%s: %s",
               off ? "caching has stopped" : "hits have left the fast path", cause);
    }
}
