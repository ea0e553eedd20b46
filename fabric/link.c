/* SPDX-License-Identifier: MIT */
/* What goes to one peer: packets, each delivered once and in order, and RMA transfers. */
#include "base/gpu.h"
#include "endpoint.h"

enum {
    MAX_POSTS = 48, /* so that a stalled peer cannot fill the provider's queue */
    TCP_WINDOW = 256,
    VERBS_WINDOW = 32, /* all senders share the 4,096 buffers of a peer that does not poll */
    ACK_EVERY = 16,
    CREDIT_EVERY = 64 << 10,
    MAX_QUEUED = 8 << 20, /* reached only by a peer that sends requests and never acknowledges */
    MAX_BACKOFF_MS = 32,
    REWIND_EVERY_MS = 20,
    MAX_FAILURES = 8,
};

struct outgoing {
    TAILQ_ENTRY(outgoing) link; /* in peer.packets, until it is acknowledged */
    struct pd_post post;
    struct pindown_ref *ref;
    struct pd_op *sent;
    size_t size;
    uint32_t seq;
    uint8_t type, flags;
    unsigned char bytes[];
};

static bool is_posted(const struct pd_post *post)
{
    return PD_IS_LISTED(post, link);
}

static bool precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static void after_report(struct pd_peer *peer, int error)
{
    if (error)
        pd_peer_mark_broken(peer);
    else
        peer->retry_at = 0;
    if (peer->state == PD_ENDING)
        pd_tick_in(peer->fabric, 0);
    pd_link_pump(peer);
}

static void packet_reported(struct pindown_fabric *f, struct pd_post *post, int error, size_t len)
{
    (void)len;
    struct outgoing *const out = PD_OWNER(post, struct outgoing, post);
    struct pd_peer *const peer = post->peer;
    pindown_put(out->ref);
    out->ref = NULL;
    if (out->type == PD_BYE)
        peer->fenced = true;
    if (!PD_IS_LISTED(out, link))
        pd_buffer_free(f, out);
    /*
     * After a refused access a queue pair fails all work. rxm does not replace it, so only a
     * restart helps.
     */
    if (error && f->verbs && peer->broken && f->awake - peer->broken_at > f->grace_ms / 2) {
        f->needs_restart = true;
        pd_tick_in(f, 0);
    }
    after_report(peer, error);
}

static struct outgoing *make(struct pd_peer *peer, const struct pd_packet *packet)
{
    const size_t size = pd_packet_size(packet);
    struct outgoing *const out = pd_buffer_alloc(peer->fabric, sizeof *out + size);
    if (!out)
        return NULL;
    *out = (struct outgoing){.post = {.peer = peer, .done = packet_reported},
                             .size = size,
                             .type = packet->type,
                             .flags = packet->flags};
    pd_packet_write_body(packet, out->bytes);
    return out;
}

static void retry_later(struct pd_peer *peer)
{
    peer->backoff = peer->backoff >= MAX_BACKOFF_MS / 2 ? MAX_BACKOFF_MS : 2 * peer->backoff + 1;
    peer->retry_at = peer->fabric->now + peer->backoff;
    pd_tick_in(peer->fabric, peer->backoff);
}

/*
 * Handles a post that the provider refused. If its queue has room, the cause can only be a missing
 * connection, which gives -ENOTCONN.
 */
static int refused(struct pd_peer *peer)
{
    const struct pindown_fabric *const f = peer->fabric;
    retry_later(peer);
    if (peer->posts || f->post_count >= f->max_posts / 2)
        return -EAGAIN;
    pd_peer_mark_broken(peer);
    return -ENOTCONN;
}

static int transmit(struct pd_peer *peer, struct outgoing *out)
{
    const struct pindown_fabric *const f = peer->fabric;
    const struct pd_packet header = {.type = out->type,
                                     .flags = out->flags | peer->owed_flags,
                                     .seq = out->seq,
                                     .ack = peer->expected_seq,
                                     .credit = peer->cost_matched,
                                     .token = peer->their_token};
    pd_packet_write_header(&header, out->bytes);
    if (f->verbs && pindown_get(f->cache, out->bytes, out->size, 0, &out->ref) != 0) {
        retry_later(peer);
        return -ENOMEM;
    }
    if (pd_provider_send(&out->post, out->bytes, out->size, out->ref) != 0) {
        pindown_put(out->ref);
        out->ref = NULL;
        return refused(peer);
    }
    peer->told_seq = header.ack;
    peer->cost_told = header.credit;
    peer->owed_flags = 0;
    peer->owes_ack = false;
    peer->backoff = 0;
    return 0;
}

