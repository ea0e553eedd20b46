/* SPDX-License-Identifier: MIT */
/* Moves one part of an access: by the NIC, or by a request that the target answers. */
#include "access.h"

#include <stdlib.h>
#include <string.h>

static uint32_t kind_of(const struct pd_part *part)
{
    return part->access->op.result.kind;
}

/* Whether a request's bytes go by rendezvous. */
static bool is_large(const struct pd_part *part)
{
    return part->buf && (part->list || part->range.len > PINDOWN_MAX_INJECT);
}

/* Copies between the caller's buffers and our own, in the direction of the access. */
static void copy(struct pd_peer *peer, const struct pd_part *part)
{
    const struct pindown_block *const blocks = part->list ? part->list : &part->range;
    char *own = part->buf;
    for (size_t i = 0; i < (part->list ? part->list_count : 1); own += blocks[i++].len) {
        if (blocks[i].len && kind_of(part) == PINDOWN_OP_WRITE)
            memcpy(own, blocks[i].buf, blocks[i].len);
        else if (blocks[i].len)
            memcpy(blocks[i].buf, own, blocks[i].len);
    }
    peer->fabric->transport.bytes_copied += part->range.len;
}

static bool is_copied(const struct pd_part *part)
{
    return part->buf && part->buf != part->range.buf;
}

static uint64_t bytes_of(const struct pd_part *part)
{
    return kind_of(part) == PINDOWN_OP_FLUSH ? 0 : part->range.len;
}

static void count(struct pd_peer *peer, const struct pd_part *part, int change)
{
    *(part->one_sided ? &peer->open_one_sided : &peer->open_requests) += change;
    peer->open_commits += kind_of(part) == PINDOWN_OP_COMMIT ? change : 0;
    peer->open_bytes += change * bytes_of(part);
    part->access->open_parts += change;
}

void pd_part_free(struct pd_peer *peer, struct pd_part *part)
{
    struct pd_ofi *const ofi = &peer->fabric->ofi;
    if (PD_IS_LISTED(part, link)) {
        count(peer, part, -1);
        if (part->one_sided)
            TAILQ_REMOVE(&peer->one_sided_parts, part, link);
        else
            TAILQ_REMOVE(&peer->request_parts, part, link);
    }
    pd_lease_release(&part->source);
    pd_lease_release(&part->transfer.lease);
    if (part->list)
        pd_staging_give(ofi, part->buf, part->range.len, &peer->initiator_staging);
    else if (is_copied(part))
        pd_ofi_free(ofi, part->buf);
    free(part);
}

static void finish(struct pd_peer *peer, struct pd_part *part, int error, const char *why)
{
    void (*const done)(struct pd_peer *) = part->done;
    if (error)
        pd_op_fail(&part->access->op, error, why);
    else if (is_copied(part) && kind_of(part) == PINDOWN_OP_READ)
        copy(peer, part);
    pd_part_free(peer, part);
    done(peer);
}

static void transferred(struct pd_channel *channel, struct pd_transfer *transfer)
{
    finish(pd_peer_of(channel), PD_OWNER(transfer, struct pd_part, transfer), transfer->error,
           "the region is withdrawn, or the target's NIC refused the access");
}

/* A flush reads one byte: the provider answers a read only after the writes before it. */
static int prepare_transfer(struct pd_peer *peer, struct pd_part *part)
{
    const struct pd_descriptor *const region = &part->access->remote->descriptor;
    const bool flush = kind_of(part) == PINDOWN_OP_FLUSH;
    const uint64_t end = part->range.offset + part->range.len;
    const struct pd_extent remote = {.len = flush ? 1 : part->range.len,
                                     .key = region->key,
                                     .addr = region->addr +
                                             (flush ? end - (end > 0) : part->range.offset)};
    if (remote.len <= PINDOWN_MAX_INJECT &&
        !(part->buf = pd_ofi_alloc(&peer->fabric->ofi, remote.len)))
        return pindown_fail(-ENOMEM, "no memory for a small transfer");
    part->transfer = (struct pd_transfer){.buf = part->buf,
                                          .remote = remote,
                                          .write = kind_of(part) == PINDOWN_OP_WRITE,
                                          .one_sided = true,
                                          .done = transferred};
    return pd_transfer_prepare(&peer->channel, &part->transfer);
}

int pd_part_make(struct pd_peer *peer, const struct pd_part *model, struct pd_part **part)
{
    struct pd_part *const made = malloc(sizeof *made);
    if (!made)
        return pindown_fail(-ENOMEM, "no memory for an operation");
    *made = *model;
    made->buf = made->range.buf;
    int error = made->one_sided ? prepare_transfer(peer, made) : 0;
    if (made->list && !(made->buf = pd_staging_take(&peer->fabric->ofi, made->range.len,
                                                    &peer->initiator_staging)))
        error = -ENOMEM;
    if (error)
        pd_part_free(peer, made);
    else
        *part = made;
    return error;
}

static enum pd_packet_type type_of(const struct pd_peer *peer, const struct pd_part *part)
{
    switch (kind_of(part)) {
    case PINDOWN_OP_READ:
        return part->list ? PD_READ_LIST : PD_READ;
    case PINDOWN_OP_WRITE:
        return part->list ? PD_WRITE_LIST : is_large(part) ? PD_WRITE_RENDEZVOUS : PD_WRITE;
    case PINDOWN_OP_FLUSH:
        return PD_FLUSH;
    default:
        return peer->open_requests ? PD_COMMIT_AFTER : PD_COMMIT;
    }
}

