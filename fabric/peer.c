/* SPDX-License-Identifier: MIT */
/* A peer's life: joining, staying in touch, and ending. */
#include "endpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum {
    SLOT_MASK = (1 << 18) - 1, /* the low bits of an id or a token index the table */
    RECONNECT_EVERY_MS = 40,
    HELLO_EVERY_MS = 200,
    MAX_VERBS_PINGS = 16,
};

int pd_random(uint64_t *value)
{
    while (getrandom(value, sizeof *value, 0) != sizeof *value)
        if (errno != EINTR)
            return pindown_fail(-EIO, "no random numbers: getrandom: %s", strerror(errno));
    return 0;
}

static struct pd_peer *in_slot(const struct pindown_fabric *f, uint64_t name)
{
    return (name & SLOT_MASK) < f->table_size ? f->table[name & SLOT_MASK] : NULL;
}

struct pd_peer *pd_peer_find(const struct pindown_fabric *f, uint64_t id)
{
    struct pd_peer *const peer = in_slot(f, id);
    return peer && peer->id == id && peer->state == PD_LIVE ? peer : NULL;
}

int pd_peer_missing(uint64_t id)
{
    return pindown_fail(-ENOTCONN, "peer %" PRIu64 " is not connected", id);
}

/* Peers at one address share its entry in the provider's table. */
static const struct pd_peer *peer_at(const struct pindown_fabric *f,
                                     const union pd_address *address)
{
    PD_EACH (const struct pd_peer, peer, &f->peers)
        if (pd_address_equal(&peer->address, address))
            return peer;
    return NULL;
}

static bool find_slot(struct pindown_fabric *f)
{
    for (size_t tried = 0; tried < f->table_size; tried++) {
        f->next_slot = (f->next_slot + 1) % f->table_size;
        if (!f->table[f->next_slot])
            return true;
    }
    return false;
}

static int make_peer(struct pindown_fabric *f, const union pd_address *address,
                     struct pd_peer **made)
{
    if (!find_slot(f))
        return pindown_fail(-EMFILE, "too many peers are still ending");
    struct pd_peer *const peer = calloc(1, sizeof *peer);
    if (!peer)
        return pindown_fail(-ENOMEM, "no memory for a peer");
    const struct pd_peer *const same_address = peer_at(f, address);
    int error = pd_random(&peer->token);
    if (same_address)
        peer->fi_addr = same_address->fi_addr;
    else if (!error)
        error = pd_provider_add(f, address, &peer->fi_addr);
    if (error) {
        free(peer);
        return error;
    }
    peer->fabric = f;
    peer->id = ++f->peers_made * (SLOT_MASK + 1) | f->next_slot;
    peer->token = (peer->token & ~(uint64_t)SLOT_MASK) | f->next_slot;
    peer->address = *address;
    peer->heard_at = f->awake;
    peer->pinged_at = f->awake - HELLO_EVERY_MS;
    TAILQ_INIT(&peer->holds);
    TAILQ_INIT(&peer->ops);
    TAILQ_INIT(&peer->packets);
    TAILQ_INIT(&peer->transfers);
    TAILQ_INIT(&peer->accesses);
    TAILQ_INIT(&peer->requests);
    TAILQ_INSERT_TAIL(&f->peers, peer, link);
    f->table[f->next_slot] = peer;
    f->counters.peers++;
    pd_tick_in(f, 0);
    *made = peer;
    return 0;
}

void pd_peer_end(struct pd_peer *peer, int error, const char *why)
{
    struct pindown_fabric *const f = peer->fabric;
    if (peer->state == PD_ENDING)
        return;
    peer->state = PD_ENDING;
    peer->error = error;
    peer->why = why;
    peer->ended_at = f->awake;
    if (peer->connect_error)
        *peer->connect_error = error ? error : -ECONNRESET;
    peer->connect_error = NULL;
    f->counters.peers--;
    pd_holds_revoke(peer);
    pd_tick_in(f, 0);
    pd_made_room(f);
    pd_wake_all(f);
}

void pd_peer_reject(struct pd_peer *peer)
{
    peer->fabric->counters.rejected++;
    pd_peer_end(peer, -EPROTO, "the peer broke the protocol");
}

