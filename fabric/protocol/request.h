/* SPDX-License-Identifier: MIT */
/* A peer's request on one of our regions. target.c keeps their order, and request.c does each. */
#ifndef FABRIC_REQUEST_H
#define FABRIC_REQUEST_H

#include "region.h"

enum { PD_UNDER_WAY = 1 }; /* in place of a request's result, which is 0 or a negative errno */

/* Requests of one class, other than the first, may be under way together: they keep their order. */
enum pd_request_class {
    PD_ALONE,
    PD_DIRECT_READ, /* the provider moves the region's own bytes */
    PD_DIRECT_WRITE,
    PD_STAGED_READ, /* they go through one staging buffer */
    PD_STAGED_WRITE,
};

struct pd_request {
    TAILQ_ENTRY(pd_request) link; /* in peer.requests */
    TAILQ_ENTRY(pd_request) sync; /* in fabric.syncs */
    struct pd_peer *peer;
    struct pd_packet packet;
    uint64_t len;
    struct pindown_region *region; /* once it has begun */

    /* target.c, once its transfer has begun */
    int64_t began_at;
    uint64_t queued_bytes; /* peer.begun_bytes then, with its own */
    bool early;

    uint64_t done;
    size_t chunk;
    char *staging;
    struct pd_lease source;
    struct pd_transfer transfer; /* target.c sets its done() */
    unsigned char bytes[];       /* the payload, or the answer to a small read */
};

static inline bool pd_request_reads(const struct pd_request *request)
{
    return request->packet.type == PD_READ || request->packet.type == PD_READ_LIST;
}

static inline bool pd_request_is_commit(const struct pd_packet *packet)
{
    return packet->type == PD_COMMIT || packet->type == PD_COMMIT_AFTER;
}

static inline bool pd_request_is_small_read(const struct pd_packet *packet)
{
    return packet->type == PD_READ && packet->request.len <= PINDOWN_MAX_INJECT;
}

/* Whether its bytes go by rendezvous. */
bool pd_request_has_chunks(const struct pd_request *request);
enum pd_request_class pd_request_class(const struct pd_request *request);
/* These two give the result, or PD_UNDER_WAY. A request that has failed may begin again. */
int pd_request_begin(struct pd_request *request);
/* Goes on after the peer has taken a chunk, or we have pulled one. */
int pd_request_next_chunk(struct pd_request *request);
/* Gives back what the request took when it began. */
void pd_request_end(struct pd_request *request);
void pd_region_release(struct pindown_region *region);

#endif
