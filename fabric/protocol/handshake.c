/* SPDX-License-Identifier: MIT */
/* How two endpoints become peers: a hello, repeated until a welcome answers it. */
#include "peers.h"

#include <stdlib.h>
#include <string.h>

enum { HELLO_EVERY_MS = 200 };

static bool mark_live(struct pd_peer *peer, bool accepted)
{
    struct pindown_fabric *const f = peer->fabric;
    if (f->peer_events) {
        struct pd_op *const joined = accepted ? pd_event_make(PINDOWN_PEER_JOINED, peer->id) : NULL;
        peer->left = joined || !accepted ? pd_event_make(PINDOWN_PEER_LEFT, peer->id) : NULL;
        if (!peer->left) {
            free(joined);
            pd_channel_end(&peer->channel, -ENOMEM, "there was no memory for the peer");
            return false;
        }
        if (joined)
            pd_event_report(&f->core, joined);
    }
    peer->channel.state = PD_LIVE;
    return true;
}

static bool can_reach(const struct pindown_fabric *f, const union pd_address *address)
{
    return address->any.sa_family == f->ofi.address.any.sa_family &&
           (!pd_address_is_loopback(&f->ofi.address) || pd_address_is_loopback(address));
}

bool pd_handshake_hello(struct pindown_fabric *f, const struct pd_packet *packet)
{
    char text[PINDOWN_ADDRESS_SIZE] = "";
    union pd_address address;
    memcpy(text, packet->payload, packet->len);
    if (pd_address_read(text, false, &address) != 0 || !can_reach(f, &address) ||
        !pd_address_port(&address) || pd_address_is_wildcard(&address))
        return false;
    /* A loopback address from another machine would make us connect to a local service. */
    if (pd_address_is_loopback(&address) && !pd_address_is_loopback(&f->ofi.address) &&
        !pd_address_is_wildcard(&f->ofi.address))
        return false;
    PD_EACH (struct pd_channel, known, &f->transport.channels) {
        if (known->stream.their_token != packet->own_token ||
            !pd_address_equal(&pd_peer_of(known)->address, &address))
            continue;
        pd_link_rewind(&known->stream);
        pd_channel_schedule(known);
        return true;
    }
    struct pd_peer *peer = NULL;
    if (pd_peer_make(f, &address, &peer) != 0 || !peer)
        return true;
    peer->channel.stream.their_token = packet->own_token;
    peer->channel.stream.version = packet->offer < 2 ? 1 : PD_WIRE_VERSION;
    if (f->transport.open_channels > f->max_peers) {
        pd_channel_end(&peer->channel, -ECONNREFUSED, "there is no room for another peer");
    } else if (mark_live(peer, true)) {
        pd_channel_reply(&peer->channel,
                         &(struct pd_packet){.type = PD_WELCOME, .own_token = peer->token});
        pd_channel_schedule(&peer->channel);
    }
    return true;
}

void pd_handshake_welcome(struct pd_peer *peer, const struct pd_packet *packet)
{
    peer->channel.stream.their_token = packet->own_token;
    peer->channel.stream.version = packet->version;
    mark_live(peer, false);
    pd_wake_all(&peer->fabric->core);
}

void pd_handshake_tick(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    pd_tick_in(&f->core, PD_RETRY_MS);
    const struct pd_clock *const clock = &f->core.clock;
    if (peer->channel.route.posts || clock->awake < peer->hello_at ||
        peer->channel.retry_at > clock->now)
        return;
    union pd_address own = f->ofi.address;
    if (pd_address_is_wildcard(&own) && pd_address_toward(&peer->address, &own) != 0)
        return;
    pd_address_set_port(&own, pd_address_port(&f->ofi.address));
    struct pindown_address name;
    pd_address_describe(&own, &name);
    const struct pd_packet hello = {
        .type = PD_HELLO, .own_token = peer->token, .payload = name.text, .len = strlen(name.text)};
    if (pd_channel_signal(&peer->channel, &hello) == 0)
        peer->hello_at = clock->awake + HELLO_EVERY_MS;
}

struct attempt {
    struct pd_peer *peer; /* may be gone once there is an error */
    int error;
};

static bool is_settled(struct pd_core *core, void *arg)
{
    (void)core;
    const struct attempt *const attempt = arg;
    return attempt->error || attempt->peer->channel.state == PD_LIVE;
}

static void give_up(struct pd_core *core, void *arg)
{
    (void)core;
    const struct attempt *const attempt = arg;
    if (!attempt->error)
        pd_channel_end(&attempt->peer->channel, -ETIMEDOUT, "the peer did not answer");
}

static int join(struct pindown_fabric *f, const union pd_address *address, int timeout_ms,
                uint64_t *id)
{
    struct pindown_address name;
    pd_address_describe(address, &name);
    if (!name.port || pd_address_is_wildcard(address))
        return pindown_fail(-EINVAL, "cannot connect to %s: name one host and its port", name.text);
    if (!can_reach(f, address))
        return pindown_fail(-ENETUNREACH,
                            "cannot reach %s from this endpoint's address: open it "
                            "with the peer's address as \"toward\"",
                            name.text);
    if (f->transport.open_channels >= f->max_peers)
        return pindown_fail(-EMFILE, "this endpoint has its %u peers", f->max_peers);
    const int64_t deadline = pd_deadline(&f->core, timeout_ms);
    struct pd_peer *peer = NULL;
    const int error = pd_peer_make(f, address, &peer);
    if (error || !peer)
        return error;
    struct attempt attempt = {peer, 0};
    peer->channel.connect_error = &attempt.error;
    if (!pd_wait_cancelable(&f->core, deadline, is_settled, give_up, &attempt))
        give_up(&f->core, &attempt);
    if (attempt.error == -ETIMEDOUT)
        return pindown_fail(-ETIMEDOUT, "nothing answered at %s over %s within %d ms", name.text,
                            f->ofi.name, timeout_ms);
    if (attempt.error == -ECONNREFUSED)
        return pindown_fail(attempt.error, "%s has no room for another peer", name.text);
    if (attempt.error)
        return pindown_fail(attempt.error, "cannot connect to %s: %s", name.text,
                            strerror(-attempt.error));
    peer->channel.connect_error = NULL;
    *id = peer->id;
    return 0;
}

int pindown_fabric_connect(struct pindown_fabric *fabric, const char *address, int timeout_ms,
                           uint64_t *peer)
{
    if (!peer)
        return pindown_fail(-EINVAL, "the output is NULL");
    union pd_address parsed;
    int error = pd_address_read(address, true, &parsed);
    if (!error)
        error = pd_enter(pd_core_of(fabric));
    return error ? error : pd_leave(&fabric->core, join(fabric, &parsed, timeout_ms, peer));
}
