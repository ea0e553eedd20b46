/* SPDX-License-Identifier: MIT */
/* Getting a channel's buffers back from the provider: by a goodbye if that works, else by force. */
#include "inside.h"

/*
 * Only a send shows that a connection is gone, so the goodbye is repeated to a peer that may still
 * be writing.
 */
static void say_goodbye(struct pd_channel *channel)
{
    const bool again = channel->writing && !channel->route.posts;
    if (!channel->stream.their_token || (channel->said_bye && !again))
        return;
    const struct pd_packet bye = {.type = PD_BYE, .status = (uint64_t)-channel->error};
    const int error = pd_channel_signal(channel, &bye);
    channel->said_bye |= !error || error == -ENOTCONN;
    channel->fenced |= error == -ENOTCONN;
    channel->writing &= error != -ENOTCONN;
}

bool pd_channel_let_go(struct pd_channel *channel)
{
    struct pd_core *const core = channel->transport->core;
    say_goodbye(channel);
    const bool idle = channel->fenced && !channel->writing && !channel->route.posts;
    if (idle && !pd_leases_are_shared(channel))
        return true;
    if (!idle && core->clock.awake - channel->ended_at > core->clock.grace_ms)
        channel->transport->needs_restart = true;
    pd_tick_in(core, PD_RETRY_MS / 4);
    return false;
}

void pd_channel_close(struct pd_channel *channel)
{
    pd_packets_free(channel, true);
    pd_transfers_free(channel);
    pd_pushes_free(channel);
    PD_REMOVE(&channel->transport->pending, channel, pending);
    PD_REMOVE(&channel->transport->channels, channel, link);
}

/* A failure leaves the provider down, and the next tick tries again. */
void pd_transport_restart(struct pd_transport *transport)
{
    struct pd_ofi *const ofi = transport->ofi;
    PD_EACH (struct pd_channel, channel, &transport->channels) {
        pd_link_restart(&channel->stream);
        if (channel->state == PD_ENDING)
            channel->fenced = channel->said_bye = true;
        channel->writing = false;
    }
    transport->restarts += pd_ofi_is_up(ofi);
    pd_poll_set_provider(transport->core, -1);
    pd_ofi_stop(ofi);
    if (pd_ofi_start(ofi) == 0 && pd_poll_set_provider(transport->core, ofi->cq_fd) != 0)
        pd_ofi_stop(ofi);
    transport->needs_restart = !pd_ofi_is_up(ofi);
    pd_tick_in(transport->core, transport->needs_restart ? PD_RETRY_MS : 0);
}
