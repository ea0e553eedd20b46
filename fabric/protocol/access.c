/* SPDX-License-Identifier: MIT */
/*
 * Reads, writes, flushes and commits on a peer's regions. They start in order and complete in
 * order, so a flush knows the fate of every write before it.
 */
#include "access.h"
#include "peers.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ACCESSES = 1024 };

static struct pd_access *access_of(const struct pd_op *op)
{
    return (struct pd_access *)op;
}

enum pindown_flush_method pd_flush_method(const struct pd_descriptor *region, uint64_t kind)
{
    const bool persistent = kind == PINDOWN_FLUSH_PERSISTENT;
    if (!(region->access & PINDOWN_REMOTE_WRITE) ||
        (persistent && !(region->traits & PD_PERSISTENT)))
        return PINDOWN_METHOD_NONE;
    const unsigned needed = persistent ? PD_NIC_PERSISTS : PD_ONE_SIDED;
    return (region->traits & needed) && (region->access & PINDOWN_REMOTE_READ)
               ? PINDOWN_METHOD_READ_AFTER_WRITE
               : PINDOWN_METHOD_TARGET_SIDE;
}

static bool is_one_sided(const struct pd_op *op)
{
    const struct pd_descriptor *const region = &access_of(op)->remote->descriptor;
    if (op->result.kind == PINDOWN_OP_FLUSH)
        return pd_flush_method(region, access_of(op)->value) == PINDOWN_METHOD_READ_AFTER_WRITE;
    return op->result.kind != PINDOWN_OP_COMMIT && (region->traits & PD_ONE_SIDED);
}

void pd_remote_release(struct pindown_remote *remote)
{
    if (--remote->users == 0) {
        TAILQ_REMOVE(&remote->fabric->remotes, remote, link);
        free(remote);
    }
}

static void complete(struct pd_peer *peer, struct pd_op *op)
{
    struct pindown_fabric *const f = peer->fabric;
    if (op->result.kind == PINDOWN_OP_FLUSH && access_of(op)->remote->failed)
        pd_op_fail(op, -EIO, "an earlier write or flush on this remote failed");
    if (op->result.error && op->result.kind != PINDOWN_OP_READ)
        access_of(op)->remote->failed = true;
    pd_remote_release(access_of(op)->remote);
    pd_lease_release(&access_of(op)->transfer.lease);
    pd_ofi_free(&f->ofi, access_of(op)->bounce);
    if (peer->unstarted == op)
        peer->unstarted = TAILQ_NEXT(op, link);
    if (peer->access_count-- == MAX_ACCESSES)
        pd_made_room(&f->core);
    pd_op_complete(&f->core, op);
}

static void finish(struct pd_peer *peer, struct pd_op *op, int error, const char *why)
{
    if (error)
        pd_op_fail(op, error, why);
    access_of(op)->state = PD_ACCESS_DONE;
    PD_EACH (struct pd_op, first, &peer->accesses) {
        if (access_of(first)->state != PD_ACCESS_DONE)
            break;
        complete(peer, first);
    }
}

static void transferred(struct pd_channel *channel, struct pd_transfer *transfer, int error)
{
    struct pd_peer *const peer = pd_peer_of(channel);
    struct pd_op *const op = &PD_OWNER(transfer, struct pd_access, transfer)->op;
    if (!error && access_of(op)->bounce && op->result.kind == PINDOWN_OP_READ) {
        memcpy(access_of(op)->buf, access_of(op)->bounce, access_of(op)->len);
        peer->fabric->transport.bytes_copied += access_of(op)->len;
    }
    if (error && peer->channel.state == PD_ENDING)
        finish(peer, op, -ECONNRESET, peer->channel.why);
    else
        finish(peer, op, error ? -EIO : 0, "the region is withdrawn, or the connection broke");
}

