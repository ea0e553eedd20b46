/* SPDX-License-Identifier: MIT */
/*
 * When a connection closes, rxm (1.17 to 2.6 at least) posts the buffers of its unread receives
 * again, to the endpoint that it has just freed, and crashes. A peer can cause that at any close.
 * A shared receive queue outlives connections, so verbs is used only with one.
 */
#ifndef FABRIC_OFI_SHARED_QUEUE_H
#define FABRIC_OFI_SHARED_QUEUE_H

#include <rdma/fabric.h>

/* "rxm" describes rxm over a NIC. Each gives 0, -FI_EOPNOTSUPP for "no", or libfabric's error. */

/* Whether the NIC says that it has shared receive queues. This opens nothing. */
int pd_shared_queue_is_offered(const struct fi_info *rxm);
/* Whether it can make one. This opens a domain for a moment. */
int pd_shared_queue_works(const struct fi_info *rxm);
/* Makes rxm use one. Call it between fi_fabric() and fi_domain(). */
int pd_shared_queue_request(struct fi_info *rxm);

#endif
