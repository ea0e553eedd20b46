/* SPDX-License-Identifier: MIT */
/* What peers say to each other: the handshake, messages, and accesses to regions. */
#ifndef FABRIC_PROTOCOL_H
#define FABRIC_PROTOCOL_H

#include "transfer/transfer.h"

enum { PD_REGION_BUCKETS = 1024 };

TAILQ_HEAD(pd_region_list, pindown_region);

struct pd_peer {
    struct pd_channel channel;
    struct pindown_fabric *fabric;

    /* peers.c */
    uint64_t id, token;
    union pd_address address;

    /* handshake.c */
    int64_t hello_at;   /* when the next is due, on the clock "awake" */
    struct pd_op *left; /* its PINDOWN_PEER_LEFT, made early so that it cannot be lost */

    /* message.c */
    struct pd_op_list messages; /* sends, and receives that are matched */
    uint64_t last_rendezvous_id;

    /* access.c */
    struct pd_op_list accesses;
    struct pd_access *unstarted; /* the first of them with a part still to start, or NULL */
    unsigned access_count;

    /* part.c. The parts that are under way are of two kinds. */
    TAILQ_HEAD(, pd_part) one_sided_parts, request_parts;
    unsigned open_one_sided, open_requests, open_commits;
    uint64_t open_bytes;
    size_t initiator_staging;

    /* target.c */
    TAILQ_HEAD(, pd_request) requests;
    unsigned request_count;
    size_t target_staging;
    uint64_t begun_bytes; /* of the requests whose transfers have begun */
    uint64_t ahead_bytes; /* how far those may go */
    int64_t quickest_ms;  /* that such a request has ever taken; 0 before the first */
    uint64_t answered;    /* requests so far */
    uint64_t last_failed; /* that count after the last write, flush or commit that failed, or 0 */
};

struct pindown_fabric {
    struct pd_core core; /* first, so that pd_core_of(NULL) is NULL */
    struct pd_ofi ofi;
    struct pd_transport transport;

    /* peers.c and handshake.c */
    struct pd_peer **table;
    size_t table_size, next_slot;
    uint64_t peers_made;
    uint32_t max_peers;
    bool peer_events;

    /* message.c; [1] is for tagged messages */
    struct pd_op_list receives[2];
    TAILQ_HEAD(, arrival) arrivals[2];
    size_t bytes_waiting, orphan_bytes, lost_bytes;

    /* region.c, target.c, remote.c */
    struct pd_region_list regions[PD_REGION_BUCKETS];
    TAILQ_HEAD(, pd_request) syncs;
    TAILQ_HEAD(, pindown_remote) remotes;
    bool syncing;
    unsigned early_requests; /* that began ahead of their turn, and are not yet answered */
    bool starved;            /* a request whose turn it is waits for the memory that those hold */
};

static inline struct pd_core *pd_core_of(struct pindown_fabric *f)
{
    return (struct pd_core *)f;
}

static inline struct pindown_fabric *pd_fabric_of(struct pd_core *core)
{
    return (struct pindown_fabric *)core;
}

static inline struct pd_peer *pd_peer_of(struct pd_channel *channel)
{
    return PD_OWNER(channel, struct pd_peer, channel);
}

/* peers.c */
/* Sets up all of this layer, for f->max_peers. */
int pd_protocol_init(struct pindown_fabric *f);
/* The live peer with this id, or NULL. */
struct pd_peer *pd_peer_find(const struct pindown_fabric *f, uint64_t id);
/* The peer, in any state, that a packet with this token comes from, or NULL. */
struct pd_peer *pd_peer_by_token(const struct pindown_fabric *f, uint64_t token);
/* The last step of a peer's end. */
void pd_peer_free(struct pd_peer *peer);

/* handshake.c */
/* False if the packet is to be counted as rejected. */
bool pd_handshake_hello(struct pindown_fabric *f, const struct pd_packet *packet);
void pd_handshake_welcome(struct pd_peer *peer, const struct pd_packet *packet);
void pd_handshake_tick(struct pd_peer *peer);

/* message.c */
void pd_message_arrived(struct pd_peer *peer, const struct pd_packet *packet);
void pd_message_taken(struct pd_peer *peer, uint64_t id, int error);
void pd_messages_drop(struct pd_peer *peer);
/* Drops the unmatched messages of one peer, or of all for PINDOWN_ANY_PEER. */
void pd_messages_discard(struct pindown_fabric *f, uint64_t peer);
void pd_messages_close(struct pindown_fabric *f);

/* part.c, access.c */
void pd_part_reply(struct pd_peer *peer, const struct pd_packet *packet);
void pd_accesses_drop(struct pd_peer *peer);

/* remote.c, region.c */
void pd_remotes_close(struct pindown_fabric *f);
void pd_regions_close(struct pindown_fabric *f);

/* target.c */
void pd_target_request(struct pd_peer *peer, const struct pd_packet *packet);
void pd_target_taken(struct pd_peer *peer, int error);
void pd_targets_tick(struct pindown_fabric *f);
bool pd_target_may_sync(const struct pindown_fabric *f);
/* Does one waiting sync, with the lock dropped. */
void pd_target_sync(struct pindown_fabric *f);
void pd_target_drop(struct pd_peer *peer);

#endif
