/* SPDX-License-Identifier: MIT */
/* Brings the calling thread's ring of slots to the brink of a turn to another block. */
#ifndef TESTS_RINGS_H
#define TESTS_RINGS_H

#include <pindown/pindown.h>

#include <stdbool.h>

enum turn { WRAP, GROW, SHRINK, TURNS };

/* To two empty blocks, whatever came before. hold gets the references that fill slots. */
void ring_reset(struct pindown_ref *(*hold)(void));
void ring_leave_block(void);
/* The next hit takes the last slot of a block, and the one after it makes this turn. */
void ring_prepare(enum turn turn);

/* From any thread, once the ring's own is at rest. Puts the references that filled slots. */
void ring_finish(void);
/* Whether such a turn has ever followed ring_prepare(). */
bool ring_turned(enum turn turn);

#endif
