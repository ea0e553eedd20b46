/* SPDX-License-Identifier: MIT */
#include "cache/warn.h"

#include "cache/adapters.h"
#include "cache/log.h"
#include "cache/show.h"
#include "os/error.h"

/* There is no warning for what the program asked for, or for a race. The monitor has its own. */
static const char *const uncached[PINDOWN_UNCACHED_SLOTS] = {
    [PINDOWN_UNCACHED_SHARED] =
        "shared and file memory is not cached by default if the get has remote rights, or the file "
        "is on a disk or can be sealed; set PINDOWN_SHARED=check or pindown_options.shared, add an "
        "arena, or if nobody truncates it get it with PINDOWN_REQUEST_SHARED",
    [PINDOWN_UNCACHED_UNWATCHABLE] =
        "memory that cannot be monitored is not cached; if it is a private file mapping or under "
        "another userfaultfd set PINDOWN_MONITOR=memhooks, else keep /proc mounted and pindown's "
        "descriptors open",
    [PINDOWN_UNCACHED_MAP_COUNT] = "memory in new mappings, or SysV and file memory, is not "
                                   "cached, since the process has too many mappings; use fewer "
                                   "and larger ones, or from Linux 6.11 on raise vm.max_map_count",
    [PINDOWN_UNCACHED_LOCK_LIMIT] =
        "a registration is not cached unless cached pins are known to stay under half of "
        "RLIMIT_MEMLOCK, which on io_uring a user's processes share; raise ulimit -l, or set "
        "PINDOWN_MAX_BYTES",
    [PINDOWN_UNCACHED_FORK] =
        "only pool memory is cached, since a forked child would lack the pinned pages; use "
        "pindown_pool_alloc() or an arena, or do without RDMAV_FORK_SAFE and ibv_fork_init()",
    [PINDOWN_UNCACHED_INACCESSIBLE] =
        "inaccessible memory is taken for a GPU's, and not cached; call pindown_cuda_attach() or "
        "pindown_adapter_add(), or set pindown_options.identify",
    [PINDOWN_UNCACHED_UNPROVED] =
        "device memory is not cached where its adapter cannot vouch for it",
};

static const char *warning_for(unsigned cause)
{
    if (cause < PD_WARN_VALIDATION)
        return uncached[cause];
    if (cause < PD_WARN_NO_SLOT)
        return pd_monitor_validation_warning(cause - PD_WARN_VALIDATION);
    if (cause > PD_WARN_OBSTACLE)
        return pd_monitor_obstacle_warning(cause - PD_WARN_OBSTACLE);
    if (cause == PD_WARN_UNHOOKED)
        return "trusted file memory is cached, but this process's own truncation of it would go "
               "unseen, since libc's calls for that have no hook and the memory cannot be "
               "checked; call pindown_invalidate() after one";
    if (cause == PD_WARN_NO_ARENA)
        return "an arena has lost pages and cannot be registered again, so its gets are registered "
               "one by one; keep all of it mapped and within the limits, or remove it";
    return "hits are slow on a thread that has no room for more references; use fewer threads, "
           "hold fewer references, or raise RLIMIT_AS";
}

/* Sets the bits, and returns those that no thread had set before. */
static uint64_t first_of(_Atomic uint64_t *seen, uint64_t bits)
{
    return bits & ~atomic_load(seen) ? bits & ~atomic_fetch_or(seen, bits) : 0;
}

void pd_warn(const struct pindown_cache *cache, unsigned cause, struct pd_span bytes)
{
    const char *const warning = warning_for(cause);
    if (!warning || !first_of(&pd_contents(cache)->warned, UINT64_C(1) << cause))
        return;
    char text[2 * PD_MESSAGE_SIZE] = "";
    pd_append(text, sizeof text, warning);
    if (cause == PINDOWN_UNCACHED_UNPROVED)
        pd_describe_adapters(cache, text, sizeof text);
    pd_show_warning(cache, text);
    pd_log(&cache->options, PINDOWN_LOG_WARN, "%zu bytes at %p: %s", pd_span_len(bytes),
           (void *)bytes.start, text);
}

void pd_explain_warnings(const struct pindown_cache *cache, char *text, size_t size)
{
    for (uint64_t left = atomic_load(&pd_contents(cache)->warned); left; left &= left - 1)
        pd_append(text, size, warning_for((unsigned)__builtin_ctzll(left)));
}

void pd_log_monitor(const struct pindown_cache *cache)
{
    if (cache->options.log_level < PINDOWN_LOG_WARN)
        return;
    struct pd_contents *const contents = pd_contents(cache);
    const uint64_t problems =
        first_of(&contents->warned_problems, pd_monitor_problems(&contents->client));
    const struct pindown_monitor_info info = pd_monitor_describe(&contents->client);
    const bool fell_back = info.monitor != cache->options.monitor || problems;
    pd_log(&cache->options, fell_back ? PINDOWN_LOG_WARN : PINDOWN_LOG_INFO, "monitor %s: %s",
           pindown_monitor_name(info.monitor), info.why);
}

void pd_warn_of_problems(const struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    if (cache->options.log_level < PINDOWN_LOG_WARN)
        return;
    for (uint64_t left =
             first_of(&contents->warned_problems, pd_monitor_problems(&contents->client));
         left; left &= left - 1) {
        char text[2 * PD_MESSAGE_SIZE];
        pd_monitor_explain(&contents->client, (uint32_t)(left & -left), text, sizeof text);
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%s", text);
    }
}
