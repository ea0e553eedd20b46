/* SPDX-License-Identifier: MIT */
/* Decides whether a range can be monitored, and sees to it that it is. */
#ifndef PD_MONITOR_MAPPINGS_H
#define PD_MONITOR_MAPPINGS_H

#include "monitor/client.h"

struct pd_cover {
    uint64_t bits;             /* for the node's state; with PD_NODE_COVERED if it is monitored */
    uint64_t identity;         /* with PD_NODE_VERIFY */
    enum pindown_uncached why; /* without PD_NODE_COVERED */
};

/* What a caller wants monitored besides private anonymous memory. */
enum {
    PD_ACCEPT_SHARED = 1,       /* shared and file memory */
    PD_ACCEPT_INACCESSIBLE = 2, /* PROT_NONE, behind which a GPU's driver keeps its addresses */
};

/*
 * Call it with the range's own node in the index, after pd_client_sync(). The only error is
 * -EFAULT, for a hole.
 */
int pd_cover(const struct pd_client *client, struct pd_span pages, unsigned accepts,
             struct pd_cover *cover);
/* Whether the range still maps what it did, for PD_NODE_VERIFY. */
bool pd_same_identity(struct pd_span pages, uint64_t identity);
/* -EFAULT with a message if part of the range is not mapped. */
int pd_check_mapped(struct pd_span pages);

#endif
