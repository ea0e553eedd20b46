/* SPDX-License-Identifier: MIT */
/* Sends messages, and matches them with receives. */
#include "buffer.h"
#include "peers.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ORPHAN_BYTES = 16 << 20 };

/* A send or a receive. */
struct message {
    struct pd_op op;
    char *buf;
    size_t len;
    int timeout_ms;
    bool tagged, on_gpu;
    uint64_t ignore;
    uint64_t id;                 /* of a rendezvous */
    struct pd_lease source;      /* of a large send */
    struct pd_transfer transfer; /* of a large receive */
};

/* A message that no receive has matched. */
struct arrival {
    TAILQ_ENTRY(arrival) link; /* in fabric.arrivals */
    uint64_t peer;
    bool orphan; /* its sender is gone */
    bool lost;   /* an evicted orphan, kept to mark where its sender's messages were lost */
    struct pd_packet packet;
    unsigned char bytes[];
};

static struct message *message_of(struct pd_op *op)
{
    return PD_OWNER(op, struct message, op);
}

static void complete(struct pindown_fabric *f, struct pd_op *op)
{
    pd_lease_release(&message_of(op)->source);
    pd_lease_release(&message_of(op)->transfer.lease);
    pd_op_complete(&f->core, op);
}

static bool matches(struct pd_op *op, uint64_t peer, const struct pd_packet *packet)
{
    return (op->result.peer == PINDOWN_ANY_PEER || op->result.peer == peer) &&
           ((op->result.tag ^ packet->message.tag) & ~message_of(op)->ignore) == 0;
}

static void finish_receive(struct pindown_fabric *f, struct pd_op *op)
{
    if (op->result.len > message_of(op)->len)
        pd_op_fail(op, -EMSGSIZE, "the message is longer than the buffer");
    complete(f, op);
}

static void rendezvous_finished(struct pd_channel *channel, struct pd_transfer *transfer)
{
    const int error = transfer->error;
    struct pd_peer *const peer = pd_peer_of(channel);
    struct pd_op *const op = &PD_OWNER(transfer, struct message, transfer)->op;
    pd_channel_reply(
        &peer->channel,
        &(struct pd_packet){.type = PD_TAKEN, .taken = {message_of(op)->id, (uint64_t)-error}});
    if (error)
        pd_op_fail(op, error, "the receive buffer could not be registered");
    finish_receive(peer->fabric, op);
}

/* The message is not lost: it stays for another receive. */
static bool fail_if_copied_to_gpu(struct pindown_fabric *f, struct pd_op *op,
                                  const struct pd_packet *packet)
{
    const uint64_t len = packet->type == PD_RENDEZVOUS ? packet->message.source.len : packet->len;
    if (!message_of(op)->on_gpu || !len || len > PINDOWN_MAX_INJECT)
        return false;
    op->result.tag = packet->message.tag;
    op->result.len = len;
    pd_op_fail(op, -EFAULT, "so short a message cannot be copied to a GPU; receive it elsewhere");
    complete(f, op);
    return true;
}

static void start_pull(struct message *receive, const struct pd_packet *packet, size_t len)
{
    struct pd_op *const op = &receive->op;
    struct pd_channel *const channel = &op->peer->channel;
    struct pd_core *const core = &op->peer->fabric->core;
    /*
     * The time limit was for finding a message. It starts again for the transfer, since running out
     * now would end a healthy peer.
     */
    const int64_t least = core->clock.reconnect_ms;
    if (op->deadline != PD_NEVER)
        op->deadline = pd_deadline(core, receive->timeout_ms > least ? receive->timeout_ms : least);
    pd_op_move(op, &op->peer->messages);
    receive->id = packet->message.id;
    struct pd_transfer *const transfer = &receive->transfer;
    *transfer = (struct pd_transfer){
        .buf = receive->buf, .remote = packet->message.source, .done = rendezvous_finished};
    transfer->remote.len = len;
    if (len)
        pd_transfer_queue(channel, transfer);
    else
        rendezvous_finished(channel, transfer);
}

/* peer is NULL if the sender is gone, and then the packet is not a rendezvous request. */
static void deliver(struct pindown_fabric *f, struct pd_op *op, struct pd_peer *peer,
                    const struct pd_packet *packet)
{
    op->result.tag = packet->message.tag;
    op->result.len = packet->type == PD_RENDEZVOUS ? packet->message.source.len : packet->len;
    const size_t len = op->result.len < message_of(op)->len ? op->result.len : message_of(op)->len;
    if (peer)
        pd_link_message_matched(&peer->channel.stream, packet->len);
    if (!peer || packet->type == PD_MESSAGE) {
        if (len)
            memcpy(message_of(op)->buf, packet->payload, len);
        f->transport.bytes_copied += len;
        finish_receive(f, op);
        return;
    }
    op->peer = peer;
    start_pull(message_of(op), packet, len);
}

