/* SPDX-License-Identifier: MIT */
/* Makes, finds and frees peers. */
#include "peers.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SLOT_MASK = (1 << 18) - 1 }; /* the low bits of an id or a token index the table */

int pd_protocol_init(struct pindown_fabric *f)
{
    TAILQ_INIT(&f->syncs);
    TAILQ_INIT(&f->remotes);
    for (int tagged = 0; tagged < 2; tagged++) {
        TAILQ_INIT(&f->receives[tagged]);
        TAILQ_INIT(&f->arrivals[tagged]);
    }
    for (size_t i = 0; i < PD_REGION_BUCKETS; i++)
        TAILQ_INIT(&f->regions[i]);
    /* Peers that are ending or being refused have slots too. */
    f->table_size = 2 * (size_t)f->max_peers + 16;
    f->table = calloc(f->table_size, sizeof(struct pd_peer *));
    return f->table ? 0 : pindown_fail(-ENOMEM, "no memory for an endpoint");
}

static struct pd_peer *in_slot(const struct pindown_fabric *f, uint64_t name)
{
    return (name & SLOT_MASK) < f->table_size ? f->table[name & SLOT_MASK] : NULL;
}

struct pd_peer *pd_peer_find(const struct pindown_fabric *f, uint64_t id)
{
    struct pd_peer *const peer = in_slot(f, id);
    return peer && peer->id == id && peer->channel.state == PD_LIVE ? peer : NULL;
}

struct pd_peer *pd_peer_by_token(const struct pindown_fabric *f, uint64_t token)
{
    struct pd_peer *const peer = in_slot(f, token);
    return peer && peer->token == token ? peer : NULL;
}

int pd_peer_missing(uint64_t id)
{
    return pindown_fail(-ENOTCONN, "peer %" PRIu64 " is not connected", id);
}

/* Peers at one address share its entry in the provider's table. */
static const struct pd_peer *peer_at(const struct pindown_fabric *f,
                                     const union pd_address *address)
{
    PD_EACH (struct pd_channel, channel, &f->transport.channels)
        if (pd_address_equal(&pd_peer_of(channel)->address, address))
            return pd_peer_of(channel);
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

int pd_peer_make(struct pindown_fabric *f, const union pd_address *address, struct pd_peer **made)
{
    if (!find_slot(f))
        return pindown_fail(-EMFILE, "too many peers are still ending");
    struct pd_peer *const peer = calloc(1, sizeof *peer);
    if (!peer)
        return pindown_fail(-ENOMEM, "no memory for a peer");
    const struct pd_peer *const same_address = peer_at(f, address);
    uint64_t fi_addr = same_address ? same_address->channel.route.fi_addr : 0;
    int error = pd_random(&peer->token);
    if (!error && !same_address)
        error = pd_ofi_add(&f->ofi, address, &fi_addr);
    if (error) {
        free(peer);
        return error;
    }
    pd_channel_open(&f->transport, fi_addr, &peer->channel);
    peer->fabric = f;
    peer->id = ++f->peers_made * (SLOT_MASK + 1) | f->next_slot;
    peer->token = (peer->token & ~(uint64_t)SLOT_MASK) | f->next_slot;
    peer->address = *address;
    TAILQ_INIT(&peer->messages);
    TAILQ_INIT(&peer->accesses);
    TAILQ_INIT(&peer->one_sided_parts);
    TAILQ_INIT(&peer->request_parts);
    TAILQ_INIT(&peer->requests);
    f->table[f->next_slot] = peer;
    *made = peer;
    return 0;
}

void pd_peer_free(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    f->table[peer->id & SLOT_MASK] = NULL;
    if (!peer_at(f, &peer->address))
        pd_ofi_remove(&f->ofi, peer->channel.route.fi_addr);
    free(peer);
}

int pindown_fabric_peer_address(struct pindown_fabric *fabric, uint64_t peer,
                                struct pindown_address *address)
{
    const int error =
        address ? pd_enter(pd_core_of(fabric)) : pindown_fail(-EINVAL, "the output is NULL");
    if (error)
        return error;
    const struct pd_peer *const found = pd_peer_find(fabric, peer);
    if (found)
        pd_address_describe(&found->address, address);
    return pd_leave(&fabric->core, found ? 0 : pd_peer_missing(peer));
}
