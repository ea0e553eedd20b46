/* SPDX-License-Identifier: MIT */
/*
 * The queue of a peer's accesses. They start in order and complete in order, so a flush knows the
 * fate of every write before it.
 */
#include "access.h"
#include "peers.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_ACCESSES = 1024,
    MAX_ONE_SIDED = 128,
    SHORTEST_LAST_PART = 16 << 10, /* a shorter one would be copied, which a GPU's cannot be */
    /* Copying a block of up to this size costs less than the packets of a request of its own. */
    LONGEST_LISTED = 64 << 10,
    FEW_BLOCKS = 16,
};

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

static bool is_one_sided(const struct pd_access *access)
{
    const struct pd_descriptor *const region = &access->remote->descriptor;
    if (access->op.result.kind == PINDOWN_OP_FLUSH)
        return pd_flush_method(region, access->value) == PINDOWN_METHOD_READ_AFTER_WRITE;
    return access->op.result.kind != PINDOWN_OP_COMMIT && (region->traits & PD_ONE_SIDED);
}

static bool follows_failure(const struct pd_access *access)
{
    return access->after_failed_call || access->remote->failed;
}

void pd_remote_release(struct pindown_remote *remote)
{
    if (--remote->users == 0) {
        TAILQ_REMOVE(&remote->fabric->remotes, remote, link);
        free(remote);
    }
}

/* The caller of a blocking call keeps its blocks in place. */
static bool has_own_blocks(const struct pd_access *access)
{
    return access->block_count > 1 && access->op.result.context != PINDOWN_BLOCK;
}

static int keep_blocks(struct pd_access *access)
{
    const size_t size = access->block_count * sizeof *access->blocks;
    if (access->block_count == 1) {
        access->only_block = *access->blocks;
        access->blocks = &access->only_block;
    } else if (has_own_blocks(access)) {
        struct pindown_block *const own = malloc(size);
        if (!own)
            return pindown_fail(-ENOMEM, "no memory for a list of blocks");
        access->blocks = memcpy(own, access->blocks, size);
    }
    return 0;
}

static void free_memory(struct pd_peer *peer, struct pd_access *access)
{
    if (access->prepared)
        pd_part_free(peer, access->prepared);
    if (has_own_blocks(access))
        free((void *)access->blocks);
}

static void complete(struct pd_peer *peer, struct pd_access *access)
{
    struct pd_core *const core = &peer->fabric->core;
    struct pd_op *const op = &access->op;
    if (op->result.kind == PINDOWN_OP_FLUSH && follows_failure(access))
        pd_op_fail(op, -EIO, "an earlier write or flush on this remote failed");
    if (op->result.error && op->result.kind != PINDOWN_OP_READ)
        access->remote->failed = true;
    pd_remote_release(access->remote);
    free_memory(peer, access);
    if (peer->access_count-- == MAX_ACCESSES)
        pd_made_room(core);
    pd_op_complete(core, op);
}

static bool is_done(const struct pd_access *access)
{
    return access->all_started && !access->open_parts;
}

static void complete_those_done(struct pd_peer *peer)
{
    PD_EACH (struct pd_op, op, &peer->accesses) {
        if (!is_done(access_of(op)))
            return;
        complete(peer, access_of(op));
    }
}

/*
 * A commit need not wait for the answers before it, if the target can judge them: they must all be
 * to requests, on the same remote, and none may have failed so far.
 */
static bool may_commit(const struct pd_peer *peer, const struct pd_access *commit)
{
    PD_EACH (const struct pd_op, op, &peer->accesses) {
        if (op == &commit->op)
            break;
        if (peer->channel.stream.version < 2 || access_of(op)->remote != commit->remote ||
            op->result.error)
            return false;
    }
    return true;
}

static bool has_open_parts(const struct pd_peer *peer)
{
    return peer->open_requests || peer->open_one_sided;
}

/*
 * The target's NIC serves one-sided transfers and its CPU serves requests, independently. So a part
 * waits here while it could overtake one of the other kind, even one that has to be repeated.
 * The later parts of an access also wait while the cache is filling up, and any part does while
 * more than PINDOWN_MAX_TRANSFER bytes are under way.
 */
static bool may_start(const struct pd_peer *peer, const struct pd_access *access)
{
    const bool is_later_part = has_open_parts(peer) && (access->next_block || access->next_byte);
    if (peer->open_bytes > PINDOWN_MAX_TRANSFER ||
        (is_later_part && !pd_leases_are_plentiful(&peer->fabric->transport)))
        return false;
    if (is_one_sided(access))
        return !peer->open_commits && peer->open_one_sided < MAX_ONE_SIDED;
    return !peer->open_one_sided &&
           peer->open_requests < pd_max_requests(peer->channel.stream.version) &&
           (access->op.result.kind != PINDOWN_OP_COMMIT || may_commit(peer, access));
}

