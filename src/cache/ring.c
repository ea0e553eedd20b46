/* SPDX-License-Identifier: MIT */
/*
 * The cursor steps over slots that are taken, so a reference that is held for long stops nothing.
 * The ring grows until the cursor seldom meets a taken slot, and shrinks when it has met none for a
 * while.
 */
#include "cache/ring.h"

#include "cache/scan.h"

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

/* It looks at only a few slots, since a wrong guess costs no more than some steps of the cursor. */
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
    /* It goes between the two full blocks, so that they do not make the ring grow on every lap. */
    added->next = after;
    next->next = added;
    return added;
}

/* Returns the first free slot from this one on, or else the block's last slot. */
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
        pd_test_point(PD_AT_RING_LEFT);
        pd_block_enter(block);
        ring->current = block;
        slot = skip_taken(block, block->slots);
    }
    *cursor = slot;
    return pd_slot_is_free(slot) ? slot : NULL;
}

#ifdef PINDOWN_TEST_POINTS
const char *pd_ring_check(const struct pd_ring *ring,
                          const char *(*check)(const struct pd_block *block))
{
    size_t most = ring->zone->used / sizeof(struct pd_block);
    const struct pd_block *block = ring->current;
    do {
        PD_INVARIANT(block && most--, "a ring comes back to its current block");
        PD_INVARIANT(!pd_slot_is_free(&block->slots[PD_SLOTS]),
                     "a block's extra slot is never free");
        PD_CHECK(check(block));
    } while ((block = block->next) != ring->current);
    for (block = ring->spares; block; block = block->next) {
        PD_INVARIANT(most--, "no spare block is in the ring");
        PD_CHECK(check(block));
    }
    return NULL;
}
#endif
