/* SPDX-License-Identifier: MIT */
/*
 * Reads, writes, flushes and commits on a peer's regions. They start in order and complete in
 * order, so a flush knows the fate of every write before it.
 */
#include "../common/sized.h"
#include "base/gpu.h"
#include "endpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ACCESSES = 1024 };

static enum pindown_flush_method method_for(const struct pd_descriptor *region, uint64_t kind)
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
    const struct pd_descriptor *const region = &op->remote->descriptor;
    if (op->result.kind == PINDOWN_OP_FLUSH)
        return method_for(region, op->value) == PINDOWN_METHOD_READ_AFTER_WRITE;
    return op->result.kind != PINDOWN_OP_COMMIT && (region->traits & PD_ONE_SIDED);
}

static void release(struct pindown_remote *remote)
{
    if (--remote->users == 0) {
        TAILQ_REMOVE(&remote->fabric->remotes, remote, link);
        free(remote);
    }
}

static void complete(struct pd_peer *peer, struct pd_op *op)
{
    struct pindown_fabric *const f = peer->fabric;
    if (op->result.kind == PINDOWN_OP_FLUSH && op->remote->failed)
        pd_op_fail(op, -EIO, "an earlier write or flush on this remote failed");
    if (op->result.error && op->result.kind != PINDOWN_OP_READ)
        op->remote->failed = true;
    release(op->remote);
    pd_hold_release(&op->transfer.hold);
    pd_buffer_free(f, op->bounce);
    if (peer->unstarted == op)
        peer->unstarted = TAILQ_NEXT(op, link);
    if (peer->access_count-- == MAX_ACCESSES)
        pd_made_room(f);
    pd_op_complete(f, op);
}

static void finish(struct pd_peer *peer, struct pd_op *op, int error, const char *why)
{
    if (error)
        pd_op_fail(op, error, why);
    op->state = PD_OP_DONE;
    PD_EACH (struct pd_op, first, &peer->accesses) {
        if (first->state != PD_OP_DONE)
            break;
        complete(peer, first);
    }
}

static void transferred(struct pd_peer *peer, struct pd_transfer *transfer, int error)
{
    struct pd_op *const op = PD_OWNER(transfer, struct pd_op, transfer);
    if (!error && op->bounce && op->result.kind == PINDOWN_OP_READ) {
        memcpy(op->buf, op->bounce, op->len);
        peer->fabric->counters.bytes_copied += op->len;
    }
    if (error && peer->state == PD_ENDING)
        finish(peer, op, -ECONNRESET, peer->why);
    else
        finish(peer, op, error ? -EIO : 0, "the region is withdrawn, or the connection broke");
}

/* A flush reads one byte: the provider answers a read only after the writes before it. */
static int prepare_transfer(struct pd_peer *peer, struct pd_op *op)
{
    const struct pd_descriptor *const region = &op->remote->descriptor;
    struct pd_transfer *const transfer = &op->transfer;
    const bool flush = op->result.kind == PINDOWN_OP_FLUSH;
    const uint64_t end = op->offset + op->len;
    *transfer = (struct pd_transfer){.buf = op->buf,
                                     .len = flush ? 1 : op->len,
                                     .key = region->key,
                                     .addr = region->addr + (flush ? end - (end > 0) : op->offset),
                                     .write = op->result.kind == PINDOWN_OP_WRITE,
                                     .one_sided = true,
                                     .done = transferred};
    if (!transfer->len)
        return 0;
    if (transfer->len <= PINDOWN_MAX_INJECT) {
        transfer->buf = op->bounce = pd_buffer_alloc(peer->fabric, transfer->len);
        if (!op->bounce)
            return pindown_fail(-ENOMEM, "no memory for a small transfer");
        if (transfer->write) {
            memcpy(op->bounce, op->buf, op->len);
            peer->fabric->counters.bytes_copied += op->len;
        }
    }
    const int error = pd_hold_local(peer, transfer->buf, transfer->len,
                                    transfer->write ? 0 : PINDOWN_LOCAL_WRITE, &transfer->hold);
    if (error)
        pd_buffer_free(peer->fabric, op->bounce);
    return error;
}

