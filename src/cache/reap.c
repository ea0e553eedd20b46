/* SPDX-License-Identifier: MIT */
/* Unpins dead entries once nobody holds them: chosen under the lock, unpinned after it. */
#include "cache/cache.h"
#include "os/error.h"

/* Entries in UNPINNING, linked through "next". */
struct batch {
    uint32_t first;
};

static _Thread_local unsigned unpin_depth PD_FAST_TLS;

bool pd_inside_unpin(void)
{
    return unpin_depth > 0;
}

static void enter_limbo(struct pd_live *live, struct pd_entry *entry)
{
    live->endings[entry->ending]++;
    pd_entry_move(live, entry, PD_LIMBO);
}

static bool take_dead(struct pd_live *live)
{
    if (!atomic_load(&live->client.owner.dead))
        return false;
    for (uint32_t id = atomic_exchange(&live->client.owner.dead, 0); id;) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->node.link;
        if (!entry->awaited) {
            enter_limbo(live, entry);
            continue;
        }
        entry->awaited = false;
        live->awaited--;
        if (entry->place == PD_FREED)
            pd_node_give(&live->free_entries, &entry->node);
    }
    pd_step(PD_STEP_REAP_DEAD);
    return true;
}

static void take_unqueued(struct pd_live *live)
{
    uint32_t id = live->lists[PD_CLOCK];
    for (size_t left = live->population[PD_CLOCK]; left; left--) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->next;
        if (atomic_load(&entry->node.state) & PD_NODE_LIVE)
            continue;
        entry->awaited = true;
        live->awaited++;
        enter_limbo(live, entry);
    }
}

static void push(struct batch *batch, struct pd_entry *entry)
{
    entry->next = batch->first;
    batch->first = pd_node_id(&entry->node);
}

static struct pd_entry *pop(struct batch *batch)
{
    if (!batch->first)
        return NULL;
    struct pd_entry *const entry = pd_entry_at(batch->first);
    batch->first = entry->next;
    return entry;
}

static void claim(struct pd_live *live, struct pd_entry *entry, struct batch *batch)
{
    pd_entry_move(live, entry, PD_UNPINNING);
    push(batch, entry);
}

/* Claims the entries in limbo that nobody holds, by the scans so far. */
static void claim_idle(struct pd_live *live, struct batch *batch)
{
    uint32_t id = live->lists[PD_LIMBO];
    for (size_t left = live->population[PD_LIMBO]; left; left--) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->next;
        if (pd_in_slots(entry))
            continue;
        if (atomic_load(&entry->ref.count))
            pd_entry_move(live, entry, PD_PARKED);
        else
            claim(live, entry, batch);
    }
}

static void scan_and_claim(struct pd_live *live, struct batch *batch)
{
    pd_scan_gets();
    claim_idle(live, batch);
    if (!live->population[PD_LIMBO] || !pd_defends(PD_DEFENCE_PUT_SCAN))
        return;
    pd_scan_puts();
    claim_idle(live, batch);
}

/* One barrier for each death is enough: after it, no get can come to hold the entry. */
static void empty_limbo(struct pd_live *live, struct batch *batch)
{
    if (pd_threads_alone())
        scan_and_claim(live, batch);
    if (!live->population[PD_LIMBO])
        return;
    /* Even when alone: a thread that only puts has no record, and may have seen the entry live. */
    pd_threads_barrier();
    scan_and_claim(live, batch);
    /* The put of each slot that is still counted will see the entry dead, and settle it. */
    while (live->lists[PD_LIMBO])
        pd_entry_move(live, pd_entry_at(live->lists[PD_LIMBO]), PD_PARKED);
}

static void claim_failed(struct pd_live *live, enum pd_retry retry, struct batch *batch)
{
    size_t count = retry == PD_RETRY_ALL ? SIZE_MAX : retry == PD_RETRY_ONE;
    for (; count && live->lists[PD_FAILED]; count--)
        claim(live, pd_entry_at(live->lists[PD_FAILED]), batch);
}

