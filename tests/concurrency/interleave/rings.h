/* SPDX-License-Identifier: MIT */
/* Prepares the calling thread's ring of slots, so that its cursor is about to change blocks. */
#ifndef TESTS_RINGS_H
#define TESTS_RINGS_H

#include <pindown/pindown.h>

#include <stdbool.h>

/* The cursor goes on to the next block, and the ring keeps its size, gains a block or loses one. */
enum block_change { WRAP, GROW, SHRINK, BLOCK_CHANGES };

/* Leaves the ring with two empty blocks. hold() gets the references that are used to fill slots. */
void ring_reset(struct pindown_ref *(*hold)(void));
/* Fills slots until the cursor is in another block. */
void ring_leave_block(void);
/* The next hit will take the last slot of a block, and the one after it will make this change. */
void ring_prepare(enum block_change change);

/* Puts the references that filled slots. Any thread may call it once the ring's thread is idle. */
void ring_finish(void);
/* Whether such a change has ever happened between ring_prepare() and ring_finish(). */
bool ring_has_changed(enum block_change change);

#endif
