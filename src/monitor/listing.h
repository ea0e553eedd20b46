/* SPDX-License-Identifier: MIT */
/*
 * Before Linux 6.11 each survey reads the maps file from its start. That is wasted on shared and
 * file memory which is then not cached, so such mappings are all listed at once, as known mappings
 * that are PD_UNMONITORED. Nothing is cached on a listing's word, so a wrong one is only slow.
 */
#ifndef PD_MONITOR_LISTING_H
#define PD_MONITOR_LISTING_H

#include <stdbool.h>
#include <stddef.h>

/*
 * wasted: the lines that a survey read for memory that was then not cached. Once those add up to
 * more than a listing costs, one is taken.
 */
void pd_listing_note_waste(unsigned wasted);
/* The lines that the file had at the last listing, or 0. */
size_t pd_listing_lines(void);
/* The listing is dropped after many uses, since only hooks see the end of a listed mapping. */
void pd_listing_note_use(bool with_hooks);

#endif
