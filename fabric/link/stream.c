/* SPDX-License-Identifier: MIT */
/*
 * Go-back-N. Packets are numbered, and kept until they are acknowledged. A receiver that sees a gap
 * asks for a rewind; the gap after the last packet shows in the next ping, or in its answer.
 */
#include "link.h"

enum { ACK_EVERY = 16, CREDIT_EVERY = 64 << 10, REWIND_EVERY_MS = 20 };

static bool precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

void pd_link_init(struct pd_link *link, const struct pd_clock *clock, unsigned window,
                  unsigned max_pings)
{
    *link =
        (struct pd_link){.clock = clock, .window = window, .max_pings = max_pings, .version = 1};
    TAILQ_INIT(&link->frames);
    link->sent_at = clock->awake;
    pd_link_heard(link);
}

void pd_link_queue(struct pd_link *link, struct pd_frame *frame)
{
    frame->seq = link->next_seq++;
    TAILQ_INSERT_TAIL(&link->frames, frame, link);
    if (!link->unsent)
        link->unsent = frame;
}

struct pd_frame *pd_link_next(const struct pd_link *link)
{
    return link->unsent && link->unsent->seq - link->acked_seq < link->window ? link->unsent : NULL;
}

bool pd_link_owes_ack(const struct pd_link *link)
{
    return link->owes_ack || link->owed_flags || link->expected_seq - link->told_seq >= ACK_EVERY ||
           link->cost_matched - link->cost_told >= CREDIT_EVERY;
}

void pd_link_stamp(const struct pd_link *link, struct pd_frame *frame)
{
    const bool numbered = pd_packet_numbered(frame->type);
    /* A goodbye also counts what was never transmitted, so that the peer notices the loss. */
    if (!numbered)
        frame->seq = link->unsent && frame->type != PD_BYE ? link->unsent->seq : link->next_seq;
    const struct pd_packet header = {
        .version = link->version,
        .type = frame->type,
        .flags = frame->flags | link->owed_flags | (numbered && link->hurried ? PD_FLAG_PING : 0),
        .seq = frame->seq,
        .ack = link->expected_seq,
        .credit = frame->type == PD_HELLO ? PD_WIRE_VERSION : link->cost_matched,
        .token = link->their_token};
    pd_packet_write_header(&header, frame->bytes);
}

void pd_link_sent(struct pd_link *link, const struct pd_frame *frame)
{
    link->sent_at = link->clock->awake;
    link->told_seq = link->expected_seq;
    link->cost_told = link->cost_matched;
    link->owed_flags = 0;
    link->owes_ack = false;
    if (frame != link->unsent)
        return;
    link->unsent = TAILQ_NEXT(frame, link);
    link->sent_seq += frame->seq == link->sent_seq;
}

static void skip_acknowledged(struct pd_link *link)
{
    while (link->unsent && precedes(link->unsent->seq, link->acked_seq))
        link->unsent = TAILQ_NEXT(link->unsent, link);
}

void pd_link_rewind(struct pd_link *link)
{
    link->unsent = TAILQ_FIRST(&link->frames);
    skip_acknowledged(link);
}

void pd_link_hurry(struct pd_link *link)
{
    link->hurried = true;
    if (!TAILQ_EMPTY(&link->frames))
        link->owed_flags |= PD_FLAG_PING;
}

struct pd_frame *pd_link_take_frame(struct pd_link *link, bool any)
{
    struct pd_frame *const frame = TAILQ_FIRST(&link->frames);
    if (!frame || !(any || precedes(frame->seq, link->acked_seq)))
        return NULL;
    if (link->unsent == frame)
        link->unsent = TAILQ_NEXT(frame, link);
    PD_REMOVE(&link->frames, frame, link);
    return frame;
}

bool pd_link_awaits_ack(const struct pd_link *link, enum pd_packet_type type)
{
    PD_EACH (const struct pd_frame, frame, &link->frames)
        if (!type || frame->type == type)
            return true;
    return false;
}

/* An old connection may deliver after a new one, so totals that go back are ignored. */
static unsigned take_totals(struct pd_link *link, const struct pd_packet *packet)
{
    if (precedes(link->acked_seq, packet->ack)) {
        if (packet->ack - link->acked_seq > link->sent_seq - link->acked_seq)
            return PD_LINK_VIOLATION;
        link->acked_seq = packet->ack;
        skip_acknowledged(link);
    }
    if (!precedes(link->cost_credited, packet->credit))
        return 0;
    if (packet->credit - link->cost_credited > link->cost_sent - link->cost_credited)
        return PD_LINK_VIOLATION;
    link->cost_credited = packet->credit;
    return PD_LINK_CREDIT;
}

unsigned pd_link_receive(struct pd_link *link, const struct pd_packet *packet)
{
    pd_link_heard(link);
    const unsigned events = take_totals(link, packet);
    if (events & PD_LINK_VIOLATION)
        return events;
    if (packet->flags & PD_FLAG_REWIND)
        pd_link_rewind(link);
    /* A welcome is confirmed at once, since it may be the last packet for a long time. */
    if ((packet->flags & PD_FLAG_PING) || packet->type == PD_WELCOME)
        link->owes_ack = true;
    const bool numbered = pd_packet_numbered(packet->type);
    if (packet->seq == link->expected_seq) {
        link->expected_seq += numbered;
        return events | (numbered ? PD_LINK_DELIVER : 0);
    }
    if (precedes(packet->seq, link->expected_seq)) {
        link->owes_ack |= numbered;
        return events;
    }
    if (link->clock->now - link->rewound_at >= REWIND_EVERY_MS) {
        link->rewound_at = link->clock->now;
        link->owed_flags |= PD_FLAG_REWIND;
    }
    return events | PD_LINK_INCOMPLETE;
}
