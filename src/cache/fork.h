/* SPDX-License-Identifier: MIT */
/* A fork copies every pinned private page, so caches give their idle ones up before it. */
#ifndef PD_CACHE_FORK_H
#define PD_CACHE_FORK_H

/* Call it after an attach, so that the unpins come before the monitor and the pools are locked. */
int pd_add_fork_handlers(void);

#endif
