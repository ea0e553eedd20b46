/* SPDX-License-Identifier: MIT */
/*
 * A thread's ring of blocks of slots. The cursor steps over slots that are taken, so one that is
 * held for long stops nothing. The ring grows until the cursor seldom meets one, and shrinks when
 * it has met none for a while. A block that leaves the ring may still have references in it.
 */
#include "cache/refs.h"

enum { SAMPLES = 4, CALM_ENOUGH = 16 };

static void clear(struct pd_block *block)
{
    for (size_t i = 0; i < PD_SLOTS; i++) {
        /* Relaxed: pd_block_enter() publishes the block. */
        atomic_store_explicit(&block->slots[i].id, PD_REF_FREE, memory_order_relaxed);
        block->slots[i].scanned_id = PD_REF_FREE;
    }
}

void pd_ring_init(struct pd_ring *ring, struct pd_block *first, struct pd_zone *zone)
{
    clear(first);
    first->next = first;
    *ring = (struct pd_ring){.current = first, .zone = zone};
}

/* A few slots stand for all, since a wrong guess costs only some steps of the cursor. */
static bool has_room(const struct pd_block *block)
{
    _Static_assert(SAMPLES == 4, "one test for each");
    const size_t apart = PD_SLOTS / SAMPLES;
    const struct pd_ref *const last = &block->slots[PD_SLOTS - 1];
    return pd_slot_is_free(last) && pd_slot_is_free(last - apart) &&
           pd_slot_is_free(last - 2 * apart) && pd_slot_is_free(last - 3 * apart);
}

static struct pd_block *take_block(struct pd_ring *ring)
{
    struct pd_block *block = ring->spares;
    if (block)
        ring->spares = block->next;
    /* A program that leaks references must leave room for the records of its later threads. */
    else if (atomic_load(&ring->zone->used) < ring->zone->size / 2 &&
             (block = pd_zone_take(ring->zone, sizeof *block)))
        clear(block);
    return block;
}

static struct pd_block *choose_block(struct pd_ring *ring)
{
    struct pd_block *const next = ring->current->next, *const after = next->next;
    if (has_room(next)) {
        if (++ring->calm < CALM_ENOUGH || next == ring->current || !has_room(after))
            return next;
        ring->current->next = after;
        next->next = ring->spares;
        ring->spares = next;
        return after;
    }
    ring->calm = 0;
    struct pd_block *const added = has_room(after) ? NULL : take_block(ring);
    if (!added)
        return after;
    /* Between the two, so that blocks that stay full do not make the ring grow on every lap. */
    added->next = after;
    next->next = added;
    return added;
}

/* With no free slot from here on, the block's last. */
static struct pd_ref *skip_taken(struct pd_block *block, struct pd_ref *slot)
{
    while (slot < &block->slots[PD_SLOTS - 1] && !pd_slot_is_free(slot))
        slot++;
    return slot;
}

struct pd_ref *pd_ring_advance(struct pd_ring *ring, struct pd_ref **cursor)
{
    struct pd_ref *slot = skip_taken(ring->current, *cursor);
    if (!pd_slot_is_free(slot)) {
        struct pd_block *const block = choose_block(ring);
        pd_block_leave(ring->current);
        pd_step(PD_STEP_RING_LEFT);
        pd_block_enter(block);
        ring->current = block;
        slot = skip_taken(block, block->slots);
    }
    *cursor = slot;
    return pd_slot_is_free(slot) ? slot : NULL;
}
