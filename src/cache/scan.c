/* SPDX-License-Identifier: MIT */
/*
 * Finds out which entries are held in slots. Each slot remembers what the last scan saw in it, and
 * each entry counts the slots in which it was seen. A get can change only a block that its thread
 * has entered, so a scan of those blocks finds every new reference, however many old ones there
 * are. An entry whose count is then zero is in no slot. Any other count may be too high, since a
 * put tells nobody, and only then do the other blocks have to be read.
 */
#include "cache/cache.h"

/* pd_block.visit. A block is on one of the two lists of visited ones unless it is SCANNED. */
enum { SCANNED, ENTERED, LEFT };

struct scan {
    struct pd_block *_Atomic newly_visited; /* a stack that threads push onto */
    _Alignas(PD_LINE) struct pd_lock lock;  /* innermost; guards the rest, and in_slots */
    struct pd_block *visited;
    struct pd_block *occupied; /* left and scanned, with slots that were taken then */
    struct pd_block **hand;    /* a link of that list, or NULL */
};

static void *_Atomic the_scan;

static struct scan *get_scan(void)
{
    return atomic_load_explicit(&the_scan, memory_order_relaxed);
}

int pd_scan_init(void)
{
    return pd_wiped_once(&the_scan, sizeof(struct scan));
}

void pd_block_enter(struct pd_block *block)
{
    /* Paired with the exchange in retire(): either that fails, or this sees SCANNED. */
    if (atomic_exchange(&block->visit, ENTERED) != SCANNED)
        return;
    struct scan *const scan = get_scan();
    block->next_visited = atomic_load(&scan->newly_visited);
    while (!atomic_compare_exchange_weak(&scan->newly_visited, &block->next_visited, block))
        continue;
}

void pd_block_leave(struct pd_block *block)
{
    /* Release, paired with retire(), after which the scan sees every slot that was taken. */
    atomic_store_explicit(&block->visit, LEFT, memory_order_release);
}

static void count(uint32_t id, uint32_t change)
{
    if (id == PD_REF_FREE)
        return;
    /* Release, paired with pd_in_slots(): a holder that has gone is done with the registration. */
    _Atomic uint32_t *const in_slots = &pd_entry_named(id & PD_REF_NODE)->in_slots;
    atomic_store_explicit(in_slots, atomic_load_explicit(in_slots, memory_order_relaxed) + change,
                          memory_order_release);
}

static inline uint32_t scan_slot(struct pd_ref *slot)
{
    const uint32_t id = atomic_load(&slot->id);
    if (PD_UNLIKELY(id != slot->scanned_id)) {
        /* Up before down: the two may differ only in PD_REF_SLOW, and readers take no lock. */
        count(id, 1);
        count(slot->scanned_id, -1U);
        slot->scanned_id = id;
    }
    return id;
}

/* Returns whether any slot is taken. */
static bool scan_block(struct pd_block *block)
{
    pd_step(PD_STEP_SCAN_BLOCK);
    uint32_t all = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < PD_SLOTS; i++)
        all |= scan_slot(&block->slots[i]);
    return all != PD_REF_FREE;
}

/*
 * Whether the block's thread has left it, so that the scan that follows is the last that it needs.
 * In the other order a reference is missed:
 *
 *     get                                scan
 *                                        read the slots
 *     take a slot; leave the block
 *                                        retire the block
 */
static bool retire(struct pd_block *block)
{
    uint32_t visit = atomic_load(&block->visit);
    if (!pd_defends(PD_DEFENCE_BLOCK_IN_USE))
        return atomic_exchange(&block->visit, SCANNED);
    return visit == LEFT && atomic_compare_exchange_strong(&block->visit, &visit, SCANNED);
}

/* Takes a list, and puts those back on scan->visited that are still in use. */
static void scan_visited(struct scan *scan, struct pd_block *list)
{
    while (list) {
        struct pd_block *const block = list;
        /* First, since the thread may push the block anew as soon as it is retired. */
        list = block->next_visited;
        bool retired = pd_defends(PD_DEFENCE_RETIRE_FIRST) && retire(block);
        const bool taken = scan_block(block);
        if (!pd_defends(PD_DEFENCE_RETIRE_FIRST)) {
            pd_step(PD_STEP_SCAN_BLOCK);
            retired = retire(block);
        }
        if (!retired) {
            block->next_visited = scan->visited;
            scan->visited = block;
        } else if (taken && !block->occupied) {
            block->occupied = true;
            block->next_occupied = scan->occupied;
            scan->occupied = block;
        }
    }
}

/* Scans the occupied block at the hand, and moves the hand on. */
static void scan_at_hand(struct scan *scan)
{
    struct pd_block *const block = *scan->hand;
    block->occupied = scan_block(block);
    if (block->occupied)
        scan->hand = &block->next_occupied;
    else
        *scan->hand = block->next_occupied;
}

void pd_scan_gets(void)
{
    if (!pd_defends(PD_DEFENCE_HOLDER_SCAN))
        return;
    struct scan *const scan = get_scan();
    pd_lock(&scan->lock);
    /* One older block each time, or entries that were put long ago would never be evicted. */
    if (!scan->hand || !*scan->hand)
        scan->hand = &scan->occupied;
    if (*scan->hand)
        scan_at_hand(scan);

    struct pd_block *const visited = scan->visited;
    scan->visited = NULL;
    scan_visited(scan, visited);
    if (atomic_load(&scan->newly_visited))
        scan_visited(scan, atomic_exchange(&scan->newly_visited, NULL));
    pd_unlock(&scan->lock);
}

void pd_scan_puts(void)
{
    struct scan *const scan = get_scan();
    pd_lock(&scan->lock);
    for (scan->hand = &scan->occupied; *scan->hand;)
        scan_at_hand(scan);
    pd_unlock(&scan->lock);
}

void pd_scan_slot(struct pd_ref *slot)
{
    struct scan *const scan = get_scan();
    pd_lock(&scan->lock);
    scan_slot(slot);
    pd_unlock(&scan->lock);
}
