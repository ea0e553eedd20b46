/* SPDX-License-Identifier: MIT */
/* One direction of a simulated network. Times are in milliseconds. */
#ifndef TESTS_FABRIC_LINK_NETWORK_H
#define TESTS_FABRIC_LINK_NETWORK_H

#include "base/list.h"
#include "base/wire.h"

enum { DATAGRAM_SIZE = PD_HEADER_SIZE + 8 };

struct datagram {
    TAILQ_ENTRY(datagram) link;
    int64_t due;
    unsigned connection;
    uint64_t acknowledges; /* the packets that its sender had been delivered, by the test's count */
    size_t size;           /* 0 for a piece of an RMA transfer */
    unsigned char bytes[DATAGRAM_SIZE];
};

/* Each is a chance in a thousand, for each post. */
struct fault_rates {
    unsigned loss, duplication, reordering, refusal, reconnection;
};

struct path_counts {
    uint64_t lost, duplicated, reordered, refused, reconnected;
    uint64_t outlived; /* arrived over an old connection, after something over a newer one */
};

struct path {
    uint64_t *random;
    struct path_counts *counts;
    struct fault_rates faults;
    int64_t delay;
    int64_t down_until; /* posts are refused until then */

    TAILQ_HEAD(datagram_list, datagram) queue; /* by time of arrival */
    int64_t busy_until;
    unsigned connection, newest_heard;
};

uint64_t random_below(uint64_t *random, uint64_t limit);
void path_open(struct path *path, uint64_t *random, struct path_counts *counts);
void path_close(struct path *path);
/* The datagram holds up those behind it for "duration". False if the post is refused. */
bool path_post(struct path *path, int64_t now, int64_t duration, const struct datagram *datagram);
/* False if nothing more has arrived. */
bool path_take(struct path *path, int64_t now, struct datagram *datagram);

#endif