/* Makes a list of the short blocks that come next, unless a few packets would carry them. */
static bool gather(const struct pd_access *access, struct pd_part *part)
{
    const struct pindown_block *const first = &access->blocks[access->next_block];
    const size_t left = access->block_count - access->next_block;
    size_t count = 0, len = 0;
    while (count < left && count < PD_MAX_RANGES && first[count].len <= LONGEST_LISTED &&
           len + first[count].len <= PD_STAGING_SIZE)
        len += first[count++].len;
    if (count < 2 || (len <= PINDOWN_MAX_INJECT && count <= FEW_BLOCKS))
        return false;
    part->list = first;
    part->list_count = count;
    part->range = (struct pindown_block){.len = len};
    return true;
}

static void advance(struct pd_peer *peer);

/* A target of version 1 serves one request at a time, so it is sent few and large ones. */
static int prepare_part(struct pd_peer *peer, struct pd_access *access)
{
    struct pd_part part = {.access = access,
                           .range = access->blocks[access->next_block],
                           .one_sided = is_one_sided(access),
                           .done = advance};
    const bool pipelined = !part.one_sided && peer->channel.stream.version >= 2;
    if (part.range.buf && !(pipelined && !access->on_gpu && gather(access, &part))) {
        part.range.offset += access->next_byte;
        part.range.buf = (char *)part.range.buf + access->next_byte;
        part.range.len =
            pd_cut(part.range.len - access->next_byte,
                   pipelined ? PD_STAGING_SIZE : PINDOWN_MAX_TRANSFER, SHORTEST_LAST_PART);
    }
    return pd_part_make(peer, &part, &access->prepared);
}

/* Moves on past the blocks that have no bytes left, and tells whether any remain. */
static bool has_part_left(struct pd_access *access)
{
    const bool moves_bytes =
        access->op.result.kind == PINDOWN_OP_READ || access->op.result.kind == PINDOWN_OP_WRITE;
    while (moves_bytes && access->next_block < access->block_count &&
           !access->blocks[access->next_block].len)
        access->next_block++;
    return access->next_block < access->block_count && !access->op.result.error;
}

static int start_part(struct pd_peer *peer, struct pd_access *access)
{
    int error = access->prepared ? 0 : prepare_part(peer, access);
    if (!error)
        error = pd_part_start(peer, access->prepared);
    if (error)
        return error;
    const struct pd_part *const part = access->prepared;
    access->prepared = NULL;
    access->next_byte += part->range.len;
    if (part->list || access->next_byte == access->blocks[access->next_block].len) {
        access->next_block += part->list ? part->list_count : 1;
        access->next_byte = 0;
    }
    return 0;
}

/* False if the access has to wait. Memory that is short comes back as earlier parts end. */
static bool start_parts(struct pd_peer *peer, struct pd_access *access)
{
    while (has_part_left(access)) {
        if (!may_start(peer, access))
            return false;
        if (access->op.result.kind == PINDOWN_OP_COMMIT && follows_failure(access)) {
            pd_op_fail(&access->op, -ECANCELED, "a write or flush before the commit failed");
            break;
        }
        const int error = start_part(peer, access);
        if (pd_is_shortage(error) && has_open_parts(peer))
            return false;
        if (error)
            pd_op_fail(&access->op, error, "the buffer could not be registered, or memory ran out");
    }
    return true;
}

static void advance(struct pd_peer *peer)
{
    complete_those_done(peer);
    while (peer->channel.state == PD_LIVE && peer->unstarted &&
           start_parts(peer, peer->unstarted)) {
        peer->unstarted->all_started = true;
        peer->unstarted = access_of(TAILQ_NEXT(&peer->unstarted->op, link));
        complete_those_done(peer);
    }
}

void pd_accesses_drop(struct pd_peer *peer)
{
    PD_EACH (struct pd_op, op, &peer->accesses)
        if (!is_done(access_of(op)))
            pd_op_fail(op, -ECONNRESET, peer->channel.why);
    PD_EACH (struct pd_part, part, &peer->one_sided_parts)
        pd_part_free(peer, part);
    PD_EACH (struct pd_part, part, &peer->request_parts)
        pd_part_free(peer, part);
    PD_EACH (struct pd_op, op, &peer->accesses)
        complete(peer, access_of(op));
}

/* The first buffer for a NIC is registered at once, so that the call can tell why that failed. */
int pd_access_start(struct pd_core *core, struct pd_op *op)
{
    struct pd_access *const access = access_of(op);
    struct pd_peer *const peer = op->peer = pd_peer_find(pd_fabric_of(core), access->remote->peer);
    if (!peer)
        return pd_peer_missing(access->remote->peer);
    if (peer->access_count == MAX_ACCESSES)
        return pindown_fail(-EAGAIN, "%d operations on the peer's regions are outstanding",
                            MAX_ACCESSES);
    int error = keep_blocks(access);
    if (error)
        return error;
    if (is_one_sided(access) && has_part_left(access) && (error = prepare_part(peer, access))) {
        free_memory(peer, access);
        return error;
    }
    access->after_failed_call = access->remote->call_failed;
    access->remote->users++;
    peer->access_count++;
    pd_op_move(op, &peer->accesses);
    if (!peer->unstarted)
        peer->unstarted = access;
    advance(peer);
    pd_channel_pump(&peer->channel);
    return 0;
}
