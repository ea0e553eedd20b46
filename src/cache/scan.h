/* SPDX-License-Identifier: MIT */
/* Scans find out which entries are held in slots, and count those in each entry's in_slots. */
#ifndef PD_CACHE_SCAN_H
#define PD_CACHE_SCAN_H

#include "cache/refs.h"

/* A thread takes slots in a block only between these two, which take no lock. */
void pd_block_enter(struct pd_block *block);
void pd_block_leave(struct pd_block *block);

/* Counts every slot that is taken. Some that have been put since an earlier scan stay counted. */
void pd_scan_gets(void);
/* Takes those out of the counts, at a cost that grows with the number of slots in use. */
void pd_scan_puts(void);
/* Does both, unless the scans' lock stays taken: see pd_try_lock_briefly(). */
bool pd_scan_try_all(void);
/* Does both for one slot. */
void pd_scan_slot(struct pd_ref *slot);

#ifdef PINDOWN_TEST_POINTS
const char *pd_scan_check(const struct pd_block *block);
#endif

#endif
