/* SPDX-License-Identifier: MIT */
/* What the files of this layer take from each other. */
#ifndef FABRIC_TRANSFER_INSIDE_H
#define FABRIC_TRANSFER_INSIDE_H

#include "transfer.h"

enum { PD_MAX_POSTS = PD_MAX_PIECES + 24 }; /* so that one peer cannot fill the provider's queue */

/* Part of a transfer. */
struct pd_piece {
    TAILQ_ENTRY(pd_piece) link; /* in channel.pieces */
    struct pd_post post;        /* done() runs at its end, even if it was pushed and never posted */
    struct pd_transfer *transfer;
    size_t offset, len;
    bool moving;
    int error;
    int64_t started_at;
    uint64_t restarts; /* the count at its start */
    /* push.c */
    struct pd_lease sink, flag_lease;
    unsigned char completion_flag;
};

static inline struct pd_channel *pd_channel_of(const struct pd_post *post)
{
    return PD_OWNER(post->route, struct pd_channel, route);
}

/* channel.c */
/* Whether to post now, if this many posts may be outstanding. */
bool pd_channel_has_room(const struct pd_channel *channel, unsigned limit);
/* The same for an RMA. */
bool pd_channel_may_move(const struct pd_channel *channel, unsigned limit);
void pd_channel_retry_later(struct pd_channel *channel);
/* Takes the provider's answer to a post. -ENOTCONN means that there is no connection. */
int pd_channel_posted(struct pd_channel *channel, int error);
void pd_channel_completed(struct pd_channel *channel, int error);

/* lease.c */
/* Lets the peer write the buffer. */
int pd_lease_sink(struct pd_channel *channel, void *buf, size_t len, struct pd_lease *lease);
struct pd_lease *pd_lease_find_source(const struct pd_channel *channel, uint64_t key);
void pd_leases_revoke(struct pd_channel *channel);
/* Whether a transfer with another peer keeps one of this peer's revoked keys alive. */
bool pd_leases_are_shared(const struct pd_channel *channel);

/* packets.c */
void pd_packets_pump(struct pd_channel *channel);
/* Frees the packets that are acknowledged, or all. */
void pd_packets_free(struct pd_channel *channel, bool all);

/* rma.c */
void pd_transfers_pump(struct pd_channel *channel);
void pd_transfers_free(struct pd_channel *channel);

/* push.c, in the order of events */
int pd_push_prepare(struct pd_channel *channel, struct pd_piece *piece);
void pd_push_ask(struct pd_channel *channel, const struct pd_piece *piece);
void pd_push_asked(struct pd_channel *channel, const struct pd_packet *packet);
void pd_pushes_pump(struct pd_channel *channel);
void pd_push_arrived(struct pd_channel *channel, const struct pd_packet *packet);
void pd_pushes_free(struct pd_channel *channel);

#endif
