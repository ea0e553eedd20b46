/* SPDX-License-Identifier: MIT */
/*
 * Divides a number of bytes, the "pool", among all processes of one user. A process leases a part,
 * and the kernel takes that back when the process ends or execs. Callers serialise.
 */
#ifndef PD_OS_LEASE_H
#define PD_OS_LEASE_H

#include <stdbool.h>
#include <stddef.h>

/* Grows or shrinks the lease towards this size, in whole pages. Returns the size that it has. */
size_t pd_lease_resize(size_t bytes, size_t pool);
/* Tells the other processes, for a second or two, whether this one has less than it needs. */
void pd_lease_set_wanting(bool wanting);
/* The most that this process should lease: an equal share with those that want, if that is free. */
size_t pd_lease_fair_share(size_t pool);
/* For a forked child, whose copy of the descriptor would keep its parent's lease alive. */
void pd_lease_close_inherited(void);

#endif