static bool is_tagged(const struct pd_packet *packet)
{
    return packet->flags & PD_FLAG_TAGGED;
}

static void keep(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct arrival *const arrival = malloc(sizeof *arrival + packet->len);
    if (!arrival) {
        pd_channel_end(&peer->channel, -ENOMEM, "there was no memory for a message of the peer's");
        return;
    }
    *arrival = (struct arrival){.peer = peer->id, .packet = *packet};
    arrival->packet.payload = memcpy(arrival->bytes, packet->payload, packet->len);
    TAILQ_INSERT_TAIL(&peer->fabric->arrivals[is_tagged(packet)], arrival, link);
    peer->fabric->bytes_waiting += pd_message_cost(packet->len);
    peer->fabric->transport.bytes_copied += packet->len;
}

static void discard(struct pindown_fabric *f, struct arrival *arrival)
{
    f->bytes_waiting -= pd_message_cost(arrival->packet.len);
    if (arrival->orphan)
        f->orphan_bytes -= pd_message_cost(arrival->packet.len);
    if (arrival->lost)
        f->lost_bytes -= pd_message_cost(arrival->packet.len);
    TAILQ_REMOVE(&f->arrivals[is_tagged(&arrival->packet)], arrival, link);
    free(arrival);
}

void pd_message_arrived(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct pindown_fabric *const f = peer->fabric;
    const bool tagged = is_tagged(packet);
    if (!pd_link_message_arrived(&peer->channel.stream, packet->len) ||
        (!tagged && packet->message.tag)) {
        pd_channel_reject(&peer->channel);
        return;
    }
    PD_EACH (struct pd_op, op, &f->receives[tagged]) {
        if (matches(op, peer->id, packet)) {
            op->result.peer = peer->id;
            if (fail_if_copied_to_gpu(f, op, packet))
                continue;
            deliver(f, op, peer, packet);
            return;
        }
    }
    keep(peer, packet);
}

void pd_message_taken(struct pd_peer *peer, uint64_t id, int error)
{
    PD_EACH (struct pd_op, op, &peer->messages) {
        if (op->result.kind == PINDOWN_OP_SEND && message_of(op)->id == id &&
            !message_of(op)->source.pushes) {
            if (error)
                pd_op_fail(op, error, "the receiver could not take the message");
            complete(peer->fabric, op);
            return;
        }
    }
    pd_channel_reject(&peer->channel);
}

static void fail_with(struct pd_peer *peer, struct pd_op *op)
{
    pd_op_fail(op, -ECONNRESET, peer->channel.why);
    complete(peer->fabric, op);
}

static struct arrival *oldest_orphan(const struct pindown_fabric *f, bool lost)
{
    for (int tagged = 0; tagged < 2; tagged++)
        PD_EACH (struct arrival, arrival, &f->arrivals[tagged])
            if (arrival->orphan && arrival->lost == lost)
                return arrival;
    return NULL;
}

/*
 * Discards the messages of a sender that is gone. Its first tagged and first untagged message stay
 * as markers that fail a receive, so that the loss is noticed.
 */
static void evict_sender(struct pindown_fabric *f, uint64_t peer)
{
    for (int tagged = 0; tagged < 2; tagged++) {
        bool first = true;
        PD_EACH (struct arrival, arrival, &f->arrivals[tagged]) {
            if (arrival->peer != peer)
                continue;
            arrival->lost = true;
            f->lost_bytes += pd_message_cost(arrival->packet.len);
            if (!first)
                discard(f, arrival);
            first = false;
        }
    }
}

/* The markers of a loss are discarded too, but only while they take over a quarter of the room. */
static void bound_orphans(struct pindown_fabric *f)
{
    while (f->orphan_bytes > MAX_ORPHAN_BYTES) {
        const struct arrival *const whole = oldest_orphan(f, false);
        if (whole && f->lost_bytes <= MAX_ORPHAN_BYTES / 4)
            evict_sender(f, whole->peer);
        else
            discard(f, oldest_orphan(f, true));
    }
}

void pd_messages_drop(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    PD_EACH (struct pd_op, op, &peer->messages)
        fail_with(peer, op);
    for (int tagged = 0; tagged < 2; tagged++) {
        PD_EACH (struct pd_op, op, &f->receives[tagged])
            if (op->result.peer == peer->id)
                fail_with(peer, op);
        PD_EACH (struct arrival, arrival, &f->arrivals[tagged]) {
            if (arrival->peer != peer->id)
                continue;
            arrival->orphan = true;
            f->orphan_bytes += pd_message_cost(arrival->packet.len);
        }
    }
    bound_orphans(f);
}

