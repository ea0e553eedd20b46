/* SPDX-License-Identifier: MIT */
/* What fork() does to registered pages in this process. */
#ifndef PD_VERBS_FORK_H
#define PD_VERBS_FORK_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct pd_verbs_fork {
    bool marked;      /* libibverbs marks them MADV_DONTFORK, so a child lacks them */
    bool needs_marks; /* a child would share them, so the parent's next write moves them */
};

int pd_verbs_find_fork(struct ibv_pd *pd, struct pd_verbs_fork *found);

/*
 * libibverbs counts registrations by address, and marks only on the first. While a cache still has
 * a region of memory that was unmapped, new memory at those addresses would go unmarked. This sets
 * the mark regardless; libibverbs clears it with the last region there.
 */
int pd_verbs_mark(const void *addr, size_t len);

#endif
