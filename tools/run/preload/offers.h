/* SPDX-License-Identifier: MIT */
/*
 * A peer's RDMA read or write makes no call in this process. But the remote key has to reach the
 * peer first, so these look for stale regions whose keys are on their way there.
 */
#ifndef RUN_OFFERS_H
#define RUN_OFFERS_H

#include "journal.h"

/* Whether any buffer could hold such a key. If not, there is no need to look at one. */
bool offers_may_be_stale(void);

/* Searches a buffer of an outgoing message. Returns whether it has reported a stale region. */
bool offers_check_message(enum call call, struct span message);

/* A library's cache has given out this key for this range. Reports it, and counts it, if stale. */
void offers_check_returned(enum call call, uint32_t remote_key, struct span range);

#endif
