/* SPDX-License-Identifier: MIT */
/* Implements rings.h, by holding "filler" references until the cursor is where it is wanted. */
#include "rings.h"

#include "cache/threads.h"
#include "support/harness.h"

/* A ring shrinks when pd_ring.calm, the number of blocks in a row that had room, is high. */
enum { MAX_FILLERS = 16 * PD_SLOTS, CALM_TO_SHRINK = 1000 };

static struct pindown_ref *(*hold_filler)(void);
static struct pindown_ref *fillers[MAX_FILLERS];
static size_t filled;

static struct pd_ring *ring;
static const struct pd_block *block_before;
static size_t size_before;
static bool has_changed[BLOCK_CHANGES];

static size_t ring_size(void)
{
    size_t size = 1;
    for (const struct pd_block *block = ring->current->next; block != ring->current;
         block = block->next)
        size++;
    return size;
}

static void fill_slot(void)
{
    CHECK_OP(filled, <, MAX_FILLERS);
    fillers[filled++] = hold_filler();
}

static void put_fillers(void)
{
    while (filled)
        pindown_put(fillers[--filled]);
}

void ring_leave_block(void)
{
    for (const struct pd_block *const block = ring->current; ring->current == block;)
        fill_slot();
}

void ring_reset(struct pindown_ref *(*hold)(void))
{
    hold_filler = hold;
    while (!pd_self.thread)
        pindown_put(hold());
    ring = &pd_self.thread->ring;
    do {
        while (pd_self.cursor != &ring->current->slots[PD_SLOTS - 1])
            fill_slot();
        put_fillers();
        ring->calm = CALM_TO_SHRINK;
        ring_leave_block();
        put_fillers();
    } while (ring_size() != 2);
    ring->calm = 0;
}

void ring_prepare(enum block_change change)
{
    while (change == SHRINK && ring_size() < 4)
        fill_slot();
    /* To grow, the cursor must find the next two blocks in use. */
    const struct pd_block *const full = change == GROW ? ring->current : NULL;
    while (full && (ring->current->next != full || ring->current == full))
        fill_slot();
    while (pd_self.cursor != &ring->current->slots[PD_SLOTS - 1])
        fill_slot();
    if (change == GROW)
        pindown_put(fillers[--filled]);
    else
        put_fillers();
    ring->calm = change == SHRINK ? CALM_TO_SHRINK : 0;
    block_before = ring->current;
    size_before = ring_size();
}

void ring_finish(void)
{
    if (block_before && ring->current != block_before)
        has_changed[ring_size() > size_before   ? GROW
                    : ring_size() < size_before ? SHRINK
                                                : WRAP] = true;
    block_before = NULL;
    put_fillers();
}

bool ring_has_changed(enum block_change change)
{
    return has_changed[change];
}
