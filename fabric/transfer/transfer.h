/* SPDX-License-Identifier: MIT */
/*
 * Moving bytes to and from one peer, through its channel: the link's packets, and RMA transfers.
 *
 * A large payload goes by rendezvous. The sender registers its buffer (the source) and sends the
 * key in a packet, and the receiver pulls the bytes. So this layer knows of every moment at which
 * the provider may touch a caller's buffer, and for which peer.
 *
 * Nothing here frees a channel under its caller: pd_channel_end() only marks it. And a completion
 * posts no new work: it leaves the channel pending, for the event loop to pump.
 */
#ifndef FABRIC_TRANSFER_H
#define FABRIC_TRANSFER_H

#include "core/core.h"
#include "link/link.h"
#include "ofi/ofi.h"

#include <errno.h>

/* What all channels of an endpoint share. */
struct pd_transport {
    struct pd_core *core;
    struct pd_ofi *ofi;
    TAILQ_HEAD(, pd_channel) channels, pending;
    uint64_t open_channels; /* those that are not ending */
    uint64_t lease_count, leased_bytes;
    uint64_t bytes_copied, rejected, restarts;
    bool needs_restart; /* a connection fails everything, and the provider does not replace it */
};

enum pd_channel_state { PD_CONNECTING, PD_LIVE, PD_ENDING };

struct pd_channel {
    TAILQ_ENTRY(pd_channel) link, pending;
    struct pd_transport *transport;
    struct pd_link stream;
    struct pd_route route;

    /* channel.c */
    enum pd_channel_state state;
    int error;
    const char *why;
    int *connect_error; /* where a waiting connect wants the error */
    int64_t ended_at;   /* on the clock "awake" */
    int64_t retry_at;
    int backoff;

    /* lease.c and ending.c */
    TAILQ_HEAD(, pd_lease) leases;
    bool fenced;  /* the peer's reads of our sources are over */
    bool writing; /* the peer was ended while it may have been writing to our buffers */
    bool said_bye;

    /* packets.c */
    size_t queued_bytes;

    /* rma.c */
    TAILQ_HEAD(, pd_transfer) transfers;
    TAILQ_HEAD(, pd_piece) pieces; /* of the first transfers, in order */
    unsigned piece_count, pieces_moving;
    bool piece_failed; /* so none may start until those under way have ended */
    unsigned failures; /* since a piece last arrived */
    size_t piece_size;
    int64_t piece_ended_at;

    /* push.c */
    TAILQ_HEAD(, push) pushes; /* that the peer has asked for, and that are not yet posted */
    bool pushing;              /* one is posted */
};

/* A registration that is in use for a peer. */
struct pd_lease {
    TAILQ_ENTRY(pd_lease) link; /* in channel.leases */
    struct pd_channel *channel;
    struct pindown_ref *ref;
    size_t len;
    unsigned granted; /* the remote right whose key the peer has, or 0 */
    unsigned pushes;  /* from a source: asked for, and not yet completed */
};

/* An RMA read or write that we make. A channel's transfers start, and end, in order. */
struct pd_transfer {
    TAILQ_ENTRY(pd_transfer) link; /* in channel.transfers */
    struct pd_lease lease;         /* of buf; it is released before done() runs */
    char *buf;
    struct pd_extent remote;
    bool write;
    bool one_sided; /* on a region; otherwise part of a rendezvous */
    int error;      /* once it is set, no more bytes start to move */
    size_t started, moved;
    void (*done)(struct pd_channel *channel, struct pd_transfer *transfer);
};

/* channel.c */
void pd_transport_init(struct pd_transport *transport, struct pd_core *core, struct pd_ofi *ofi);
/* Takes the next channel that has to be pumped, or gives NULL. */
struct pd_channel *pd_transport_take_pending(struct pd_transport *transport);
void pd_channel_open(struct pd_transport *transport, uint64_t fi_addr, struct pd_channel *channel);
void pd_channel_schedule(struct pd_channel *channel);
void pd_channel_end(struct pd_channel *channel, int error, const char *why);
/* Ends the channel of a peer that broke the protocol. */
void pd_channel_reject(struct pd_channel *channel);

/* lease.c */
/* Registers a buffer for our own use, if the provider needs that. */
int pd_lease_local(struct pd_channel *channel, const void *buf, size_t len, unsigned access,
                   struct pd_lease *lease);
/* Lets the peer read the buffer, and tells what it needs for that. */
int pd_lease_source(struct pd_channel *channel, const void *buf, size_t len, struct pd_lease *lease,
                    struct pd_extent *extent);
void pd_lease_release(struct pd_lease *lease);

/*
 * Whether a transfer may take a lease sooner than it needs to, for the sake of speed. Such leases
 * leave most of the cache to those that cannot wait.
 */
bool pd_leases_are_plentiful(const struct pd_transport *transport);

/* Whether a lease that failed so may work once others are released. */
static inline bool pd_is_shortage(int error)
{
    return error == -ENOMEM || error == -ENOSPC;
}

/* packets.c */
/* Queues a numbered packet. sent, if any, completes when the provider has taken it. */
int pd_channel_queue(struct pd_channel *channel, const struct pd_packet *packet,
                     struct pd_op *sent);
/* The same, where there is no caller to tell: a failure ends the channel. */
void pd_channel_reply(struct pd_channel *channel, const struct pd_packet *packet);
/* Hands an unnumbered packet to the provider now, or fails. */
int pd_channel_signal(struct pd_channel *channel, const struct pd_packet *packet);

/* rma.c */
/* Registers buf, if need be. Otherwise that is done when the transfer's turn comes. */
int pd_transfer_prepare(struct pd_channel *channel, struct pd_transfer *transfer);
void pd_transfer_queue(struct pd_channel *channel, struct pd_transfer *transfer);

/* pump.c */
/* True if the packet is the next numbered one, and is for the layer above. */
bool pd_channel_receive(struct pd_channel *channel, const struct pd_packet *packet);
/* Posts what is queued, as far as there is room. */
void pd_channel_pump(struct pd_channel *channel);
/* Checks that the peer of a live channel is still there. */
void pd_channel_tick(struct pd_channel *channel);

/* ending.c */
/* Says goodbye on an ending channel. True once the provider can touch no buffer for it. */
bool pd_channel_let_go(struct pd_channel *channel);
/* Forgets what is queued. The owners of transfers and leases get no call. */
void pd_channel_close(struct pd_channel *channel);
/* Closes all connections, and listens again. */
void pd_transport_restart(struct pd_transport *transport);

#endif
