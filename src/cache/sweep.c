/* SPDX-License-Identifier: MIT */
#include "cache/sweep.h"

#include "cache/reap.h"
#include "os/process.h"

/*
 * A step is one query of the driver. If that takes 100 ns, a busy program spends under a nanosecond
 * a hit on them, and a quiet one a few thousandths of its time.
 */
enum { HITS_PER_STEP = 256, STEPS_PER_MS = 16, MOST_STEPS_FOR_TIME = 256 };
/* A miss takes more steps than it adds pieces, so the sweep gets round to all. */
enum { STEPS_PER_NEW_PIECE = 3 };

struct step {
    struct pd_entry *entry;
    union pd_state state;
    const struct pd_adapter *adapter;
    uint32_t account;
    struct pd_piece piece;
};

/* Under the lock. It copies the piece, since the entry may go while the driver is asked. */
static struct step next_step(struct pd_contents *contents)
{
    if (!contents->sweep)
        contents->sweep = contents->device_list;
    if (!contents->sweep)
        return (struct step){0};
    struct pd_entry *const entry = pd_entry_at(contents->sweep);
    const struct pd_pieces *const pieces = pd_pieces_of(entry);
    struct step step = {entry, pd_node_state(&entry->node), pieces->adapter, pieces->account,
                        pieces->each[contents->sweep_piece]};
    step.piece.span = pd_span_common(step.piece.span, pd_node_span(&entry->node));
    if (++contents->sweep_piece == pieces->count) {
        contents->sweep = entry->next;
        contents->sweep_piece = 0;
    }
    return step;
}

static void sweep(struct pindown_cache *cache, size_t steps)
{
    struct pd_contents *const contents = pd_contents(cache);
    const int cancel = pd_hold_cancel();
    struct step first = {0};
    for (; steps; steps--) {
        pd_lock(&contents->lock);
        const struct step step = next_step(contents);
        pd_unlock(&contents->lock);
        const uintptr_t addr = step.piece.span.start;
        if (!step.entry || (step.entry == first.entry && addr == first.piece.span.start))
            break;
        first = first.entry ? first : step;
        struct pindown_memory now;
        const int error = pd_ask_one(cache, step.adapter, addr, &now);
        /* Frees come in crowds, so one that is found pays for another step. */
        if (error ? error != -ENODATA : !pd_is_same_piece(&step.piece, step.account, addr, &now))
            steps += pd_node_invalidate(&step.entry->node, step.state);
    }
    if (pd_has_dead(contents))
        pd_reap(cache, PD_RETRY_NONE);
    pd_allow_cancel(cancel);
}

/* Only one of the threads that see the clock move gets the steps. */
static size_t steps_for_time(struct pd_contents *contents)
{
    const int64_t now = pd_coarse_ms();
    int64_t then = atomic_load_explicit(&contents->swept_at, memory_order_relaxed);
    if (now <= then || !atomic_compare_exchange_strong(&contents->swept_at, &then, now))
        return 0;
    const size_t steps = (size_t)(now - then) * STEPS_PER_MS;
    return steps < MOST_STEPS_FOR_TIME ? steps : MOST_STEPS_FOR_TIME;
}

void pd_sweep_if_due(struct pindown_cache *cache, uint64_t hits)
{
    if (pd_inside_callback())
        return;
    const size_t steps = steps_for_time(pd_contents(cache)) + (hits % HITS_PER_STEP == 0);
    if (steps)
        sweep(cache, steps);
}

struct news {
    const struct pd_pieces *pieces;
    struct pd_span bytes; /* for which they have just been asked */
};

static bool invalidate_if_outdated(void *ctx, struct pd_node *node, union pd_state state,
                                   struct pd_span span)
{
    const struct news *const news = ctx;
    if (!news || pd_pieces_disagree(pd_pieces_of((const struct pd_entry *)node), news->pieces,
                                    pd_span_common(span, news->bytes)))
        pd_node_invalidate(node, state);
    return true;
}

void pd_sweep_for_miss(struct pindown_cache *cache, const struct pd_pieces *added,
                       struct pd_span bytes)
{
    struct pd_contents *const contents = pd_contents(cache);
    if (added) {
        const struct pd_match live = pd_both(pd_both(pd_owned_by(contents), PD_WHERE(device, true)),
                                             PD_WHERE(life, PD_LIVE));
        pd_lock(&contents->lock);
        pd_index_find(&(struct pd_search){bytes, PD_OVERLAPS, PD_FOR_GET, live,
                                          invalidate_if_outdated, &(struct news){added, bytes}});
        pd_unlock(&contents->lock);
    }
    sweep(cache,
          steps_for_time(contents) + STEPS_PER_NEW_PIECE * (size_t)(added ? added->count : 1));
}

void pindown_adapter_freed(struct pindown_cache *cache, const void *addr, size_t len)
{
    const struct pd_span span = {(uintptr_t)addr, (uintptr_t)addr + len};
    if (!cache || span.end <= span.start || !pd_monitor_is_attached(&pd_contents(cache)->client))
        return;
    pd_index_find(
        &(struct pd_search){span, PD_OVERLAPS, PD_FOR_ANY,
                            pd_both(pd_owned_by(pd_contents(cache)), PD_WHERE(device, true)),
                            invalidate_if_outdated, NULL});
}
