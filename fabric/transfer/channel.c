/* SPDX-License-Identifier: MIT */
/* A channel's state, and how it goes on when the provider refuses or fails a post. */
#include "inside.h"

enum { MAX_BACKOFF_MS = 32 };

void pd_transport_init(struct pd_transport *transport, struct pd_core *core, struct pd_ofi *ofi)
{
    *transport = (struct pd_transport){.core = core, .ofi = ofi};
    TAILQ_INIT(&transport->channels);
    TAILQ_INIT(&transport->pending);
}

struct pd_channel *pd_transport_take_pending(struct pd_transport *transport)
{
    struct pd_channel *const channel = TAILQ_FIRST(&transport->pending);
    if (channel)
        PD_REMOVE(&transport->pending, channel, pending);
    return channel;
}

void pd_channel_schedule(struct pd_channel *channel)
{
    if (!PD_IS_LISTED(channel, pending))
        TAILQ_INSERT_TAIL(&channel->transport->pending, channel, pending);
}

void pd_channel_open(struct pd_transport *transport, uint64_t fi_addr, struct pd_channel *channel)
{
    const struct pd_traits *const traits = transport->ofi->traits;
    *channel = (struct pd_channel){.transport = transport,
                                   .route = {.ofi = transport->ofi, .fi_addr = fi_addr}};
    pd_link_init(&channel->stream, &transport->core->clock, traits->window, traits->max_pings);
    TAILQ_INIT(&channel->leases);
    TAILQ_INIT(&channel->transfers);
    TAILQ_INIT(&channel->pieces);
    TAILQ_INIT(&channel->pushes);
    TAILQ_INSERT_TAIL(&transport->channels, channel, link);
    transport->open_channels++;
    pd_tick_in(transport->core, 0);
}

void pd_channel_end(struct pd_channel *channel, int error, const char *why)
{
    struct pd_core *const core = channel->transport->core;
    if (channel->state == PD_ENDING)
        return;
    channel->state = PD_ENDING;
    channel->error = error;
    channel->why = why;
    channel->ended_at = core->clock.awake;
    if (channel->connect_error)
        *channel->connect_error = error ? error : -ECONNRESET;
    channel->connect_error = NULL;
    channel->transport->open_channels--;
    pd_leases_revoke(channel);
    pd_tick_in(core, 0);
    pd_made_room(core);
    pd_wake_all(core);
}

void pd_channel_reject(struct pd_channel *channel)
{
    channel->transport->rejected++;
    pd_channel_end(channel, -EPROTO, "the peer broke the protocol");
}

static void mark_broken(struct pd_channel *channel)
{
    if (pd_link_break(&channel->stream))
        pd_tick_in(channel->transport->core, 1);
}

bool pd_channel_has_room(const struct pd_channel *channel, unsigned limit)
{
    return channel->state == PD_LIVE && channel->route.posts < limit &&
           channel->retry_at <= channel->transport->core->clock.now;
}

/*
 * None starts on a broken connection: if the peer has dropped us, its keys are dead, and using one
 * would break the next connection too.
 */
bool pd_channel_may_move(const struct pd_channel *channel, unsigned limit)
{
    return pd_channel_has_room(channel, limit) && !channel->stream.broken;
}

void pd_channel_retry_later(struct pd_channel *channel)
{
    struct pd_core *const core = channel->transport->core;
    channel->backoff = (int)pd_earlier(2 * channel->backoff + 1, MAX_BACKOFF_MS);
    channel->retry_at = core->clock.now + channel->backoff;
    pd_tick_in(core, channel->backoff);
}

/* If the provider refuses a post while its queue has room, there can only be no connection. */
int pd_channel_posted(struct pd_channel *channel, int error)
{
    const struct pd_ofi *const ofi = channel->transport->ofi;
    if (!error) {
        channel->backoff = 0;
        pd_wake_leader(channel->transport->core);
        return 0;
    }
    pd_channel_retry_later(channel);
    if (error == -ENOMEM || channel->route.posts || ofi->post_count >= ofi->max_posts / 2)
        return -EAGAIN;
    mark_broken(channel);
    return -ENOTCONN;
}

void pd_channel_completed(struct pd_channel *channel, int error)
{
    if (error)
        mark_broken(channel);
    else
        channel->retry_at = 0;
    if (channel->state == PD_ENDING)
        pd_tick_in(channel->transport->core, 0);
    pd_channel_schedule(channel);
}
