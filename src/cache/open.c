/* SPDX-License-Identifier: MIT */
/* Opens and closes caches. */
#include "cache/open.h"

#include <errno.h>

#include "cache/adapters.h"
#include "cache/arenas.h"
#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/entries.h"
#include "cache/evict.h"
#include "cache/fork.h"
#include "cache/log.h"
#include "cache/query.h"
#include "cache/reap.h"
#include "cache/scan.h"
#include "cache/settings.h"
#include "cache/show.h"
#include "cache/threads.h"
#include "cache/warn.h"
#include "os/callbacks.h"
#include "os/error.h"

/* Under the monitor's setup lock. */
static int make_ready(void *ctx)
{
    struct pindown_cache *const cache = ctx;
    struct pd_contents *const contents = pd_contents(cache);
    const int error = pd_threads_init();
    if (error)
        return error;
    contents->hits_before = pd_threads_hits(contents->client.owner.id);
    for (unsigned flags = 0; flags <= PD_MATCHED_FLAGS; flags++) {
        struct pd_match unchecked =
            pd_both(PD_WHERE(life, PD_LIVE), PD_WHERE(validation, PD_BY_NOTIFICATION));
        if (!(flags & PINDOWN_REQUEST_SHARED))
            unchecked = pd_both(unchecked, PD_WHERE(witnessed, false));
        for (unsigned access = 0; access < PD_ACCESSES && !(flags & ~PD_MATCHED_FLAGS); access++) {
            const unsigned granted = cache->granted[access], index = PD_FAST_INDEX(access, flags);
            contents->fast[index] =
                pd_wanted_if(pd_wanted_in_any_life(contents, granted, flags), unchecked);
            contents->on_device[index] = pd_wanted_if(
                pd_wanted_in_any_life(contents, granted, flags | PINDOWN_REQUEST_DEVICE),
                PD_WHERE(life, PD_LIVE));
        }
    }
    pd_choose_fast_paths(cache);
    pd_budget_review(true);
    pd_show_open(cache);
    pd_caches_add(cache);
    return 0;
}

static int attach(struct pindown_cache *cache)
{
    pd_threads_choose_barrier();
    const struct pd_attachment attachment = {cache->options.monitor, pd_identity_of, make_ready,
                                             cache};
    const int error = pd_monitor_attach(&pd_contents(cache)->client, &attachment);
    if (!error)
        pd_show_monitor(cache);
    return error;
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
        created->domain_count = 0; /* the caller keeps what it has passed */
        pindown_close(created);
        return error;
    }
    *cache = created;
    return 0;
}

int pindown_open_many(const struct pindown_backend *const *backends, void *const *ctxs,
                      size_t count, const struct pindown_options *options,
                      struct pindown_cache **cache)
{
    if (!backends || !ctxs || !cache)
        return pindown_fail(-EINVAL,
                            "the backends, their ctxs or the output for the cache is NULL");
    struct pindown_cache settings = {0};
    int error = pd_read_options(options, &settings);
    if (!error)
        error = pd_read_backends(backends, ctxs, count, &settings);
    if (!error)
        error = create(&settings, cache);
    if (error)
        pd_log(&settings.options, PINDOWN_LOG_ERROR, "%s", pindown_last_error());
    else
        pd_log_monitor(*cache);
    return error;
}

int pindown_open(const struct pindown_backend *backend, void *ctx,
                 const struct pindown_options *options, struct pindown_cache **cache)
{
    if (!backend || !cache)
        return pindown_fail(-EINVAL, "the backend, or the output pointer for the cache, is NULL");
    return pindown_open_many(&backend, &ctx, 1, options, cache);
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
        const int error = pd_unpin_idle(cache, PD_ARENAS_TOO);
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
    const bool attached = pd_monitor_is_attached(&contents->client);
    const int error = attached ? empty(cache) : 0;
    if (error)
        return error;
    /* Until then an adapter may call pindown_adapter_freed(), which needs the cache attached. */
    pd_release_adapters(cache);
    if (attached) {
        may_unmap = hooks_have_let_go(cache);
        pd_arenas_free(cache);
        pd_caches_remove(cache);
        pd_show_close(cache);
        pd_monitor_detach(&contents->client);
    }
    pd_callback_begin();
    for (const struct pd_domain *each = cache->domains; each < cache->domains + cache->domain_count;
         each++)
        if (each->release)
            each->release(each->ctx);
    pd_callback_end();
    if (may_unmap)
        pd_unmap(cache, sizeof(struct pd_layout));
    return 0;
}

void *pindown_backend_ctx(const struct pindown_cache *cache,
                          int (*pin)(void *ctx, const struct pindown_request *req, void **handle))
{
    return cache && cache->backend.pin == pin ? cache->domains->ctx : NULL;
}
