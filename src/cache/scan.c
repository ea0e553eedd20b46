/* SPDX-License-Identifier: MIT */
/*
 * Each slot remembers what the last scan saw in it, and each entry counts the slots in which it was
 * seen. A get can change only a block that its thread has entered, so a scan of those blocks finds
 * every new reference, however many old ones there are. An entry whose count is then zero is in no
 * slot. Any other count may be too high, since a put tells nobody. Only then do the other blocks
 * have to be read.
 */
#include "cache/scan.h"

#include "cache/entry.h"
#include "os/lock.h"

/* pd_block.visit. Unless it is SCANNED, the block is on newly_visited or on visited. */
enum { SCANNED, ENTERED, LEFT };

struct scan {
    struct pd_block *_Atomic newly_visited; /* a stack that threads push onto */
    /* This lock guards the rest, and the stores to in_slots. Nothing is taken under it. */
    _Alignas(PD_LINE) struct pd_lock lock;
    struct pd_block *visited;
    struct pd_block *occupied; /* SCANNED blocks in which the last scan found slots taken */
    struct pd_block **hand;    /* the link to the next of those to read again, or NULL */
};
static PD_WIPED(the_scan, struct scan);

static struct scan *get_scan(void)
{
    return pd_wiped(&the_scan);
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
        /* Up before down: both ids may name one entry, whose count is read with no lock. */
        count(id, 1);
        count(slot->scanned_id, -1U);
        slot->scanned_id = id;
    }
    return id;
}

/* Returns whether any slot is taken. */
static bool scan_block(struct pd_block *block)
{
    pd_test_point(PD_AT_SCAN_BLOCK);
    uint32_t all = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < PD_SLOTS; i++)
        all |= scan_slot(&block->slots[i]);
    return all != PD_REF_FREE;
}

/*
 * Takes a block off the visited ones if its thread has left it. The caller then reads its slots for
 * the last time. In the other order, a reference would be missed:
 *
 *     get                                scan
 *                                        read the slots
 *     take a slot; leave the block
 *                                        retire the block
 */
static bool retire(struct pd_block *block)
{
    uint32_t visit = atomic_load(&block->visit);
    if (pd_mutated(PD_MUTATION_RETIRE_IN_USE))
        return atomic_exchange(&block->visit, SCANNED);
    return visit == LEFT && atomic_compare_exchange_strong(&block->visit, &visit, SCANNED);
}

/* Reads the blocks of a list. Those that a cursor is still in go back on scan->visited. */
static void scan_visited(struct scan *scan, struct pd_block *list)
{
    while (list) {
        struct pd_block *const block = list;
        /* Read the link first: the thread may push the block again as soon as it is retired. */
        list = block->next_visited;
        bool retired = !pd_mutated(PD_MUTATION_RETIRE_LAST) && retire(block);
        const bool taken = scan_block(block);
        if (pd_mutated(PD_MUTATION_RETIRE_LAST)) {
            pd_test_point(PD_AT_SCAN_BLOCK);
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

static void scan_gets(struct scan *scan)
{
    if (pd_mutated(PD_MUTATION_NO_HOLDER_SCAN))
        return;
    /* Read one older block too, or entries that were put long ago would never look idle. */
    if (!scan->hand || !*scan->hand)
        scan->hand = &scan->occupied;
    if (*scan->hand)
        scan_at_hand(scan);

    struct pd_block *const visited = scan->visited;
    scan->visited = NULL;
    scan_visited(scan, visited);
    if (atomic_load(&scan->newly_visited))
        scan_visited(scan, atomic_exchange(&scan->newly_visited, NULL));
}

static void scan_puts(struct scan *scan)
{
    for (scan->hand = &scan->occupied; *scan->hand;)
        scan_at_hand(scan);
}

void pd_scan_gets(void)
{
    struct scan *const scan = get_scan();
    pd_lock(&scan->lock);
    scan_gets(scan);
    pd_unlock(&scan->lock);
}

void pd_scan_puts(void)
{
    struct scan *const scan = get_scan();
    pd_lock(&scan->lock);
    scan_puts(scan);
    pd_unlock(&scan->lock);
}

bool pd_scan_try_all(void)
{
    struct scan *const scan = get_scan();
    if (!pd_try_lock_briefly(&scan->lock))
        return false;
    scan_gets(scan);
    scan_puts(scan);
    pd_unlock(&scan->lock);
    return true;
}

void pd_scan_slot(struct pd_ref *slot)
{
    struct scan *const scan = get_scan();
    pd_lock(&scan->lock);
    scan_slot(slot);
    pd_unlock(&scan->lock);
}

#ifdef PINDOWN_TEST_POINTS
static bool is_visited(const struct pd_block *block, const struct pd_block *list)
{
    while (list && list != block)
        list = list->next_visited;
    return list;
}

const char *pd_scan_check(const struct pd_block *block)
{
    const struct scan *const scan = get_scan();
    const bool visited = is_visited(block, scan->visited) || is_visited(block, scan->newly_visited);
    PD_INVARIANT(visited == (block->visit != SCANNED),
                 "a block is on a list of visited ones unless it is scanned");
    const struct pd_block *occupied = scan->occupied;
    while (occupied && occupied != block)
        occupied = occupied->next_occupied;
    PD_INVARIANT(block->occupied == (occupied != NULL), "the occupied blocks are listed");
    for (const struct pd_ref *slot = block->slots; slot < block->slots + PD_SLOTS; slot++) {
        PD_INVARIANT(visited || pd_slot_is_free(slot) || slot->id == slot->scanned_id,
                     "a reference has been counted, or the next scan will find it");
        PD_INVARIANT(visited || block->occupied || slot->scanned_id == PD_REF_FREE,
                     "a slot that is counted will be read again");
    }
    return NULL;
}
#endif