static int send_request(struct pd_peer *peer, struct pd_op *op)
{
    struct pd_packet packet = {.word = {op->remote->descriptor.id, op->offset, op->len, op->value}};
    int error = 0;
    if (op->result.kind == PINDOWN_OP_READ) {
        packet.type = PD_READ;
    } else if (op->result.kind == PINDOWN_OP_FLUSH) {
        packet.type = PD_FLUSH;
    } else if (op->result.kind == PINDOWN_OP_COMMIT) {
        packet.type = PD_COMMIT;
        packet.word[2] = op->value;
    } else if (op->len <= PINDOWN_MAX_INJECT) {
        packet.type = PD_WRITE;
        packet.payload = op->buf;
        packet.len = op->len;
    } else {
        packet.type = PD_WRITE_RENDEZVOUS;
        error = pd_hold_source(peer, op->buf, op->len, &op->transfer.hold, &packet.word[2]);
    }
    if (!error)
        error = pd_link_queue(peer, &packet, NULL);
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
    return peer->open_requests < PD_MAX_REQUESTS && !peer->one_sided_waiting;
}

void pd_remote_advance(struct pd_peer *peer)
{
    while (peer->state == PD_LIVE && peer->unstarted) {
        struct pd_op *const op = peer->unstarted;
        if (!may_start(peer, op))
            return;
        peer->unstarted = TAILQ_NEXT(op, link);
        op->state = PD_OP_STARTED;
        int error = 0;
        if (op->result.kind == PINDOWN_OP_COMMIT && op->remote->failed)
            finish(peer, op, -ECANCELED, "a write or flush before the commit failed");
        else if (!op->len && op->result.kind != PINDOWN_OP_FLUSH)
            finish(peer, op, 0, NULL);
        else if (is_one_sided(op))
            pd_link_transfer(peer, &op->transfer);
        else if ((error = send_request(peer, op)) != 0)
            finish(peer, op, error, "the buffer could not be registered, or memory ran out");
    }
}

static struct pd_op *oldest_request(const struct pd_peer *peer)
{
    PD_EACH (struct pd_op, op, &peer->accesses) {
        if (op->state == PD_OP_NEW)
            break;
        if (op->state == PD_OP_STARTED && !op->transfer.one_sided)
            return op;
    }
    return NULL;
}

static void chunk_read(struct pd_peer *peer, struct pd_transfer *transfer, int error)
{
    struct pd_op *const op = PD_OWNER(transfer, struct pd_op, transfer);
    if (error)
        pd_op_fail(op, error, "the buffer could not be registered");
    else
        op->received += transfer->len;
    transfer->done = NULL;
    pd_link_reply(peer, &(struct pd_packet){.type = PD_TAKEN, .word = {0, (uint64_t)-error}});
}

static bool take_chunk(struct pd_peer *peer, struct pd_op *op, const struct pd_packet *packet)
{
    if (op->result.kind != PINDOWN_OP_READ || packet->word[0] > op->len - op->received)
        return false;
    op->transfer.done = chunk_read;
    const int error = pd_link_pull(peer, op->buf + op->received, packet->word[0], packet->word[1],
                                   packet->word[2], &op->transfer);
    if (error)
        chunk_read(peer, &op->transfer, error);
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
    const int error = -(int)packet->word[0];
    const bool has_bytes = op->result.kind == PINDOWN_OP_READ && !error;
    if (packet->len != (has_bytes ? op->len - op->received : 0) || (packet->len && op->on_gpu))
        return false;
    if (packet->len)
        memcpy(op->buf + op->received, packet->payload, packet->len);
    peer->fabric->counters.bytes_copied += packet->len;
    peer->open_requests--;
    peer->committing &= op->result.kind != PINDOWN_OP_COMMIT;
    finish(peer, op, error, explain(op, error));
    return true;
}