void pd_peer_mark_broken(struct pd_peer *peer)
{
    if (peer->broken)
        return;
    peer->broken = true;
    peer->broken_at = peer->pinged_at = peer->fabric->awake;
    peer->owed_flags |= PD_FLAG_PING;
    pd_tick_in(peer->fabric, 1);
}

static void free_peer(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    pd_link_drop(peer);
    pd_target_drop(peer);
    pd_remote_drop(peer);
    pd_messages_orphan(peer);
    if (peer->left) {
        if (peer->error)
            pd_op_fail(peer->left, peer->error, peer->why);
        f->counters.operations++;
        pd_op_complete(f, peer->left);
    }
    TAILQ_REMOVE(&f->peers, peer, link);
    f->table[peer->id & SLOT_MASK] = NULL;
    if (!peer_at(f, &peer->address))
        pd_provider_remove(f, peer->fi_addr);
    free(peer);
    pd_wake_all(f);
}

static bool mark_live(struct pd_peer *peer, bool accepted)
{
    struct pindown_fabric *const f = peer->fabric;
    if (f->options.flags & PINDOWN_FABRIC_PEER_EVENTS) {
        struct pd_op *const joined = accepted ? pd_op_event(PINDOWN_PEER_JOINED, peer->id) : NULL;
        peer->left = joined || !accepted ? pd_op_event(PINDOWN_PEER_LEFT, peer->id) : NULL;
        if (!peer->left) {
            free(joined);
            pd_peer_end(peer, -ENOMEM, "there was no memory for the peer");
            return false;
        }
        f->counters.operations += accepted;
        if (joined)
            pd_op_complete(f, joined);
    }
    peer->state = PD_LIVE;
    return true;
}

static bool can_reach(const struct pindown_fabric *f, const union pd_address *address)
{
    return address->any.sa_family == f->address.any.sa_family &&
           (!pd_address_is_loopback(&f->address) || pd_address_is_loopback(address));
}

static bool take_hello(struct pindown_fabric *f, const struct pd_packet *packet)
{
    char text[PINDOWN_ADDRESS_SIZE] = "";
    union pd_address address;
    memcpy(text, packet->payload, packet->len);
    if (pd_address_read(text, false, &address) != 0 || !can_reach(f, &address) ||
        !pd_address_port(&address) || pd_address_is_wildcard(&address))
        return false;
    /* A loopback address from another machine would make us connect to a local service. */
    if (pd_address_is_loopback(&address) && !pd_address_is_loopback(&f->address) &&
        !pd_address_is_wildcard(&f->address))
        return false;
    PD_EACH (struct pd_peer, known, &f->peers) {
        if (known->their_token != packet->word[0] || !pd_address_equal(&known->address, &address))
            continue;
        known->unsent = TAILQ_FIRST(&known->packets);
        pd_link_pump(known);
        return true;
    }
    struct pd_peer *peer = NULL;
    if (make_peer(f, &address, &peer) != 0 || !peer)
        return true;
    peer->their_token = packet->word[0];
    if (f->counters.peers > f->options.max_peers) {
        pd_peer_end(peer, -ECONNREFUSED, "there is no room for another peer");
    } else if (mark_live(peer, true)) {
        pd_link_reply(peer, &(struct pd_packet){.type = PD_WELCOME, .word = {peer->token}});
        pd_link_pump(peer);
    }
    return true;
}

static void take_bye(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (packet->word[0] == ECONNREFUSED)
        pd_peer_end(peer, -ECONNREFUSED, "the peer has no room for us");
    else if (packet->word[0] || packet->seq != peer->expected_seq)
        pd_peer_end(peer, -ECONNRESET, "the peer dropped the connection");
    else
        pd_peer_end(peer, 0, "the peer said goodbye");
    peer->said_bye = peer->fenced;
    peer->writing = false;
}

static void take_welcome(struct pd_peer *peer, const struct pd_packet *packet)
{
    peer->their_token = packet->word[0];
    peer->owes_ack = true;
    mark_live(peer, false);
    pd_wake_all(peer->fabric);
}