static uint32_t unsent_seq(const struct pd_peer *peer)
{
    return peer->unsent ? peer->unsent->seq : peer->next_seq;
}

int pd_link_signal(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct outgoing *const out = make(peer, packet);
    if (!out) {
        retry_later(peer);
        return -ENOMEM;
    }
    out->seq = packet->type == PD_BYE ? peer->next_seq : unsent_seq(peer);
    const int error = transmit(peer, out);
    if (error)
        pd_buffer_free(peer->fabric, out);
    return error;
}

int pd_link_queue(struct pd_peer *peer, const struct pd_packet *packet, struct pd_op *sent)
{
    struct outgoing *const out = make(peer, packet);
    if (!out)
        return pindown_fail(-ENOMEM, "no memory for a packet");
    out->seq = peer->next_seq++;
    out->sent = sent;
    TAILQ_INSERT_TAIL(&peer->packets, out, link);
    if (!peer->unsent)
        peer->unsent = out;
    peer->queued_bytes += sizeof *out + out->size;
    peer->fabric->counters.bytes_copied += packet->len;
    return 0;
}

void pd_link_reply(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (peer->queued_bytes > MAX_QUEUED)
        pd_peer_reject(peer);
    else if (pd_link_queue(peer, packet, NULL) != 0)
        pd_peer_end(peer, -ENOMEM, "there was no memory to answer the peer");
}

static void forget(struct pd_peer *peer, struct outgoing *out)
{
    if (peer->unsent == out)
        peer->unsent = TAILQ_NEXT(out, link);
    PD_REMOVE(&peer->packets, out, link);
    peer->queued_bytes -= sizeof *out + out->size;
    if (!is_posted(&out->post))
        pd_buffer_free(peer->fabric, out);
}

/* An old connection may deliver after a new one, so totals that go back are ignored. */
static bool take_totals(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (precedes(peer->acked_seq, packet->ack)) {
        if (packet->ack - peer->acked_seq > peer->sent_seq - peer->acked_seq)
            return false;
        for (; peer->acked_seq != packet->ack; peer->acked_seq++)
            forget(peer, TAILQ_FIRST(&peer->packets));
    }
    if (precedes(peer->cost_credited, packet->credit)) {
        if (packet->credit - peer->cost_credited > peer->cost_sent - peer->cost_credited)
            return false;
        peer->cost_credited = packet->credit;
        pd_made_room(peer->fabric);
    }
    return true;
}

bool pd_link_accept(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (!take_totals(peer, packet)) {
        pd_peer_reject(peer);
        return false;
    }
    peer->retry_at = 0;
    if (packet->flags & PD_FLAG_REWIND)
        peer->unsent = TAILQ_FIRST(&peer->packets);
    if (packet->flags & PD_FLAG_PING)
        peer->owes_ack = true;
    if (packet->seq == peer->expected_seq) {
        peer->expected_seq += pd_packet_numbered(packet->type);
        return pd_packet_numbered(packet->type);
    }
    if (precedes(packet->seq, peer->expected_seq)) {
        peer->owes_ack |= pd_packet_numbered(packet->type);
    } else if (peer->fabric->now - peer->rewound_at >= REWIND_EVERY_MS) {
        peer->rewound_at = peer->fabric->now;
        peer->owed_flags |= PD_FLAG_REWIND;
    }
    return false;
}

static void unqueue(struct pd_peer *peer, struct pd_transfer *transfer)
{
    if (PD_IS_LISTED(transfer, link))
        peer->one_sided_waiting -= transfer->one_sided;
    PD_REMOVE(&peer->transfers, transfer, link);
}

bool pd_link_may_repeat(struct pd_peer *peer, struct pd_transfer *transfer)
{
    const uint64_t restarts = peer->fabric->counters.restarts;
    transfer->failures += transfer->restarts == restarts;
    transfer->restarts = restarts;
    if (transfer->failures < MAX_FAILURES)
        return true;
    pd_peer_end(peer, -EIO, "fetching the peer's data failed again and again");
    return false;
}

static void piece_reported(struct pindown_fabric *f, struct pd_post *post, int error, size_t len)
{
    (void)f, (void)len;
    struct pd_transfer *const transfer = PD_OWNER(post, struct pd_transfer, post);
    struct pd_peer *const peer = post->peer;
    if (!error)
        transfer->moved += transfer->piece;
    if (transfer->pushing) {
        pd_push_ended(peer, transfer);
    } else if (error ? transfer->one_sided : transfer->moved == transfer->len) {
        unqueue(peer, transfer);
        pd_hold_release(&transfer->hold);
        if (error)
            pd_peer_mark_broken(peer);
        transfer->done(peer, transfer, error);
    } else if ((!error || pd_link_may_repeat(peer, transfer)) && !PD_IS_LISTED(transfer, link)) {
        TAILQ_INSERT_TAIL(&peer->transfers, transfer, link);
    }
    after_report(peer, error);
}