void pd_remote_reply(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct pd_op *const op = oldest_request(peer);
    /* While transfer.done is set, the provider may be writing to the buffer. */
    if (!op || op->transfer.done || op->transfer.pushing ||
        !(packet->type == PD_CHUNK ? take_chunk : take_answer)(peer, op, packet))
        pd_peer_reject(peer);
}

void pd_remote_drop(struct pd_peer *peer)
{
    PD_EACH (struct pd_op, op, &peer->accesses) {
        if (op->state != PD_OP_DONE)
            pd_op_fail(op, -ECONNRESET, peer->why);
        complete(peer, op);
    }
}

static int start(struct pindown_fabric *f, struct pd_op *op)
{
    struct pd_peer *const peer = op->peer = pd_peer_find(f, op->remote->peer);
    if (!peer)
        return pd_peer_missing(op->remote->peer);
    if (peer->access_count == MAX_ACCESSES)
        return pindown_fail(-EAGAIN, "%d operations on the peer's regions are outstanding",
                            MAX_ACCESSES);
    const int error = is_one_sided(op) ? prepare_transfer(peer, op) : 0;
    if (error)
        return error;
    op->remote->users++;
    peer->access_count++;
    pd_op_move(op, &peer->accesses);
    if (!peer->unstarted)
        peer->unstarted = op;
    pd_link_pump(peer);
    return 0;
}

static int check(const struct pd_op *op)
{
    const struct pd_descriptor *const region = &op->remote->descriptor;
    const bool reading = op->result.kind == PINDOWN_OP_READ;
    if (!(region->access & (reading ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE)))
        return pindown_fail(-EACCES, "the region is not %s", reading ? "readable" : "writable");
    if (!pd_in_bounds(op->offset, op->len, region->len))
        return pindown_fail(-ERANGE,
                            "%zu bytes at offset %" PRIu64 " pass the end of a region of "
                            "%" PRIu64 " bytes",
                            op->len, op->offset, region->len);
    if (op->result.kind == PINDOWN_OP_COMMIT && (region->skew + op->offset) % 8)
        return pindown_fail(-EINVAL, "offset %" PRIu64 " is not aligned to 8 bytes at the target",
                            op->offset);
    if (op->on_gpu && op->result.kind == PINDOWN_OP_READ && !(region->traits & PD_ONE_SIDED) &&
        op->len % PD_SHORTEST_FOR_GPU)
        return pd_refuse_gpu_buffer(op->buf,
                                    "a read from a file into it must be a multiple of 4 KiB");
    if (op->result.kind == PINDOWN_OP_FLUSH && method_for(region, op->value) == PINDOWN_METHOD_NONE)
        return pindown_fail(-EOPNOTSUPP,
                            "the region is volatile, so no flush can make it persistent");
    return 0;
}

static int run(struct pd_op *op, enum pindown_completion_kind kind, int timeout_ms, void *context)
{
    if (!op->remote)
        return pindown_fail(-EINVAL, "the remote is NULL");
    op->result = (struct pindown_completion){context, op->remote->peer, 0, op->len, .kind = kind};
    int error = kind == PINDOWN_OP_READ || kind == PINDOWN_OP_WRITE
                    ? pd_op_check_buffer(op->remote->fabric, op, PINDOWN_MAX_TRANSFER)
                    : 0;
    if (!error)
        error = check(op);
    if (kind == PINDOWN_OP_FLUSH)
        op->remote->flush_refused = error != 0;
    if (!error && kind == PINDOWN_OP_COMMIT && op->remote->flush_refused)
        error = pindown_fail(-ECANCELED, "the flush before the commit was refused");
    if (error && error != -EFAULT)
        return error;
    if (!error)
        error = pd_op_run(op->remote->fabric, op, timeout_ms, start, NULL);
    if (error && error != -EAGAIN && kind != PINDOWN_OP_READ)
        op->remote->failed = true;
    return error;
}