static void dispatch(struct pd_peer *peer, const struct pd_packet *packet)
{
    if ((peer->state == PD_CONNECTING) != (packet->type == PD_WELCOME)) {
        pd_peer_reject(peer);
        return;
    }
    switch (packet->type) {
    case PD_WELCOME:
        take_welcome(peer, packet);
        break;
    case PD_MESSAGE:
    case PD_RENDEZVOUS:
        pd_message_arrived(peer, packet);
        break;
    case PD_TAKEN:
        if (packet->word[0])
            pd_message_taken(peer, packet->word[0], -(int)packet->word[1]);
        else
            pd_target_taken(peer, -(int)packet->word[1]);
        break;
    case PD_CHUNK:
    case PD_ANSWER:
        pd_remote_reply(peer, packet);
        break;
    case PD_PULL:
        pd_push_asked(peer, packet);
        break;
    case PD_PUSHED:
        pd_push_arrived(peer, packet);
        break;
    default:
        pd_target_request(peer, packet);
    }
}

void pd_peers_receive(struct pindown_fabric *f, const unsigned char *bytes, size_t size)
{
    struct pd_packet packet;
    if (!pd_packet_read(bytes, size, &packet)) {
        f->counters.rejected++;
        return;
    }
    if (packet.type == PD_HELLO) {
        f->counters.rejected += !take_hello(f, &packet);
        return;
    }
    struct pd_peer *const peer = in_slot(f, packet.token);
    if (!peer || peer->token != packet.token) {
        f->counters.rejected++;
        return;
    }
    if (peer->state == PD_ENDING) {
        peer->writing &= packet.type != PD_BYE;
        return;
    }
    peer->heard_at = f->awake;
    peer->pings = 0;
    peer->broken = peer->timer_suspended = false;
    if (pd_link_accept(peer, &packet))
        dispatch(peer, &packet);
    else if (packet.type == PD_BYE)
        take_bye(peer, &packet);
    pd_link_pump(peer);
}

static void tick_connecting(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    pd_tick_in(f, RECONNECT_EVERY_MS);
    if (peer->posts || f->awake - peer->pinged_at < HELLO_EVERY_MS || peer->retry_at > f->now)
        return;
    union pd_address own = f->address;
    if (pd_address_is_wildcard(&own) && pd_address_toward(&peer->address, &own) != 0)
        return;
    pd_address_set_port(&own, pd_address_port(&f->address));
    struct pindown_address name;
    pd_address_describe(&own, &name);
    const struct pd_packet hello = {
        .type = PD_HELLO, .word = {peer->token}, .payload = name.text, .len = strlen(name.text)};
    peer->pinged_at = pd_link_signal(peer, &hello) == 0 ? f->awake : f->awake - HELLO_EVERY_MS;
}

/* A provider does not report that a dead peer's connection is gone, so quiet peers are pinged. */
static void tick_live(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    if (f->awake - peer->heard_at > f->options.peer_timeout_ms) {
        pd_peer_end(peer, -ECONNRESET, "the peer has been silent for too long");
        return;
    }
    if (peer->broken && !peer->timer_suspended &&
        f->awake - peer->broken_at > f->options.reconnect_ms) {
        pd_peer_end(peer, -ECONNRESET, "the connection to the peer is broken");
        return;
    }
    const bool urgent = peer->broken && peer->pings < MAX_VERBS_PINGS / 2;
    const int64_t period =
        urgent && RECONNECT_EVERY_MS < f->ping_ms ? RECONNECT_EVERY_MS : f->ping_ms;
    const int64_t last = peer->heard_at > peer->pinged_at ? peer->heard_at : peer->pinged_at;
    if (f->awake - last >= period && !(peer->owed_flags & PD_FLAG_PING) &&
        (!f->verbs || peer->pings < MAX_VERBS_PINGS)) {
        peer->pinged_at = f->awake;
        peer->pings++;
        peer->owed_flags |= PD_FLAG_PING;
    }
    pd_link_pump(peer);
    pd_tick_in(f, period / 2 + 1);
}

/* False if the provider holds on to something of the peer's for too long. */
static bool tick_ending(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    /*
     * Only a send shows that a connection is gone, so the goodbye is repeated to a peer that may
     * still be writing.
     */
    if ((!peer->said_bye || (peer->writing && !peer->posts)) && peer->their_token) {
        const struct pd_packet bye = {.type = PD_BYE, .word = {(uint64_t)-peer->error}};
        const int error = pd_link_signal(peer, &bye);
        peer->said_bye |= !error || error == -ENOTCONN;
        peer->fenced |= error == -ENOTCONN;
        peer->writing &= error != -ENOTCONN;
    }
    const bool let_go = peer->fenced && !peer->writing && !peer->posts;
    if (let_go && !pd_holds_shared(peer)) {
        free_peer(peer);
        return true;
    }
    pd_tick_in(f, RECONNECT_EVERY_MS / 4);
    return let_go || f->awake - peer->ended_at <= f->grace_ms;
}

