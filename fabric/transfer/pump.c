/* SPDX-License-Identifier: MIT */
/* Drives a channel: acts on what its link reports, and posts what is queued. */
#include "inside.h"

static void take_bye(struct pd_channel *channel, uint64_t status, bool incomplete)
{
    if (status == ECONNREFUSED)
        pd_channel_end(channel, -ECONNREFUSED, "the peer has no room for us");
    else if (status || incomplete)
        pd_channel_end(channel, -ECONNRESET, "the peer dropped the connection");
    else
        pd_channel_end(channel, 0, "the peer said goodbye");
    channel->said_bye = channel->fenced;
    channel->writing = false;
}

static bool deliver(struct pd_channel *channel, const struct pd_packet *packet)
{
    if ((channel->state == PD_CONNECTING) != (packet->type == PD_WELCOME))
        pd_channel_reject(channel);
    else if (packet->type == PD_PULL)
        pd_push_asked(channel, packet);
    else if (packet->type == PD_PUSHED)
        pd_push_arrived(channel, packet);
    else
        return true;
    return false;
}

bool pd_channel_receive(struct pd_channel *channel, const struct pd_packet *packet)
{
    if (channel->state == PD_ENDING) {
        channel->writing &= packet->type != PD_BYE;
        return false;
    }
    const unsigned events = pd_link_receive(&channel->stream, packet);
    pd_packets_free(channel, false);
    channel->retry_at = 0;
    pd_channel_schedule(channel);
    if (events & PD_LINK_CREDIT)
        pd_made_room(channel->transport->core);
    if (events & PD_LINK_VIOLATION)
        pd_channel_reject(channel);
    if (packet->type == PD_BYE)
        take_bye(channel, packet->status, events & PD_LINK_INCOMPLETE);
    return (events & PD_LINK_DELIVER) && deliver(channel, packet);
}

void pd_channel_pump(struct pd_channel *channel)
{
    pd_transfers_pump(channel);
    pd_packets_pump(channel);
    pd_pushes_pump(channel);
}

void pd_channel_tick(struct pd_channel *channel)
{
    struct pd_core *const core = channel->transport->core;
    int64_t again_ms = 0;
    const enum pd_link_health health = pd_link_tick(&channel->stream, &again_ms);
    if (health != PD_LINK_ALIVE) {
        pd_channel_end(channel, -ECONNRESET,
                       health == PD_LINK_SILENT ? "the peer has been silent for too long"
                                                : "the connection to the peer is broken");
        return;
    }
    pd_channel_schedule(channel);
    pd_tick_in(core, again_ms);
}