/* A flush reads one byte: the provider answers a read only after the writes before it. */
static int prepare_transfer(struct pd_peer *peer, struct pd_op *op)
{
    const struct pd_descriptor *const region = &access_of(op)->remote->descriptor;
    struct pd_transfer *const transfer = &access_of(op)->transfer;
    const bool flush = op->result.kind == PINDOWN_OP_FLUSH;
    const uint64_t end = access_of(op)->offset + access_of(op)->len;
    *transfer = (struct pd_transfer){.buf = access_of(op)->buf,
                                     .len = flush ? 1 : access_of(op)->len,
                                     .key = region->key,
                                     .addr = region->addr +
                                             (flush ? end - (end > 0) : access_of(op)->offset),
                                     .write = op->result.kind == PINDOWN_OP_WRITE,
                                     .one_sided = true,
                                     .done = transferred};
    if (!transfer->len)
        return 0;
    if (transfer->len <= PINDOWN_MAX_INJECT) {
        transfer->buf = access_of(op)->bounce = pd_ofi_alloc(&peer->fabric->ofi, transfer->len);
        if (!access_of(op)->bounce)
            return pindown_fail(-ENOMEM, "no memory for a small transfer");
        if (transfer->write) {
            memcpy(access_of(op)->bounce, access_of(op)->buf, access_of(op)->len);
            peer->fabric->transport.bytes_copied += access_of(op)->len;
        }
    }
    const int error = pd_lease_local(&peer->channel, transfer->buf, transfer->len,
                                     transfer->write ? 0 : PINDOWN_LOCAL_WRITE, &transfer->lease);
    if (error)
        pd_ofi_free(&peer->fabric->ofi, access_of(op)->bounce);
    return error;
}

static int send_request(struct pd_peer *peer, struct pd_op *op)
{
    struct pd_packet packet = {.request = {access_of(op)->remote->descriptor.id,
                                           access_of(op)->offset, .len = access_of(op)->len,
                                           .kind = access_of(op)->value}};
    int error = 0;
    if (op->result.kind == PINDOWN_OP_READ) {
        packet.type = PD_READ;
    } else if (op->result.kind == PINDOWN_OP_FLUSH) {
        packet.type = PD_FLUSH;
    } else if (op->result.kind == PINDOWN_OP_COMMIT) {
        packet.type = PD_COMMIT;
        packet.request.value = access_of(op)->value;
    } else if (access_of(op)->len <= PINDOWN_MAX_INJECT) {
        packet.type = PD_WRITE;
        packet.payload = access_of(op)->buf;
        packet.len = access_of(op)->len;
    } else {
        packet.type = PD_WRITE_RENDEZVOUS;
        error = pd_lease_source(&peer->channel, access_of(op)->buf, access_of(op)->len,
                                &access_of(op)->transfer.lease, &packet.request.source);
    }
    if (!error)
        error = pd_channel_queue(&peer->channel, &packet, NULL);
    if (!error) {
        peer->open_requests++;
        peer->committing |= packet.type == PD_COMMIT;
    }
    return error;
}

/*
 * The target's NIC serves one-sided transfers and its CPU serves requests, independently. So an
 * operation waits here while it could overtake an earlier one of the other kind.
 */
static bool may_start(const struct pd_peer *peer, const struct pd_op *op)
{
    if (op->result.kind == PINDOWN_OP_COMMIT)
        return TAILQ_FIRST(&peer->accesses) == op;
    if (is_one_sided(op))
        return !peer->committing;
    return peer->open_requests < PD_MAX_REQUESTS && !peer->channel.one_sided_waiting;
}

static void advance(struct pd_peer *peer)
{
    while (peer->channel.state == PD_LIVE && peer->unstarted) {
        struct pd_op *const op = peer->unstarted;
        if (!may_start(peer, op))
            return;
        peer->unstarted = TAILQ_NEXT(op, link);
        access_of(op)->state = PD_ACCESS_STARTED;
        int error = 0;
        if (op->result.kind == PINDOWN_OP_COMMIT && access_of(op)->remote->failed)
            finish(peer, op, -ECANCELED, "a write or flush before the commit failed");
        else if (!access_of(op)->len && op->result.kind != PINDOWN_OP_FLUSH)
            finish(peer, op, 0, NULL);
        else if (is_one_sided(op))
            pd_transfer_queue(&peer->channel, &access_of(op)->transfer);
        else if ((error = send_request(peer, op)) != 0)
            finish(peer, op, error, "the buffer could not be registered, or memory ran out");
    }
}

void pd_accesses_pump(struct pd_peer *peer)
{
    const struct pd_op *first;
    do {
        first = peer->unstarted;
        advance(peer);
        pd_channel_pump(&peer->channel);
    } while (peer->unstarted && (peer->unstarted != first || may_start(peer, first)) &&
             peer->channel.state == PD_LIVE);
}