static void restart(struct pindown_fabric *f)
{
    PD_EACH (struct pd_peer, peer, &f->peers) {
        peer->timer_suspended = !peer->broken || peer->timer_suspended;
        pd_peer_mark_broken(peer);
        if (peer->state == PD_ENDING)
            peer->fenced = peer->said_bye = true;
        peer->writing = false;
    }
    pd_provider_restart(f);
    f->needs_restart = false;
    pd_tick_in(f, f->ep ? 0 : RECONNECT_EVERY_MS);
}

void pd_peers_tick(struct pindown_fabric *f)
{
    bool stuck = !f->ep || f->needs_restart;
    PD_EACH (struct pd_peer, peer, &f->peers) {
        if (peer->state == PD_CONNECTING)
            tick_connecting(peer);
        else if (peer->state == PD_LIVE)
            tick_live(peer);
        if (peer->state == PD_ENDING)
            stuck |= !tick_ending(peer);
        else if (peer->retry_at > f->now)
            pd_tick_in(f, peer->retry_at - f->now);
    }
    if (stuck)
        restart(f);
}

void pd_peers_close(struct pindown_fabric *f)
{
    PD_EACH (struct pd_peer, peer, &f->peers)
        free_peer(peer);
}

struct attempt {
    uint64_t id;
    int error;
};

static bool is_settled(struct pindown_fabric *f, void *arg)
{
    const struct attempt *const attempt = arg;
    return attempt->error || pd_peer_find(f, attempt->id);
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
    if (f->counters.peers >= f->options.max_peers)
        return pindown_fail(-EMFILE, "this endpoint has its %u peers", f->options.max_peers);
    const int64_t deadline = pd_deadline(f, timeout_ms);
    struct pd_peer *peer = NULL;
    const int error = make_peer(f, address, &peer);
    if (error || !peer)
        return error;
    struct attempt attempt = {peer->id, 0};
    peer->connect_error = &attempt.error;
    if (!pd_wait(f, deadline, is_settled, &attempt))
        pd_peer_end(peer, -ETIMEDOUT, "the peer did not answer");
    if (attempt.error == -ETIMEDOUT)
        return pindown_fail(-ETIMEDOUT, "nothing answered at %s over %s within %d ms", name.text,
                            f->counters.provider, timeout_ms);
    if (attempt.error == -ECONNREFUSED)
        return pindown_fail(attempt.error, "%s has no room for another peer", name.text);
    if (attempt.error)
        return pindown_fail(attempt.error, "cannot connect to %s: %s", name.text,
                            strerror(-attempt.error));
    peer->connect_error = NULL;
    *id = attempt.id;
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
        error = pd_enter(fabric);
    return error ? error : pd_leave(fabric, join(fabric, &parsed, timeout_ms, peer));
}

int pindown_fabric_disconnect(struct pindown_fabric *fabric, uint64_t peer)
{
    if (peer == PINDOWN_ANY_PEER)
        return pindown_fail(-EINVAL, "name the peer to disconnect");
    const int error = pd_enter(fabric);
    if (error)
        return error;
    struct pd_peer *const found = pd_peer_find(fabric, peer);
    if (found) {
        pd_peer_end(found, -ECONNRESET, "the peer was disconnected");
        tick_ending(found);
    }
    pd_messages_discard(fabric, peer);
    return pd_leave(fabric, 0);
}

int pindown_fabric_peer_address(struct pindown_fabric *fabric, uint64_t peer,
                                struct pindown_address *address)
{
    const int error = address ? pd_enter(fabric) : pindown_fail(-EINVAL, "the output is NULL");
    if (error)
        return error;
    const struct pd_peer *const found = pd_peer_find(fabric, peer);
    if (found)
        pd_address_describe(&found->address, address);
    return pd_leave(fabric, found ? 0 : pd_peer_missing(peer));
}