void pd_messages_discard(struct pindown_fabric *f, uint64_t peer)
{
    for (int tagged = 0; tagged < 2; tagged++)
        PD_EACH (struct arrival, arrival, &f->arrivals[tagged])
            if (peer == PINDOWN_ANY_PEER || arrival->peer == peer)
                discard(f, arrival);
}

void pd_messages_close(struct pindown_fabric *f)
{
    pd_messages_discard(f, PINDOWN_ANY_PEER);
    for (int tagged = 0; tagged < 2; tagged++)
        pd_ops_free(&f->receives[tagged]);
}

/*
 * A message that was evicted, or whose sender left before the rendezvous, fails its receive.
 * Skipping it would leave a silent gap in that sender's messages.
 */
static void take_arrival(struct pindown_fabric *f, struct pd_op *op, struct arrival *arrival)
{
    struct pd_peer *const peer = pd_peer_find(f, arrival->peer);
    op->result.peer = arrival->peer;
    if (fail_if_copied_to_gpu(f, op, &arrival->packet))
        return;
    if (!peer && (arrival->lost || arrival->packet.type == PD_RENDEZVOUS)) {
        op->result.tag = arrival->packet.message.tag;
        pd_op_fail(op, -ECONNRESET, "the sender left before its message was read");
        complete(f, op);
    } else {
        deliver(f, op, peer, &arrival->packet);
    }
    discard(f, arrival);
    if (peer)
        pd_channel_pump(&peer->channel);
}

static int start_receive(struct pd_core *core, struct pd_op *op)
{
    struct pindown_fabric *const f = pd_fabric_of(core);
    PD_EACH (struct arrival, arrival, &f->arrivals[message_of(op)->tagged]) {
        if (matches(op, arrival->peer, &arrival->packet)) {
            take_arrival(f, op, arrival);
            return 0;
        }
    }
    if (op->result.peer != PINDOWN_ANY_PEER && !pd_peer_find(f, op->result.peer))
        return pd_peer_missing(op->result.peer);
    pd_op_move(op, &f->receives[message_of(op)->tagged]);
    return 0;
}

static int queue_message(struct pd_peer *peer, const struct pd_packet *packet, struct pd_op *sent)
{
    const int error = pd_channel_queue(&peer->channel, packet, sent);
    if (!error)
        pd_link_message_sent(&peer->channel.stream, packet->len);
    return error;
}

static int find_receiver(struct pindown_fabric *f, uint64_t id, size_t copied,
                         struct pd_peer **peer)
{
    *peer = pd_peer_find(f, id);
    if (!*peer)
        return pd_peer_missing(id);
    if (!pd_link_has_credit(&(*peer)->channel.stream, copied))
        return pindown_fail(-EAGAIN, "the peer has not received our earlier messages");
    return 0;
}

static int start_send(struct pd_core *core, struct pd_op *op)
{
    struct message *const send = message_of(op);
    const bool small = send->len <= PINDOWN_MAX_INJECT;
    struct pd_packet packet = {.type = small ? PD_MESSAGE : PD_RENDEZVOUS,
                               .flags = send->tagged ? PD_FLAG_TAGGED : 0,
                               .message.tag = op->result.tag,
                               .payload = send->buf,
                               .len = small ? send->len : 0};
    int error = find_receiver(pd_fabric_of(core), op->result.peer, packet.len, &op->peer);
    if (!error && !small) {
        packet.message.id = send->id = ++op->peer->last_rendezvous_id;
        error = pd_lease_source(&op->peer->channel, send->buf, send->len, &send->source,
                                &packet.message.source);
    }
    if (!error)
        error = queue_message(op->peer, &packet, small ? op : NULL);
    if (error) {
        pd_lease_release(&send->source);
        return error;
    }
    pd_op_move(op, &op->peer->messages);
    pd_channel_pump(&op->peer->channel);
    return 0;
}

static int send_message(struct pindown_fabric *f, uint64_t peer, const uint64_t *tag,
                        const void *buf, size_t len, int timeout_ms, void *context)
{
    struct message message = {
        .op.result = {context, peer, tag ? *tag : 0, len, .kind = PINDOWN_OP_SEND},
        .buf = (char *)buf,
        .len = len,
        .tagged = tag != NULL,
    };
    const int error = pd_buffer_check(f, buf, len, PINDOWN_MAX_TRANSFER, &message.on_gpu);
    return error ? error
                 : pd_op_run(pd_core_of(f), &message.op, sizeof message, timeout_ms, start_send,
                             NULL);
}

int pindown_fabric_send(struct pindown_fabric *fabric, uint64_t peer, const void *buf, size_t len,
                        int timeout_ms, void *context)
{
    return send_message(fabric, peer, NULL, buf, len, timeout_ms, context);
}