void pd_link_transfer(struct pd_peer *peer, struct pd_transfer *transfer)
{
    transfer->post = (struct pd_post){.peer = peer, .done = piece_reported};
    transfer->moved = transfer->failures = 0;
    TAILQ_INSERT_TAIL(&peer->transfers, transfer, link);
    peer->one_sided_waiting += transfer->one_sided;
}

int pd_link_pull(struct pd_peer *peer, void *buf, size_t len, uint64_t key, uint64_t addr,
                 struct pd_transfer *transfer)
{
    transfer->buf = buf;
    transfer->len = len;
    transfer->key = key;
    transfer->addr = addr;
    transfer->restarts = peer->fabric->counters.restarts;
    if (peer->fabric->reads_are_unsafe)
        return pd_push_ask(peer, transfer);
    const int error = pd_hold_local(peer, buf, len, PINDOWN_LOCAL_WRITE, &transfer->hold);
    if (!error)
        pd_link_transfer(peer, transfer);
    return error;
}

static bool has_room(const struct pd_peer *peer, unsigned limit)
{
    return peer->state == PD_LIVE && peer->posts < limit && peer->retry_at <= peer->fabric->now;
}

/*
 * A transfer stays at the head of the queue until its last piece is posted, which keeps transfers
 * in order. None starts on a broken connection: if the peer has dropped us, its keys are dead, and
 * using one would break the next connection too.
 */
static void pump_transfers(struct pd_peer *peer)
{
    while (!TAILQ_EMPTY(&peer->transfers) && has_room(peer, MAX_POSTS / 2) && !peer->broken) {
        struct pd_transfer *const transfer = TAILQ_FIRST(&peer->transfers);
        if (is_posted(&transfer->post))
            return;
        const size_t rest = transfer->len - transfer->moved, most = peer->fabric->max_piece;
        transfer->piece = rest < most || transfer->pushing ? rest : most;
        if (transfer->piece < rest && rest - most < PD_SHORTEST_FOR_GPU &&
            most > PD_SHORTEST_FOR_GPU)
            transfer->piece = rest - PD_SHORTEST_FOR_GPU;
        if (pd_provider_transfer(transfer) != 0)
            refused(peer);
        else if (transfer->piece == rest)
            unqueue(peer, transfer);
    }
}

static void pump_packets(struct pd_peer *peer)
{
    const uint32_t window = peer->fabric->verbs ? VERBS_WINDOW : TCP_WINDOW;
    while (peer->unsent && has_room(peer, MAX_POSTS)) {
        struct outgoing *const out = peer->unsent;
        out->flags |= peer->fabric->closing ? PD_FLAG_PING : 0;
        if (out->seq - peer->acked_seq >= window || is_posted(&out->post) || transmit(peer, out))
            return;
        peer->unsent = TAILQ_NEXT(out, link);
        if (out->seq == peer->sent_seq)
            peer->sent_seq++;
        if (out->sent)
            pd_op_complete(peer->fabric, out->sent);
        out->sent = NULL;
    }
}

void pd_link_pump(struct pd_peer *peer)
{
    pump_transfers(peer);
    if (peer->unstarted) {
        pd_remote_advance(peer);
        pump_transfers(peer);
        pd_remote_advance(peer);
    }
    pump_packets(peer);
    const bool due = peer->owes_ack || peer->owed_flags ||
                     peer->expected_seq - peer->told_seq >= ACK_EVERY ||
                     peer->cost_matched - peer->cost_told >= CREDIT_EVERY;
    if (due && has_room(peer, MAX_POSTS))
        pd_link_signal(peer, &(struct pd_packet){.type = PD_ACK});
}

bool pd_link_has_messages(const struct pd_peer *peer)
{
    PD_EACH (const struct outgoing, out, &peer->packets)
        if (out->type == PD_MESSAGE)
            return true;
    return false;
}

void pd_link_drop(struct pd_peer *peer)
{
    PD_EACH (struct outgoing, out, &peer->packets)
        forget(peer, out);
    PD_EACH (struct pd_transfer, transfer, &peer->transfers)
        unqueue(peer, transfer);
}
