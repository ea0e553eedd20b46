/* SPDX-License-Identifier: MIT */
/*
 * The link to one peer: a stream of packets, each delivered once and in order over connections that
 * may break and overlap, with credit for messages and a check that the peer is alive.
 *
 * It does no I/O, allocates nothing and calls nobody. Its user feeds it packets and the time, asks
 * it what to transmit, and acts on the events that it returns.
 */
#ifndef FABRIC_LINK_H
#define FABRIC_LINK_H

#include "base/clock.h"
#include "base/list.h"
#include "base/wire.h"

enum { PD_RETRY_MS = 40 }; /* between tries of a connection that is broken, or not yet made */

/* An encoded packet. The header is written anew for each transmission. */
struct pd_frame {
    TAILQ_ENTRY(pd_frame) link; /* in link.frames, until it is taken as acknowledged */
    unsigned char *bytes;
    size_t size;
    uint32_t seq;
    uint8_t type, flags;
};

struct pd_link {
    const struct pd_clock *clock;
    unsigned window, max_pings;
    /* The handshake sets these, which start as 0 and 1. */
    uint64_t their_token;
    uint8_t version;

    /* stream.c */
    TAILQ_HEAD(, pd_frame) frames;
    struct pd_frame *unsent; /* the first of them to transmit, or NULL */
    uint32_t next_seq, sent_seq, acked_seq, expected_seq, told_seq;
    uint8_t owed_flags;
    bool owes_ack;
    bool hurried; /* each packet asks for its acknowledgement at once */
    int64_t rewound_at;
    /* The costs of messages, as running totals modulo 2^32. */
    uint32_t cost_sent, cost_credited, cost_arrived, cost_matched, cost_told;

    /* liveness.c. Times are on the clock "awake". */
    int64_t heard_at, progressed_at, sent_at, pinged_at, broken_at;
    unsigned pings;
    bool broken; /* the provider failed or refused something since we last heard from the peer */
    /* Our restart broke the connection, so reconnect_ms does not run until the peer is heard. */
    bool timer_suspended;
};

enum pd_link_event {
    PD_LINK_DELIVER = 1,    /* the packet is the next numbered one */
    PD_LINK_CREDIT = 2,     /* there is room for more messages */
    PD_LINK_VIOLATION = 4,  /* the peer confirms what was never sent */
    PD_LINK_INCOMPLETE = 8, /* a packet that was sent before this one has not been delivered */
};

enum pd_link_health { PD_LINK_ALIVE, PD_LINK_SILENT, PD_LINK_LOST };

/* stream.c */
void pd_link_init(struct pd_link *link, const struct pd_clock *clock, unsigned window,
                  unsigned max_pings);
/* Gives a frame its number, and keeps it. */
void pd_link_queue(struct pd_link *link, struct pd_frame *frame);
/* The numbered frame that may be transmitted now, or NULL. */
struct pd_frame *pd_link_next(const struct pd_link *link);
/* Whether a PD_ACK should be transmitted, if no other packet is. */
bool pd_link_owes_ack(const struct pd_link *link);
/* These go before each try to transmit a frame, numbered or not, and after each that succeeds. */
void pd_link_stamp(const struct pd_link *link, struct pd_frame *frame);
void pd_link_sent(struct pd_link *link, const struct pd_frame *frame);
/* Returns a set of enum pd_link_event. */
unsigned pd_link_receive(struct pd_link *link, const struct pd_packet *packet);
/* Gives back the oldest frame if it is acknowledged, or with "any" even if not; or NULL. */
struct pd_frame *pd_link_take_frame(struct pd_link *link, bool any);
void pd_link_rewind(struct pd_link *link);
void pd_link_hurry(struct pd_link *link);
/* Whether a packet of this type, or of any for 0, is not yet acknowledged. */
bool pd_link_awaits_ack(const struct pd_link *link, enum pd_packet_type type);

/* credit.c bounds the unmatched messages that a receiver holds. */
uint32_t pd_message_cost(size_t copied);
bool pd_link_has_credit(const struct pd_link *link, size_t copied);
void pd_link_message_sent(struct pd_link *link, size_t copied);
/* False if the peer had no credit for it. */
bool pd_link_message_arrived(struct pd_link *link, size_t copied);
void pd_link_message_matched(struct pd_link *link, size_t copied);

/* liveness.c */
void pd_link_heard(struct pd_link *link);
/* Part of a transfer has moved. The peer's packets may be waiting behind the rest. */
void pd_link_progressed(struct pd_link *link);
/* Whether no packet has come for ping_ms. */
bool pd_link_is_quiet(const struct pd_link *link);
/* The provider failed or refused something. False if the link was broken already. */
bool pd_link_break(struct pd_link *link);
/* We are about to close the connection ourselves. */
void pd_link_restart(struct pd_link *link);
/* Pings if either end has been quiet, and tells how soon to tick again. */
enum pd_link_health pd_link_tick(struct pd_link *link, int64_t *again_ms);

#endif
