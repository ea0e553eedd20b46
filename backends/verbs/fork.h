/* SPDX-License-Identifier: MIT */
/* What fork() does to registered pages in this process. */
#ifndef PD_VERBS_FORK_H
#define PD_VERBS_FORK_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct pd_verbs_fork {
    bool marked;      /* libibverbs marks them MADV_DONTFORK, so a child lacks them */
    bool needs_marks; /* the kernel shares them with a child, so the parent's next write moves them
                       */
};

int pd_verbs_find_fork(struct ibv_pd *pd, struct pd_verbs_fork *found);

/*
 * libibverbs counts registrations by address, and marks only on the first. Once a region has been
 * deregistered after its unmapping, as a cache's are, the count at its addresses never returns to
 * zero, and later regions there go unmarked. This sets the mark regardless.
 */
int pd_verbs_mark(const void *addr, size_t len);

#endif
