/* SPDX-License-Identifier: MIT */
/* Opens and closes caches. */
#include "cache/open.h"

#include <errno.h>

#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/entries.h"
#include "cache/evict.h"
#include "cache/fork.h"
#include "cache/log.h"
#include "cache/query.h"
#include "cache/reap.h"
#include "cache/scan.h"
#include "cache/threads.h"
#include "cache/warn.h"
#include "os/callbacks.h"
#include "os/error.h"
#include "os/settings.h"

enum {
    KNOWN_BACKEND_FLAGS = PINDOWN_BACKEND_FORK_SAFE | PINDOWN_BACKEND_FORK_HOLES |
                          PINDOWN_BACKEND_FORK_MOVES | PINDOWN_BACKEND_ANY_THREAD |
                          PINDOWN_BACKEND_FORK_UNPINS | PINDOWN_BACKEND_USER_LIMIT |
                          PINDOWN_BACKEND_PLAIN_ERRORS | PINDOWN_BACKEND_PINNING_THREAD,
    KNOWN_OPTION_FLAGS =
        PINDOWN_OPTION_CACHE_FIRST_USE | PINDOWN_OPTION_KEEP_AT_FORK | PINDOWN_OPTION_WIDEN,
};

static int read_log_level(struct pindown_options *options)
{
    static const char *const words[] = {"off", "error", "warn", "info", "debug", NULL};
    uint32_t index = (options->log ? PINDOWN_LOG_WARN : PINDOWN_LOG_OFF) - PINDOWN_LOG_OFF;
    const uint32_t given = options->log_level;
    if (given != PINDOWN_LOG_DEFAULT && given <= PINDOWN_LOG_DEBUG)
        return 0;
    const int error = given ? pindown_fail(-EINVAL, "%u is not an enum pindown_log_level", given)
                            : pd_setting_word("PINDOWN_LOG", words, &index);
    options->log_level = index + PINDOWN_LOG_OFF;
    return error;
}

static int check_flags(const struct pindown_options *options)
{
    if (options->flags & ~(uint32_t)KNOWN_OPTION_FLAGS || options->reserved)
        return pindown_fail(-E2BIG, "struct pindown_options: unknown flags, or reserved is not 0");
    return 0;
}

static int read_options(const struct pindown_options *given, struct pindown_cache *cache)
{
    struct pindown_options *const options = &cache->options;
    int error = pindown_read_struct("struct pindown_options", given, sizeof *options, options);
    if (!error)
        error = read_log_level(options);
    if (!error)
        error = check_flags(options);
    if (!error)
        error = pd_monitor_read_setting(&options->monitor);
    if (!error && !options->max_bytes)
        error = pd_setting_amount("PINDOWN_MAX_BYTES", true, &options->max_bytes);
    if (!error && !options->max_regions)
        error = pd_setting_amount("PINDOWN_MAX_REGIONS", false, &options->max_regions);
    if (error)
        return error;

    cache->budgeted = !options->max_bytes;
    options->max_bytes = options->max_bytes ? options->max_bytes : SIZE_MAX;
    options->max_regions = options->max_regions ? options->max_regions : SIZE_MAX;
    return 0;
}

static unsigned with_implied(const struct pindown_backend *backend, unsigned access)
{
    for (unsigned before = ~0U; access != before;) {
        before = access;
        access = pd_with_local_write(access | backend->implied_always);
        access |= access & PINDOWN_LOCAL_WRITE ? backend->implied_by_local_write : 0;
        access |= access & PINDOWN_REMOTE_READ ? backend->implied_by_remote_read : 0;
        access |= access & PINDOWN_REMOTE_WRITE ? backend->implied_by_remote_write : 0;
    }
    return access;
}

static int read_backend(const struct pindown_backend *given, struct pindown_cache *cache)
{
    struct pindown_backend *const backend = &cache->backend;
    const int error =
        pindown_read_struct("struct pindown_backend", given, sizeof *backend, backend);
    if (error)
        return error;
    if (!backend->pin || !backend->unpin)
        return pindown_fail(-EINVAL, "the backend needs both pin and unpin");
    if (backend->flags & ~(uint64_t)KNOWN_BACKEND_FLAGS)
        return pindown_fail(-E2BIG, "unknown backend flags %#jx",
                            (uintmax_t)(backend->flags & ~(uint64_t)KNOWN_BACKEND_FLAGS));
    if (backend->alignment & (backend->alignment - 1))
        return pindown_fail(-EINVAL, "the backend's alignment, %zu, is not a power of two",
                            backend->alignment);
    if (with_implied(backend, PD_ACCESSES - 1) >= PD_ACCESSES)
        return pindown_fail(-EINVAL, "the backend implies unknown access bits");

    backend->alignment = backend->alignment ? backend->alignment : 1;
    backend->max_len = backend->max_len ? backend->max_len : SIZE_MAX;
    if (backend->max_regions && backend->max_regions < cache->options.max_regions)
        cache->options.max_regions = backend->max_regions;
    for (unsigned access = 0; access < PD_ACCESSES; access++)
        cache->granted[access] = (uint8_t)with_implied(backend, access);
    return 0;
}

