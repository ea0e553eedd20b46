/* SPDX-License-Identifier: MIT */
/* The event loop: it takes each packet to its handler, runs the timers, and ends peers. */
#include "endpoint.h"

enum { MAX_BATCHES = 8 };

static void dispatch(struct pd_peer *peer, const struct pd_packet *packet)
{
    switch (packet->type) {
    case PD_WELCOME:
        pd_handshake_welcome(peer, packet);
        break;
    case PD_MESSAGE:
    case PD_RENDEZVOUS:
        pd_message_arrived(peer, packet);
        break;
    case PD_TAKEN:
        if (packet->taken.id)
            pd_message_taken(peer, packet->taken.id, -(int)packet->taken.status);
        else
            pd_target_taken(peer, -(int)packet->taken.status);
        break;
    case PD_CHUNK:
    case PD_ANSWER:
        pd_part_reply(peer, packet);
        break;
    default:
        pd_target_request(peer, packet);
    }
}

static bool take_packet(struct pindown_fabric *f, const struct pd_packet *packet)
{
    if (packet->type == PD_HELLO)
        return pd_handshake_hello(f, packet);
    struct pd_peer *const peer = pd_peer_by_token(f, packet->token);
    if (peer && pd_channel_receive(&peer->channel, packet))
        dispatch(peer, packet);
    return peer != NULL;
}

void pd_endpoint_receive(struct pd_ofi *ofi, const unsigned char *bytes, size_t size)
{
    struct pindown_fabric *const f = PD_OWNER(ofi, struct pindown_fabric, ofi);
    struct pd_packet packet;
    if (!pd_packet_read(bytes, size, &packet) || !take_packet(f, &packet))
        f->transport.rejected++;
}

void pd_endpoint_drop(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    struct pd_core *const core = &f->core;
    pd_channel_close(&peer->channel);
    pd_target_drop(peer);
    pd_accesses_drop(peer);
    pd_messages_drop(peer);
    if (peer->left) {
        if (peer->channel.error)
            pd_op_fail(peer->left, peer->channel.error, peer->channel.why);
        pd_event_report(core, peer->left);
    }
    pd_peer_free(peer);
    if (TAILQ_EMPTY(&f->transport.channels))
        pd_staging_free_spares(&f->ofi);
    pd_wake_all(core);
}

static void drop_if_let_go(struct pd_channel *channel)
{
    if (pd_channel_let_go(channel))
        pd_endpoint_drop(pd_peer_of(channel));
}

static void tick(struct pindown_fabric *f)
{
    PD_EACH (struct pd_channel, channel, &f->transport.channels) {
        if (channel->state == PD_CONNECTING)
            pd_handshake_tick(pd_peer_of(channel));
        else if (channel->state == PD_LIVE)
            pd_channel_tick(channel);
        if (channel->state == PD_ENDING)
            drop_if_let_go(channel);
        else if (channel->retry_at > f->core.clock.now)
            pd_tick_in(&f->core, channel->retry_at - f->core.clock.now);
    }
    pd_targets_tick(f);
    if (f->transport.needs_restart)
        pd_transport_restart(&f->transport);
}

static void pump_pending(struct pindown_fabric *f)
{
    for (struct pd_channel *channel; (channel = pd_transport_take_pending(&f->transport));)
        pd_channel_pump(channel);
}

static void end_late_peer(struct pd_peer *peer)
{
    pd_channel_end(&peer->channel, -ECONNRESET, "an operation with the peer ran out of time");
}

static void turn(struct pd_core *core)
{
    struct pindown_fabric *const f = pd_fabric_of(core);
    for (int batch = 1; pd_ofi_poll(&f->ofi) && batch < MAX_BATCHES; batch++)
        pump_pending(f);
    if (pd_ofi_lacks_receives(&f->ofi))
        pd_tick_in(core, 1);
    pd_ops_expire(core, end_late_peer);
    if (pd_take_tick(core))
        tick(f);
    pump_pending(f);
    if (pd_target_may_sync(f)) {
        pd_target_sync(f);
        pump_pending(f);
    }
}

static bool may_sleep(struct pd_core *core)
{
    struct pindown_fabric *const f = pd_fabric_of(core);
    return !pd_target_may_sync(f) && pd_ofi_may_sleep(&f->ofi);
}

const struct pd_loop pd_endpoint_loop = {turn, may_sleep};

int pindown_fabric_disconnect(struct pindown_fabric *fabric, uint64_t peer)
{
    if (peer == PINDOWN_ANY_PEER)
        return pindown_fail(-EINVAL, "name the peer to disconnect");
    const int error = pd_enter(pd_core_of(fabric));
    if (error)
        return error;
    struct pd_peer *const found = pd_peer_find(fabric, peer);
    if (found) {
        pd_channel_end(&found->channel, -ECONNRESET, "the peer was disconnected");
        drop_if_let_go(&found->channel);
    }
    pd_messages_discard(fabric, peer);
    return pd_leave(&fabric->core, 0);
}

int pindown_fabric_poll(struct pindown_fabric *fabric, size_t max, int timeout_ms,
                        struct pindown_completion *completions)
{
    return pd_poll(pd_core_of(fabric), max, timeout_ms, completions);
}

void pindown_fabric_wake(struct pindown_fabric *fabric)
{
    pd_poll_wake(pd_core_of(fabric));
}

int pindown_fabric_fd(struct pindown_fabric *fabric)
{
    return pd_poll_fd(pd_core_of(fabric));
}