static struct pd_op *oldest_request(const struct pd_peer *peer)
{
    PD_EACH (struct pd_op, op, &peer->accesses) {
        if (access_of(op)->state == PD_ACCESS_NEW)
            break;
        if (access_of(op)->state == PD_ACCESS_STARTED && !access_of(op)->transfer.one_sided)
            return op;
    }
    return NULL;
}

static void chunk_read(struct pd_channel *channel, struct pd_transfer *transfer, int error)
{
    struct pd_peer *const peer = pd_peer_of(channel);
    struct pd_op *const op = &PD_OWNER(transfer, struct pd_access, transfer)->op;
    if (error)
        pd_op_fail(op, error, "the buffer could not be registered");
    else
        access_of(op)->received += transfer->len;
    transfer->done = NULL;
    pd_channel_reply(&peer->channel,
                     &(struct pd_packet){.type = PD_TAKEN, .taken = {0, (uint64_t)-error}});
}

static bool take_chunk(struct pd_peer *peer, struct pd_op *op, const struct pd_packet *packet)
{
    if (op->result.kind != PINDOWN_OP_READ ||
        packet->chunk.len > access_of(op)->len - access_of(op)->received)
        return false;
    access_of(op)->transfer.done = chunk_read;
    const int error = pd_transfer_pull(&peer->channel, access_of(op)->buf + access_of(op)->received,
                                       packet->chunk, &access_of(op)->transfer);
    if (error)
        chunk_read(&peer->channel, &access_of(op)->transfer, error);
    return true;
}

static const char *explain(const struct pd_op *op, int error)
{
    if (error == -EACCES)
        return "the region is withdrawn, or the target refused the access";
    if (error == -ERANGE)
        return "the range passes the end of the target's file";
    if (error == -EFAULT && op->result.kind == PINDOWN_OP_COMMIT)
        return "the region is a GPU's memory, in which the target cannot commit";
    return op->result.kind == PINDOWN_OP_FLUSH  ? "the target could not persist the range"
           : op->result.kind == PINDOWN_OP_READ ? "the target could not read the range"
                                                : "the target could not write the range";
}

static bool take_answer(struct pd_peer *peer, struct pd_op *op, const struct pd_packet *packet)
{
    const int error = -(int)packet->status;
    const bool has_bytes = op->result.kind == PINDOWN_OP_READ && !error;
    if (packet->len != (has_bytes ? access_of(op)->len - access_of(op)->received : 0) ||
        (packet->len && access_of(op)->on_gpu))
        return false;
    if (packet->len)
        memcpy(access_of(op)->buf + access_of(op)->received, packet->payload, packet->len);
    peer->fabric->transport.bytes_copied += packet->len;
    peer->open_requests--;
    peer->committing &= op->result.kind != PINDOWN_OP_COMMIT;
    finish(peer, op, error, explain(op, error));
    return true;
}

void pd_access_reply(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct pd_op *const op = oldest_request(peer);
    /* While transfer.done is set, the provider may be writing to the buffer. */
    if (!op || access_of(op)->transfer.done || access_of(op)->transfer.pushing ||
        !(packet->type == PD_CHUNK ? take_chunk : take_answer)(peer, op, packet))
        pd_channel_reject(&peer->channel);
}

void pd_accesses_drop(struct pd_peer *peer)
{
    PD_EACH (struct pd_op, op, &peer->accesses) {
        if (access_of(op)->state != PD_ACCESS_DONE)
            pd_op_fail(op, -ECONNRESET, peer->channel.why);
        complete(peer, op);
    }
}

int pd_access_start(struct pd_core *core, struct pd_op *op)
{
    const struct pindown_fabric *const f = pd_fabric_of(core);
    struct pd_peer *const peer = op->peer = pd_peer_find(f, access_of(op)->remote->peer);
    if (!peer)
        return pd_peer_missing(access_of(op)->remote->peer);
    if (peer->access_count == MAX_ACCESSES)
        return pindown_fail(-EAGAIN, "%d operations on the peer's regions are outstanding",
                            MAX_ACCESSES);
    const int error = is_one_sided(op) ? prepare_transfer(peer, op) : 0;
    if (error)
        return error;
    access_of(op)->remote->users++;
    peer->access_count++;
    pd_op_move(op, &peer->accesses);
    if (!peer->unstarted)
        peer->unstarted = op;
    pd_accesses_pump(peer);
    return 0;
}