static int unpin(const struct pindown_cache *cache, const struct pd_entry *entry, bool report)
{
    const unsigned messages = pd_error_serial();
    unpin_depth++;
    int error = cache->backend.unpin(cache->ctx, entry->ref.visible.handle);
    if (error) {
        error = error < 0 ? error : -error;
        char cause[PD_MESSAGE_SIZE];
        pd_callback_error(error, messages, cause);
        const struct pd_span span = pd_node_span(&entry->node);
        pd_log(&cache->options, PINDOWN_LOG_WARN, "cannot unpin %zu bytes at %p, for now: %s",
               pd_span_len(span), (void *)span.start, cause);
        if (report)
            pindown_fail(error, "cannot unpin %zu bytes at %p: %s", pd_span_len(span),
                         (void *)span.start, cause);
    }
    unpin_depth--;
    return error;
}

static int unpin_batch(struct pindown_cache *cache, struct batch batch)
{
    if (!batch.first)
        return 0;
    pd_step(PD_STEP_REAP_IDLE);
    const int cancel = pd_hold_cancel();
    struct batch done = {0}, failed = {0};
    int first_error = 0;
    for (struct pd_entry *entry; (entry = pop(&batch));) {
        const int error = unpin(cache, entry, !first_error);
        push(error ? &failed : &done, entry);
        first_error = first_error ? first_error : error;
    }

    struct pd_live *const live = pd_live(cache);
    uint32_t due = 0;
    pd_lock(&live->lock);
    for (struct pd_entry *entry; (entry = pop(&failed));) {
        live->stats.failed_unpins++;
        pd_entry_move(live, entry, PD_FAILED);
    }
    for (struct pd_entry *entry; (entry = pop(&done));) {
        live->stats.unpins++;
        live->stats.regions--;
        live->stats.bytes_pinned -= pd_charge(pd_node_span(&entry->node));
        due = pd_entry_free(live, entry, due);
    }
    pd_unlock(&live->lock);
    pd_notify(live, due);
    pd_allow_cancel(cancel);
    return first_error;
}

static int reap(struct pindown_cache *cache, struct pd_entry *put, enum pd_retry retry)
{
    struct pd_live *const live = pd_live(cache);
    struct batch batch = {0};
    pd_lock(&live->lock);
    /* Since the put, the entry may have ended and become another's, or be held again. */
    if (put && pd_owns(live, atomic_load(&put->node.state)) && put->place == PD_PARKED &&
        !pd_looks_held(put))
        claim(live, put, &batch);
    if (take_dead(live))
        empty_limbo(live, &batch);
    claim_failed(live, retry, &batch);
    pd_unlock(&live->lock);
    return unpin_batch(cache, batch);
}

int pd_reap(struct pindown_cache *cache, enum pd_retry retry)
{
    return reap(cache, NULL, retry);
}

int pd_reap_unqueued(struct pindown_cache *cache)
{
    struct pd_live *const live = pd_live(cache);
    struct batch batch = {0};
    pd_lock(&live->lock);
    take_dead(live);
    take_unqueued(live);
    if (live->population[PD_LIMBO])
        empty_limbo(live, &batch);
    pd_unlock(&live->lock);
    return unpin_batch(cache, batch);
}

void pd_settle_parked(struct pindown_cache *cache)
{
    struct pd_live *const live = pd_live(cache);
    struct batch batch = {0};
    if (!(atomic_load(&pd_alert.bits) & PD_ALERT_FENCE))
        return;
    pd_lock(&live->lock);
    pd_scan_gets();
    pd_scan_puts();
    uint32_t id = live->lists[PD_PARKED];
    for (size_t left = live->population[PD_PARKED]; left; left--) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->next;
        if (!pd_looks_held(entry))
            claim(live, entry, &batch);
    }
    pd_unlock(&live->lock);
    unpin_batch(cache, batch);
}

void pd_settle(struct pd_entry *entry)
{
    /* The reference is gone, so another thread may be closing the cache. */
    const uint32_t owner = pd_state_owner(atomic_load(&entry->node.state));
    struct pindown_cache *const cache = pd_caches_enter(owner);
    if (!cache)
        return;
    reap(cache, entry, PD_RETRY_ONE);
    pd_caches_leave(owner);
}

void pd_settle_slot(struct pd_ref *slot, struct pd_entry *entry)
{
    /* A signal handler has forked since the slot was taken. The child must not find it free. */
    if (!pd_node_span(&entry->node).end) {
        atomic_store(&slot->id, 0);
        return;
    }
    pd_scan_slot(slot);
    pd_settle(entry);
}
