/* SPDX-License-Identifier: MIT */
/*
 * A miss puts the range in the index, has it monitored, makes room, and pins with no lock held. It
 * publishes the entry only if no release has touched the range meanwhile. Otherwise the
 * registration serves this one get.
 */
#include "cache/miss.h"

#include <errno.h>

#include "cache/caches.h"
#include "cache/device.h"
#include "cache/entries.h"
#include "cache/evict.h"
#include "cache/hints.h"
#include "cache/log.h"
#include "cache/plan.h"
#include "cache/reap.h"
#include "cache/warn.h"
#include "os/process.h"

enum { CACHEABLE = -1 };
/* A pin that keeps failing gives up after this many unpins, plus two for each entry. */
enum { EXTRA_UNPINS = 1024 };

struct miss {
    struct pindown_cache *cache;
    const struct pd_query *query;
    const struct pd_plan *plan;
    struct pd_entry *entry;
    size_t charge;
    bool counted;         /* against the cache's limits */
    uint64_t unpins;      /* the cache's count of unpins when room was last looked for */
    union pd_state found; /* see struct pd_monitoring */
    int uncached;         /* enum pindown_uncached, or CACHEABLE */
};

static void refuse_caching(struct miss *miss, enum pindown_uncached reason)
{
    if (miss->uncached == CACHEABLE)
        miss->uncached = (int)reason;
}

/* Under the lock. */
static bool try_to_count(struct miss *miss)
{
    struct pindown_stats *const stats = &pd_contents(miss->cache)->stats;
    miss->unpins = stats->unpins;
    miss->counted = stats->regions < miss->cache->options.max_regions &&
                    miss->charge <= miss->cache->options.max_bytes - stats->bytes_pinned;
    if (miss->counted) {
        stats->regions++;
        stats->bytes_pinned += miss->charge;
    }
    return miss->counted;
}

static int insert_entry(struct miss *miss)
{
    const struct pindown_cache *const cache = miss->cache;
    struct pd_contents *const contents = pd_contents(cache);
    const bool device = miss->query->flags & PINDOWN_REQUEST_DEVICE;
    const union pd_state state = {
        .kind = PD_KIND_ENTRY,
        .rights = miss->plan->access,
        .device = device,
        .moved_by_fork = cache->backend.flags & PINDOWN_BACKEND_FORK_MOVES && !device,
    };
    for (struct pd_shortage shortage = {0};;) {
        pd_lock(&contents->lock);
        miss->entry = pd_entry_new(contents);
        if (miss->entry) {
            pd_monitor_insert(&contents->client, &miss->entry->node, miss->plan->span, state);
            try_to_count(miss);
        }
        shortage.unpins = contents->stats.unpins;
        pd_unlock(&contents->lock);
        if (miss->entry)
            return 0;
        if (!pd_make_room(miss->cache, &shortage))
            return pindown_fail(-ENOMEM, "no room for more than %u ranges in this process",
                                pd_node_count());
    }
}

static bool keep_identity(const struct miss *miss, uint64_t identity)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    pd_lock(&contents->lock);
    struct pd_extension *const extension = pd_extension_make(contents, miss->entry);
    if (extension)
        extension->identity = identity;
    pd_unlock(&contents->lock);
    return extension;
}

/* A range that will not be cached is monitored too, so that pindown_ref_stale() has an answer. */
static int start_monitoring(struct miss *miss)
{
    const struct pd_query *const query = miss->query;
    const bool device = query->flags & PINDOWN_REQUEST_DEVICE;
    const struct pd_memory memory = {
        .pages = pd_pages(miss->plan->span.start, pd_span_len(miss->plan->span)),
        .allocation = device ? &query->allocation : NULL,
        .sync = query->sync,
        .trust_shared = query->flags & PINDOWN_REQUEST_SHARED,
    };
    struct pd_monitoring monitoring;
    const int error = pd_monitor_start(&pd_contents(miss->cache)->client, &miss->entry->node,
                                       &memory, &monitoring);
    if (error)
        return error;
    if (monitoring.found.validation == PD_UNMONITORED)
        refuse_caching(miss, monitoring.why);
    if (!pd_needs_validator(monitoring.found) || keep_identity(miss, monitoring.identity)) {
        miss->found = monitoring.found;
    } else {
        pd_monitor_end_validation(monitoring.found.validation, monitoring.identity);
        refuse_caching(miss, PINDOWN_UNCACHED_UNWATCHABLE);
    }
    if (miss->cache->backend.flags & PINDOWN_BACKEND_FORK_HOLES && !device && !miss->plan->in_pool)
        refuse_caching(miss, PINDOWN_UNCACHED_FORK);
    return 0;
}

