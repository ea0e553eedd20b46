/* SPDX-License-Identifier: MIT */
/* Gives the link's frames their memory, and hands them to the provider. */
#include "inside.h"

/* Reached only by a peer that sends requests and never acknowledges the answers. */
enum { MAX_QUEUED = 8 << 20 };

struct outgoing {
    struct pd_frame frame;
    struct pd_post post;
    struct pindown_ref *ref;
    struct pd_op *sent;
    unsigned char bytes[];
};

static struct outgoing *outgoing_of(struct pd_frame *frame)
{
    return PD_OWNER(frame, struct outgoing, frame);
}

/* If even pings fail, the connection is one that the provider will not replace. */
static void restart_if_stuck(const struct pd_channel *channel)
{
    struct pd_transport *const transport = channel->transport;
    const struct pd_clock *const clock = &transport->core->clock;
    if (transport->ofi->traits->keeps_failed && channel->stream.broken &&
        clock->awake - channel->stream.broken_at > clock->grace_ms / 2) {
        transport->needs_restart = true;
        pd_tick_in(transport->core, 0);
    }
}

static void completed(struct pd_post *post, int error)
{
    struct outgoing *const out = PD_OWNER(post, struct outgoing, post);
    struct pd_channel *const channel = pd_channel_of(post);
    pindown_put(out->ref);
    out->ref = NULL;
    if (out->frame.type == PD_BYE)
        channel->fenced = true;
    if (!PD_IS_LISTED(&out->frame, link))
        pd_ofi_free(channel->route.ofi, out);
    if (error)
        restart_if_stuck(channel);
    pd_channel_completed(channel, error);
}

static struct outgoing *make(struct pd_channel *channel, const struct pd_packet *packet)
{
    const size_t size = pd_packet_size(packet);
    struct outgoing *const out = pd_ofi_alloc(channel->route.ofi, sizeof *out + size);
    if (!out)
        return NULL;
    *out = (struct outgoing){
        .frame = {.bytes = out->bytes, .size = size, .type = packet->type, .flags = packet->flags},
        .post = {.route = &channel->route, .done = completed}};
    pd_packet_write_body(packet, out->bytes);
    return out;
}

static int transmit(struct pd_channel *channel, struct outgoing *out)
{
    const struct pd_ofi *const ofi = channel->route.ofi;
    const size_t size = out->frame.size;
    pd_link_stamp(&channel->stream, &out->frame);
    /* A cache that is full of transfers gets its room back only if packets still go out. */
    const bool cache_is_full =
        ofi->traits->pins && pindown_get(ofi->cache, out->bytes, size, 0, &out->ref) != 0;
    const int error = pd_channel_posted(
        channel, cache_is_full ? pd_ofi_send_copy(&out->post, out->bytes, size)
                               : pd_ofi_send(&out->post, out->bytes, size, out->ref));
    if (error) {
        pindown_put(out->ref);
        out->ref = NULL;
        return error;
    }
    pd_link_sent(&channel->stream, &out->frame);
    return 0;
}

int pd_channel_signal(struct pd_channel *channel, const struct pd_packet *packet)
{
    struct outgoing *const out = make(channel, packet);
    if (!out) {
        pd_channel_retry_later(channel);
        return -ENOMEM;
    }
    const int error = transmit(channel, out);
    if (error)
        pd_ofi_free(channel->route.ofi, out);
    return error;
}

int pd_channel_queue(struct pd_channel *channel, const struct pd_packet *packet, struct pd_op *sent)
{
    struct outgoing *const out = make(channel, packet);
    if (!out)
        return pindown_fail(-ENOMEM, "no memory for a packet");
    out->sent = sent;
    pd_link_queue(&channel->stream, &out->frame);
    channel->queued_bytes += sizeof *out + out->frame.size;
    channel->transport->bytes_copied += packet->len;
    return 0;
}

void pd_channel_reply(struct pd_channel *channel, const struct pd_packet *packet)
{
    if (channel->queued_bytes > MAX_QUEUED)
        pd_channel_reject(channel);
    else if (pd_channel_queue(channel, packet, NULL) != 0)
        pd_channel_end(channel, -ENOMEM, "there was no memory to answer the peer");
}

void pd_packets_free(struct pd_channel *channel, bool all)
{
    for (struct pd_frame *frame; (frame = pd_link_take_frame(&channel->stream, all));) {
        struct outgoing *const out = outgoing_of(frame);
        channel->queued_bytes -= sizeof *out + frame->size;
        if (!pd_is_posted(&out->post))
            pd_ofi_free(channel->route.ofi, out);
    }
}

void pd_packets_pump(struct pd_channel *channel)
{
    struct pd_frame *frame;
    while ((frame = pd_link_next(&channel->stream)) && pd_channel_has_room(channel, PD_MAX_POSTS)) {
        struct outgoing *const out = outgoing_of(frame);
        if (pd_is_posted(&out->post) || transmit(channel, out) != 0)
            break;
        if (out->sent)
            pd_op_complete(channel->transport->core, out->sent);
        out->sent = NULL;
    }
    if (pd_link_owes_ack(&channel->stream) && pd_channel_has_room(channel, PD_MAX_POSTS))
        pd_channel_signal(channel, &(struct pd_packet){.type = PD_ACK});
}
