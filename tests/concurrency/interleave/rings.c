/* SPDX-License-Identifier: MIT */
#include "rings.h"

#include "cache/threads.h"
#include "support/harness.h"

enum { MOST_FILLERS = 16 * PD_SLOTS, VERY_CALM = 1000 };

static struct pindown_ref *(*hold_filler)(void);
static struct pindown_ref *fillers[MOST_FILLERS];
static size_t filled;

static struct pd_ring *ring;
static const struct pd_block *block_before;
static size_t size_before;
static bool turned[TURNS];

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
    CHECK_OP(filled, <, MOST_FILLERS);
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
        ring->calm = VERY_CALM;
        ring_leave_block();
        put_fillers();
    } while (ring_size() != 2);
    ring->calm = 0;
}

void ring_prepare(enum turn turn)
{
    while (turn == SHRINK && ring_size() < 4)
        fill_slot();
    /* To grow, the cursor must find the next two blocks in use. */
    const struct pd_block *const full = turn == GROW ? ring->current : NULL;
    while (full && (ring->current->next != full || ring->current == full))
        fill_slot();
    while (pd_self.cursor != &ring->current->slots[PD_SLOTS - 1])
        fill_slot();
    if (turn == GROW)
        pindown_put(fillers[--filled]);
    else
        put_fillers();
    ring->calm = turn == SHRINK ? VERY_CALM : 0;
    block_before = ring->current;
    size_before = ring_size();
}

void ring_finish(void)
{
    if (block_before && ring->current != block_before)
        turned[ring_size() > size_before ? GROW : ring_size() < size_before ? SHRINK : WRAP] = true;
    block_before = NULL;
    put_fillers();
}

bool ring_turned(enum turn turn)
{
    return turned[turn];
}