static int count_against_limits(struct miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    const struct pindown_options *const options = &miss->cache->options;
    for (struct pd_shortage shortage = {0}; !miss->counted;) {
        pd_lock(&contents->lock);
        const bool counted = try_to_count(miss);
        const uint64_t regions = contents->stats.regions, bytes = contents->stats.bytes_pinned;
        pd_unlock(&contents->lock);
        const size_t room = options->max_bytes - bytes;
        shortage.bytes = miss->charge > room ? miss->charge - room : 0;
        shortage.unpins = miss->unpins;
        if (counted || pd_make_room(miss->cache, &shortage))
            continue;
        if (shortage.bytes)
            return pindown_fail(-ENOSPC,
                                "%zu more bytes would pass the limit of %zu, and all %zu "
                                "that are pinned are in use",
                                miss->charge, options->max_bytes, (size_t)bytes);
        return pindown_fail(-ENOSPC, "the limit of %zu regions is reached, and all are in use",
                            (size_t)regions);
    }
    return 0;
}

/*
 * Cached pins may take half of RLIMIT_MEMLOCK, which leaves the program the rest. Held entries
 * count too, since a put makes one idle without looking at any limit.
 */
static void charge_budget(struct miss *miss)
{
    const size_t budget = miss->cache->budget;
    if (budget == SIZE_MAX || miss->uncached != CACHEABLE ||
        miss->query->flags & PINDOWN_REQUEST_DEVICE)
        return;
    struct pd_shortage shortage = {.unpins = miss->unpins};
    for (size_t used = atomic_load(pd_budget_used()); miss->charge <= budget;) {
        if (used + miss->charge <= budget) {
            if (!atomic_compare_exchange_weak(pd_budget_used(), &used, used + miss->charge))
                continue;
            atomic_fetch_add(&pd_contents(miss->cache)->budget_used, miss->charge);
            miss->entry->budgeted = true;
            return;
        }
        shortage.bytes = used + miss->charge - budget;
        if (!pd_make_shared_room(miss->cache, &shortage, true))
            break;
        used = atomic_load(pd_budget_used());
    }
    refuse_caching(miss, PINDOWN_UNCACHED_LOCK_LIMIT);
}

static int pin(struct miss *miss)
{
    struct pindown_cache *const cache = miss->cache;
    const struct pd_query *const query = miss->query;
    const struct pindown_request request = {
        sizeof request, (void *)miss->plan->span.start, pd_span_len(miss->plan->span),
        query->flags & PINDOWN_REQUEST_EXACT ? pd_with_local_write(query->access)
                                             : miss->plan->access,
        query->flags};
    uint64_t give_up_at = 0;
    for (struct pd_shortage shortage = {miss->charge, miss->unpins, 0};;) {
        const unsigned messages = pd_error_serial();
        void *handle = NULL;
        int error = cache->backend.pin(cache->ctx, &request, &handle);
        if (!error) {
            miss->entry->ref.visible.handle = handle;
            return 0;
        }
        error = error < 0 ? error : -error;
        char cause[PD_MESSAGE_SIZE];
        pd_callback_error(error, messages, cause);

        struct pd_contents *const contents = pd_contents(cache);
        pd_lock(&contents->lock);
        contents->stats.failed_pins++;
        /* Other threads refill the cache, so "nothing left to evict" may never come. */
        if (!give_up_at)
            give_up_at = contents->stats.unpins + 2 * contents->stats.regions + EXTRA_UNPINS;
        const bool hopeless = contents->stats.unpins > give_up_at;
        pd_unlock(&contents->lock);
        if (error == -ENOMEM && !(query->flags & PINDOWN_REQUEST_DEVICE) &&
            miss->charge > pd_lock_limit())
            return pindown_fail(error,
                                "cannot pin %zu bytes, more than RLIMIT_MEMLOCK (ulimit -l): %s",
                                request.len, cause);
        const bool full = error == -ENOMEM || error == -ENOSPC || error == -EAGAIN;
        if (!full || hopeless || miss->plan->widened ||
            !(error == -ENOMEM ? pd_make_shared_room(cache, &shortage, false)
                               : pd_make_room(cache, &shortage)))
            return pindown_fail(error, "cannot pin %zu bytes at %p%s: %s", request.len,
                                request.addr, full ? ", with nothing left to evict" : "", cause);
    }
}

