/* SPDX-License-Identifier: MIT */
/* Attaches a traced process to the shared memory segment that holds the journal. */
#ifndef RUN_SEGMENT_H
#define RUN_SEGMENT_H

#include "journal.h"

/* NULL unless the process runs under pindown run. Read it only after session_start(). */
extern struct journal *journal;
/* How much of its heap this process has mapped. */
extern uint32_t journal_heap_words;

/* Sets "journal" to the segment that the environment names. Returns false if there is none. */
bool segment_attach(void);
void segment_detach(void);

/* False in a child that inherited the segment through fork() or vfork(). */
bool segment_attached_by_this_process(void);

#endif
