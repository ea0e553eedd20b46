/* SPDX-License-Identifier: MIT */
/* Tells the calls on any cache that another, which the program may not call, has dead entries. */
#ifndef PD_MONITOR_UNREAPED_H
#define PD_MONITOR_UNREAPED_H

#include <stdint.h>

/* After an entry has been queued for its owner. It is safe in a hook. */
void pd_note_dead(uint32_t owner);

#endif