/* Under the lock. */
static void count_miss(struct pd_contents *contents, const struct miss *miss)
{
    contents->stats.misses++;
    contents->stats.pins++;
    contents->stats.bytes_registered += miss->charge;
    if (miss->uncached != CACHEABLE)
        contents->stats.uncached[miss->uncached]++;
    const size_t credit = atomic_load_explicit(&contents->merge_credit, memory_order_relaxed) +
                          PD_CREDIT_PER_BYTE * pd_charge(miss->query->bytes);
    atomic_store_explicit(&contents->merge_credit,
                          credit > miss->plan->credit ? credit - miss->plan->credit : 0,
                          memory_order_relaxed);
}

static void publish(struct miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    struct pd_entry *const entry = miss->entry;
    const struct pd_plan *const plan = miss->plan;
    pd_lock(&contents->lock);
    if (miss->uncached != CACHEABLE)
        pd_test_point(PD_AT_MISS_CHECKED);
    else if (!pd_monitor_publish(&entry->node, miss->found, PD_LIVE))
        refuse_caching(miss, PINDOWN_UNCACHED_RACE);
    const bool cached = miss->uncached == CACHEABLE;
    if (!cached)
        pd_node_annotate(&entry->node, miss->found);
    pd_entry_move(contents, entry, cached ? PD_CACHED : PD_AWAITING_PUT);
    for (unsigned i = 0; cached && i < plan->replaced_count; i++)
        pd_entry_retire(plan->replaced[i].entry, plan->replaced[i].state, PD_MERGED);
    count_miss(contents, miss);
    pd_unlock(&contents->lock);

    if (cached)
        pd_hints_set(miss->cache, miss->query, entry, false);
    if (cached && plan->replaced_count)
        pd_reap(miss->cache, PD_RETRY_NONE);
}

static void abandon(const struct miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    pd_entry_end_validation(miss->entry, miss->found);
    pd_lock(&contents->lock);
    if (miss->counted) {
        contents->stats.regions--;
        contents->stats.bytes_pinned -= miss->charge;
    }
    atomic_fetch_sub(&miss->entry->ref.count, 1);
    struct pd_waiters due = {0};
    pd_entry_free(contents, miss->entry, &due);
    pd_unlock(&contents->lock);
    pd_waiters_call(contents, due);
}

static int attempt(struct pindown_cache *cache, const struct pd_query *query,
                   const struct pd_plan *plan, struct pindown_ref **ref)
{
    struct miss miss = {cache, query, plan, .charge = pd_charge(plan->span), .uncached = CACHEABLE};
    if (query->flags & PINDOWN_REQUEST_EXACT)
        refuse_caching(&miss, PINDOWN_UNCACHED_EXACT);
    pd_test_point(PD_AT_MISS_PLANNED);
    int error = insert_entry(&miss);
    if (error)
        return error;
    pd_test_point(PD_AT_MISS_PENDING);
    error = pd_plan_holds(plan) ? start_monitoring(&miss) : -ESTALE;
    if (!error) {
        pd_test_point(PD_AT_MISS_MONITORED);
        error = count_against_limits(&miss);
    }
    if (!error) {
        charge_budget(&miss);
        /* More than was asked for is worth pinning only if it is kept. */
        error = plan->widened && miss.uncached != CACHEABLE ? -ESTALE : pin(&miss);
    }
    if (error) {
        abandon(&miss);
        return error;
    }
    pd_test_point(PD_AT_MISS_PINNED);
    publish(&miss);
    pd_log(&cache->options, PINDOWN_LOG_DEBUG, "miss: pinned %zu bytes at %p, access %#x%s%s",
           pd_span_len(plan->span), (void *)plan->span.start, plan->access,
           miss.uncached == CACHEABLE ? "" : ", not cached: ",
           miss.uncached == CACHEABLE ? "" : pindown_uncached_name(miss.uncached));
    if (miss.uncached != CACHEABLE)
        pd_warn(cache, (unsigned)miss.uncached, query->bytes);
    *ref = &miss.entry->ref.visible;
    return 0;
}

int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pindown_ref **ref)
{
    struct pd_plan plan;
    int error = pd_plan_narrow(cache, query, &plan);
    if (error)
        return error;
    const int cancel = pd_hold_cancel();
    if (cache->options.identify)
        pd_sweep_allocations(cache);
    if (query->sync == PD_SYNCED && !(query->flags & PINDOWN_REQUEST_EXACT))
        pd_plan_widen(cache, query, &plan);
    error = attempt(cache, query, &plan, ref);
    if (error && plan.widened) {
        const bool in_pool = plan.in_pool;
        pd_plan_narrow(cache, query, &plan);
        plan.in_pool = in_pool;
        error = attempt(cache, query, &plan, ref);
    }
    if (error)
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%s", pindown_last_error());
    pd_allow_cancel(cancel);
    return error;
}
