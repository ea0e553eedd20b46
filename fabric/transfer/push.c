/* SPDX-License-Identifier: MIT */
/*
 * A rendezvous without an RMA read, for a provider whose reads are unsafe. For each piece the
 * receiver asks the sender to write the bytes, and then a one-byte completion flag:
 *
 *   receiver                             sender
 *   PD_PULL: keys to buffer and flag
 *                                        one RMA write: the bytes, then the flag
 *                                        PD_PUSHED, whether or not the write worked
 *   done if the flag is set; else again
 *
 * A write completes once it is in the socket, so only the flag shows that no reconnect lost it.
 */
#include "inside.h"

#include <stdlib.h>

struct push {
    TAILQ_ENTRY(push) link; /* in channel.pushes */
    struct pd_post post;
    struct pd_lease *source;
    struct pd_rma rma;
    uint64_t flag_key;
};

int pd_push_prepare(struct pd_channel *channel, struct pd_piece *piece)
{
    const int error =
        pd_lease_sink(channel, piece->transfer->buf + piece->offset, piece->len, &piece->sink);
    return error ? error : pd_lease_sink(channel, &piece->completion_flag, 1, &piece->flag_lease);
}

void pd_push_ask(struct pd_channel *channel, const struct pd_piece *piece)
{
    const struct pd_transfer *const transfer = piece->transfer;
    const struct pd_packet packet = {
        .type = PD_PULL,
        .pull = {.key = transfer->remote.key,
                 .addr = transfer->remote.addr + piece->offset,
                 .len = piece->len,
                 .sink_key = pindown_libfabric_key(piece->sink.ref),
                 .flag_key = pindown_libfabric_key(piece->flag_lease.ref)}};
    pd_channel_reply(channel, &packet);
}

static void pushed(struct pd_post *post, int error)
{
    struct push *const push = PD_OWNER(post, struct push, post);
    struct pd_channel *const channel = pd_channel_of(post);
    push->source->pushes--;
    channel->pushing = false;
    pd_channel_reply(channel, &(struct pd_packet){.type = PD_PUSHED, .pushed_key = push->rma.key});
    free(push);
    pd_channel_completed(channel, error);
}

void pd_push_asked(struct pd_channel *channel, const struct pd_packet *packet)
{
    struct pd_lease *const source = pd_lease_find_source(channel, packet->pull.key);
    void *start = NULL;
    size_t len = 0;
    if (source)
        pindown_ref_range(source->ref, &start, &len);
    if (!source || channel->route.ofi->traits->mr_mode || source->pushes == PD_MAX_PIECES ||
        !pd_in_bounds(packet->pull.addr, packet->pull.len, len)) {
        pd_channel_reject(channel);
        return;
    }
    struct push *const push = malloc(sizeof *push);
    if (!push) {
        pd_channel_end(channel, -ENOMEM, "there was no memory to answer the peer");
        return;
    }
    *push = (struct push){.post = {.route = &channel->route, .done = pushed},
                          .source = source,
                          .rma = {.buf = (char *)start + packet->pull.addr,
                                  .len = packet->pull.len,
                                  .key = packet->pull.sink_key},
                          .flag_key = packet->pull.flag_key};
    source->pushes++;
    TAILQ_INSERT_TAIL(&channel->pushes, push, link);
}

/*
 * One is posted at a time, and its PD_PUSHED goes out before the next. Otherwise the peer of a slow
 * link would hear of the first piece only behind the bytes of all.
 */
void pd_pushes_pump(struct pd_channel *channel)
{
    struct push *const push = TAILQ_FIRST(&channel->pushes);
    if (!push || channel->pushing || !pd_channel_may_move(channel, PD_MAX_POSTS) ||
        pd_channel_posted(channel, pd_ofi_push(&push->post, &push->rma, push->flag_key)) != 0)
        return;
    TAILQ_REMOVE(&channel->pushes, push, link);
    channel->pushing = true;
}

void pd_push_arrived(struct pd_channel *channel, const struct pd_packet *packet)
{
    PD_EACH (struct pd_piece, piece, &channel->pieces) {
        if (piece->moving && piece->sink.ref &&
            pindown_libfabric_key(piece->sink.ref) == packet->pushed_key) {
            piece->post.done(&piece->post, piece->completion_flag ? 0 : -ECONNRESET);
            return;
        }
    }
    pd_channel_reject(channel);
}

void pd_pushes_free(struct pd_channel *channel)
{
    PD_EACH (struct push, push, &channel->pushes)
        free(push);
}