/* Under the monitor's setup lock. */
static int make_ready(void *ctx)
{
    struct pindown_cache *const cache = ctx;
    struct pd_contents *const contents = pd_contents(cache);
    const int error = pd_threads_init();
    if (error)
        return error;
    contents->hits_before = pd_threads_hits(contents->client.owner.id);
    for (unsigned access = 0; access < PD_ACCESSES; access++) {
        const unsigned granted = cache->granted[access];
        const struct pd_match unchecked = PD_WHERE(validation, PD_BY_NOTIFICATION);
        contents->fast[access] = pd_both(pd_match_for(contents, granted, 0), unchecked);
        contents->fast[PD_ACCESSES + access] =
            pd_both(pd_match_for(contents, granted, PINDOWN_REQUEST_SHARED), unchecked);
    }
    if (!pd_monitor_must_always_sync(&contents->client))
        *(cache->options.identify ? &contents->fast_once_identified : &contents->fast_at_once) =
            PD_ACCESSES;
    pd_budget_review(true);
    pd_caches_add(cache);
    return 0;
}

static int attach(struct pindown_cache *cache)
{
    pd_threads_choose_barrier();
    const struct pd_attachment attachment = {cache->options.monitor, &cache->options, make_ready,
                                             cache};
    return pd_monitor_attach(&pd_contents(cache)->client, &attachment);
}

int pd_reattach(struct pindown_cache *cache)
{
    if (cache->backend.flags & PINDOWN_BACKEND_FORK_SAFE)
        return attach(cache);
    return pindown_fail(-ECHILD, "this cache came through fork(), and its device did not; "
                                 "open a new one in the child");
}

static int create(const struct pindown_cache *settings, struct pindown_cache **cache)
{
    void *memory = NULL;
    int error = pd_wiped_map(sizeof(struct pd_layout), PD_MAX_PAGE, &memory);
    if (error)
        return error;
    struct pindown_cache *const created = memory;
    *created = *settings;
    error = attach(created);
    if (error) {
        pd_unmap(memory, sizeof(struct pd_layout));
        return error;
    }
    if (created->backend.flags & PINDOWN_BACKEND_FORK_MOVES)
        error = pd_monitor_invalidate_at_fork();
    if (!error &&
        created->backend.flags & (PINDOWN_BACKEND_FORK_UNPINS | PINDOWN_BACKEND_USER_LIMIT))
        error = pd_add_fork_handlers();
    if (error) {
        created->backend.release = NULL;
        pindown_close(created);
        return error;
    }
    *cache = created;
    return 0;
}

int pindown_open(const struct pindown_backend *backend, void *ctx,
                 const struct pindown_options *options, struct pindown_cache **cache)
{
    if (!backend || !cache)
        return pindown_fail(-EINVAL, "the backend, or the output pointer for the cache, is NULL");
    struct pindown_cache settings = {.ctx = ctx};
    int error = read_options(options, &settings);
    if (!error)
        error = read_backend(backend, &settings);
    if (!error)
        error = create(&settings, cache);
    if (error)
        pd_log(&settings.options, PINDOWN_LOG_ERROR, "%s", pindown_last_error());
    else
        pd_log_monitor(*cache);
    return error;
}

static size_t count_held(struct pd_contents *contents)
{
    pd_lock(&contents->lock);
    pd_scan_gets();
    pd_scan_puts();
    size_t held = contents->population[PD_PINNING] + contents->population[PD_AWAITING_PUT];
    for (const struct pd_entry *entry = pd_first_cached(contents); entry;
         entry = pd_next_cached(contents, entry))
        held += pd_looks_held(entry);
    pd_unlock(&contents->lock);
    return held;
}

static int empty(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_reap_missed_puts(cache);
    for (unsigned round = 0;; round++) {
        const size_t held = count_held(contents);
        if (held)
            return pindown_fail(-EBUSY, "%zu registration%s still held", held,
                                held == 1 ? " is" : "s are");
        const int error = pd_unpin_idle(cache);
        pd_lock(&contents->lock);
        const bool is_empty = contents->stats.regions == 0;
        pd_unlock(&contents->lock);
        if (error || is_empty)
            return error;
        pd_back_off(round);
    }
}

/* False if a hook may still write to the cache, to queue an entry that was reaped without it. */
static bool hooks_have_let_go(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    for (unsigned round = 0; round < PD_HOOK_PATIENCE; round++) {
        pd_lock(&contents->lock);
        const bool unqueued = contents->unqueued;
        pd_unlock(&contents->lock);
        if (!unqueued)
            return true;
        pd_back_off(round);
        pd_reap(cache, PD_RETRY_NONE);
    }
    return false;
}

int pindown_close(struct pindown_cache *cache)
{
    if (!cache)
        return 0;
    struct pd_contents *const contents = pd_contents(cache);
    bool may_unmap = true;
    if (pd_monitor_is_attached(&contents->client)) {
        const int error = empty(cache);
        if (error)
            return error;
        may_unmap = hooks_have_let_go(cache);
        pd_caches_remove(cache);
        pd_monitor_detach(&contents->client);
    }
    pd_callback_begin();
    if (cache->backend.release)
        cache->backend.release(cache->ctx);
    pd_callback_end();
    if (may_unmap)
        pd_unmap(cache, sizeof(struct pd_layout));
    return 0;
}

void *pindown_backend_ctx(const struct pindown_cache *cache,
                          int (*pin)(void *ctx, const struct pindown_request *req, void **handle))
{
    return cache && cache->backend.pin == pin ? cache->ctx : NULL;
}