int pindown_remote_read(struct pindown_remote *remote, uint64_t offset, void *buf, size_t len,
                        int timeout_ms, void *context)
{
    struct pd_op op = {.remote = remote, .offset = offset, .buf = buf, .len = len};
    return run(&op, PINDOWN_OP_READ, timeout_ms, context);
}

int pindown_remote_write(struct pindown_remote *remote, uint64_t offset, const void *buf,
                         size_t len, int timeout_ms, void *context)
{
    struct pd_op op = {.remote = remote, .offset = offset, .buf = (char *)buf, .len = len};
    return run(&op, PINDOWN_OP_WRITE, timeout_ms, context);
}

int pindown_remote_flush(struct pindown_remote *remote, uint64_t offset, uint64_t len,
                         enum pindown_flush kind, int timeout_ms, void *context)
{
    if (kind != PINDOWN_FLUSH_VISIBLE && kind != PINDOWN_FLUSH_PERSISTENT)
        return pindown_fail(-EINVAL, "%d is not a kind of flush", (int)kind);
    struct pd_op op = {.remote = remote, .offset = offset, .len = len, .value = kind};
    return run(&op, PINDOWN_OP_FLUSH, timeout_ms, context);
}

int pindown_remote_commit(struct pindown_remote *remote, uint64_t offset, uint64_t value,
                          int timeout_ms, void *context)
{
    struct pd_op op = {.remote = remote, .offset = offset, .len = sizeof value, .value = value};
    return run(&op, PINDOWN_OP_COMMIT, timeout_ms, context);
}

static int open_remote(struct pindown_fabric *f, uint64_t peer,
                       const struct pd_descriptor *descriptor, struct pindown_remote **out)
{
    if (!pd_peer_find(f, peer))
        return pd_peer_missing(peer);
    if ((descriptor->traits & PD_ONE_SIDED) && !f->verbs)
        return pindown_fail(-EBADMSG, "the descriptor is for a NIC, and this endpoint uses tcp");
    struct pindown_remote *const remote = malloc(sizeof *remote);
    if (!remote)
        return pindown_fail(-ENOMEM, "no memory for a remote");
    *remote =
        (struct pindown_remote){.fabric = f, .descriptor = *descriptor, .peer = peer, .users = 1};
    TAILQ_INSERT_TAIL(&f->remotes, remote, link);
    *out = remote;
    return 0;
}

int pindown_remote_open(struct pindown_fabric *fabric, uint64_t peer, const void *descriptor,
                        size_t len, struct pindown_remote **remote)
{
    if (!descriptor || !remote)
        return pindown_fail(-EINVAL, "the descriptor or the output is NULL");
    struct pd_descriptor parsed;
    int error = pd_descriptor_read(descriptor, len, &parsed);
    if (!error)
        error = pd_enter(fabric);
    return error ? error : pd_leave(fabric, open_remote(fabric, peer, &parsed, remote));
}

void pindown_remote_close(struct pindown_remote *remote)
{
    struct pindown_fabric *const f = remote ? remote->fabric : NULL;
    if (!f || pd_enter(f) != 0)
        return;
    release(remote);
    pd_leave(f, 0);
}

int pindown_remote_describe(const struct pindown_remote *remote, struct pindown_remote_info *info)
{
    if (!remote)
        return pindown_fail(-EINVAL, "the remote is NULL");
    const struct pd_descriptor *const region = &remote->descriptor;
    const struct pindown_remote_info known = {
        .len = region->len,
        .access = region->access,
        .one_sided = (region->traits & PD_ONE_SIDED) != 0,
        .visible = method_for(region, PINDOWN_FLUSH_VISIBLE),
        .persistent = method_for(region, PINDOWN_FLUSH_PERSISTENT),
    };
    if (!pd_sized_write(&known, sizeof known, info))
        return pindown_fail(-EINVAL, "pindown_remote_info is NULL, or its size is not set");
    return 0;
}

void pd_remotes_close(struct pindown_fabric *f)
{
    PD_EACH (struct pindown_remote, remote, &f->remotes)
        free(remote);
}