int pindown_fabric_send_tagged(struct pindown_fabric *fabric, uint64_t peer, uint64_t tag,
                               const void *buf, size_t len, int timeout_ms, void *context)
{
    return send_message(fabric, peer, &tag, buf, len, timeout_ms, context);
}

static int inject(struct pindown_fabric *f, uint64_t id, const uint64_t *tag, const void *buf,
                  size_t len)
{
    const struct pd_packet packet = {.type = PD_MESSAGE,
                                     .flags = tag ? PD_FLAG_TAGGED : 0,
                                     .message.tag = tag ? *tag : 0,
                                     .payload = buf,
                                     .len = len};
    int error = pd_buffer_check(f, buf, len, PINDOWN_MAX_INJECT, &(bool){false});
    if (!error)
        error = pd_enter(pd_core_of(f));
    if (error)
        return error;
    struct pd_peer *peer;
    error = find_receiver(f, id, len, &peer);
    if (!error)
        error = queue_message(peer, &packet, NULL);
    if (!error)
        pd_channel_pump(&peer->channel);
    f->core.gave_eagain |= error == -EAGAIN;
    return pd_leave(&f->core, error);
}

int pindown_fabric_inject(struct pindown_fabric *fabric, uint64_t peer, const void *buf, size_t len)
{
    return inject(fabric, peer, NULL, buf, len);
}

int pindown_fabric_inject_tagged(struct pindown_fabric *fabric, uint64_t peer, uint64_t tag,
                                 const void *buf, size_t len)
{
    return inject(fabric, peer, &tag, buf, len);
}

struct pattern {
    uint64_t tag, ignore;
};

static int receive(struct pindown_fabric *f, uint64_t peer, const struct pattern *pattern,
                   void *buf, size_t len, int timeout_ms, void *context,
                   struct pindown_completion *out)
{
    struct message message = {
        .op.result = {context, peer, pattern ? pattern->tag : 0, .kind = PINDOWN_OP_RECV},
        .buf = buf,
        .len = len,
        .timeout_ms = timeout_ms,
        .ignore = pattern ? pattern->ignore : 0,
        .tagged = pattern != NULL,
    };
    const int error = pd_buffer_check(f, buf, len, SIZE_MAX, &message.on_gpu);
    return error ? error
                 : pd_op_run(pd_core_of(f), &message.op, sizeof message, timeout_ms, start_receive,
                             out);
}

static int post_receive(struct pindown_fabric *f, uint64_t peer, const struct pattern *pattern,
                        void *buf, size_t len, int timeout_ms, void *context)
{
    if (context == PINDOWN_BLOCK)
        return pindown_fail(-EINVAL, "a blocking receive has a length to tell: use the _wait form");
    return receive(f, peer, pattern, buf, len, timeout_ms, context, NULL);
}

int pindown_fabric_recv(struct pindown_fabric *fabric, uint64_t peer, void *buf, size_t len,
                        int timeout_ms, void *context)
{
    return post_receive(fabric, peer, NULL, buf, len, timeout_ms, context);
}

int pindown_fabric_recv_tagged(struct pindown_fabric *fabric, uint64_t peer, uint64_t tag,
                               uint64_t ignore, void *buf, size_t len, int timeout_ms,
                               void *context)
{
    return post_receive(fabric, peer, &(struct pattern){tag, ignore}, buf, len, timeout_ms,
                        context);
}

int pindown_fabric_recv_wait(struct pindown_fabric *fabric, uint64_t peer, void *buf, size_t len,
                             int timeout_ms, struct pindown_completion *completion)
{
    return receive(fabric, peer, NULL, buf, len, timeout_ms, PINDOWN_BLOCK, completion);
}

int pindown_fabric_recv_tagged_wait(struct pindown_fabric *fabric, uint64_t peer, uint64_t tag,
                                    uint64_t ignore, void *buf, size_t len, int timeout_ms,
                                    struct pindown_completion *completion)
{
    return receive(fabric, peer, &(struct pattern){tag, ignore}, buf, len, timeout_ms,
                   PINDOWN_BLOCK, completion);
}

int pindown_fabric_cancel(struct pindown_fabric *fabric, void *context)
{
    const int error = pd_enter(pd_core_of(fabric));
    if (error)
        return error;
    for (int tagged = 0; tagged < 2 && context != PINDOWN_BLOCK; tagged++) {
        PD_EACH (struct pd_op, op, &fabric->receives[tagged]) {
            if (op->result.context == context) {
                pd_op_fail(op, -ECANCELED, "the receive was canceled");
                complete(fabric, op);
                return pd_leave(&fabric->core, 0);
            }
        }
    }
    return pd_leave(&fabric->core, pindown_fail(-ENOENT, "no unmatched receive has this context"));
}