static int send_request(struct pd_peer *peer, struct pd_part *part)
{
    const struct pd_access *const access = part->access;
    unsigned char ranges[PD_MAX_RANGES * PD_RANGE_SIZE];
    for (size_t i = 0; i < part->list_count; i++)
        pd_range_write((struct pd_range){part->list[i].offset, part->list[i].len}, i, ranges);
    struct pd_packet packet = {.type = type_of(peer, part),
                               .request = {.region = access->remote->descriptor.id,
                                           .offset = part->range.offset,
                                           .len = part->range.len,
                                           .kind = access->value},
                               .payload = ranges,
                               .len = part->list_count * PD_RANGE_SIZE};
    int error = 0;
    if (kind_of(part) == PINDOWN_OP_COMMIT) {
        packet.request.value = access->value;
        packet.request.after = peer->open_requests;
    } else if (packet.type == PD_WRITE) {
        packet.payload = part->buf;
        packet.len = part->range.len;
    } else if (kind_of(part) == PINDOWN_OP_WRITE) {
        error = pd_lease_source(&peer->channel, part->buf, part->range.len, &part->source,
                                &packet.request.source);
    }
    if (!error)
        error = pd_channel_queue(&peer->channel, &packet, NULL);
    if (error)
        pd_lease_release(&part->source);
    return error;
}

int pd_part_start(struct pd_peer *peer, struct pd_part *part)
{
    if (is_copied(part) && kind_of(part) == PINDOWN_OP_WRITE)
        copy(peer, part);
    const int error = part->one_sided ? 0 : send_request(peer, part);
    if (error)
        return error;
    count(peer, part, 1);
    if (part->one_sided) {
        TAILQ_INSERT_TAIL(&peer->one_sided_parts, part, link);
        pd_transfer_queue(&peer->channel, &part->transfer);
    } else {
        TAILQ_INSERT_TAIL(&peer->request_parts, part, link);
    }
    return 0;
}

static bool is_pulling(const struct pd_part *part)
{
    return PD_IS_LISTED(&part->transfer, link);
}

static void chunk_pulled(struct pd_channel *channel, struct pd_transfer *transfer)
{
    struct pd_part *const part = PD_OWNER(transfer, struct pd_part, transfer);
    part->chunk_failed = transfer->error != 0;
    if (transfer->error)
        pd_op_fail(&part->access->op, transfer->error, "the buffer could not be registered");
    else
        part->received += transfer->remote.len;
    pd_channel_reply(
        channel, &(struct pd_packet){.type = PD_TAKEN, .taken.status = (uint64_t)-transfer->error});
}

static struct pd_part *first_to_want_a_chunk(const struct pd_peer *peer)
{
    PD_EACH (struct pd_part, part, &peer->request_parts)
        if (kind_of(part) == PINDOWN_OP_READ && is_large(part) && !is_pulling(part) &&
            !part->chunk_failed && part->received < part->range.len)
            return part;
    return NULL;
}

static bool take_chunk(struct pd_peer *peer, const struct pd_extent *chunk)
{
    struct pd_part *const part = first_to_want_a_chunk(peer);
    if (!part || chunk->len > part->range.len - part->received)
        return false;
    part->transfer = (struct pd_transfer){
        .buf = part->buf + part->received, .remote = *chunk, .done = chunk_pulled};
    pd_transfer_queue(&peer->channel, &part->transfer);
    return true;
}

static const char *explain(uint32_t kind, int error)
{
    if (error == -EACCES)
        return "the region is withdrawn, or the target refused the access";
    if (error == -ERANGE)
        return "the range passes the end of the target's file";
    if (error == -ECANCELED && kind == PINDOWN_OP_COMMIT)
        return "a write or flush before the commit failed";
    if (error == -EFAULT && kind == PINDOWN_OP_COMMIT)
        return "the region is a GPU's memory, in which the target cannot commit";
    return kind == PINDOWN_OP_FLUSH  ? "the target could not persist the range"
           : kind == PINDOWN_OP_READ ? "the target could not read the range"
                                     : "the target could not write the range";
}

static bool take_answer(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct pd_part *const part = TAILQ_FIRST(&peer->request_parts);
    /* The provider may still be using the buffer. */
    if (!part || is_pulling(part) || part->source.pushes)
        return false;
    const int error = -(int)packet->status;
    const bool was_read = kind_of(part) == PINDOWN_OP_READ && !error;
    if (packet->len != (was_read && !is_large(part) ? part->range.len : 0) ||
        (was_read && part->received + packet->len != part->range.len))
        return false;
    if (packet->len)
        memcpy(part->buf, packet->payload, packet->len);
    peer->fabric->transport.bytes_copied += packet->len;
    finish(peer, part, error, explain(kind_of(part), error));
    return true;
}

void pd_part_reply(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (!(packet->type == PD_CHUNK ? take_chunk(peer, &packet->chunk) : take_answer(peer, packet)))
        pd_channel_reject(&peer->channel);
}
