/* SPDX-License-Identifier: MIT */
/* The memory that the provider is given: our own buffers, and registrations held for a peer. */
#include "endpoint.h"

#include <stdlib.h>

/* Buffers that a NIC may pin come from the pool, so that no forked child loses part of its heap. */
void *pd_buffer_alloc(struct pindown_fabric *f, size_t len)
{
    void *buffer = NULL;
    if (!f->verbs)
        return malloc(len);
    return pindown_pool_alloc(f->pool, len, &buffer) == 0 ? buffer : NULL;
}

void pd_buffer_free(struct pindown_fabric *f, void *buffer)
{
    if (f->verbs)
        pindown_pool_free(f->pool, buffer);
    else
        free(buffer);
}

/* A key that reaches the peer must not be that of an arena which it could write to. */
enum exposure { KEPT_HERE, SENT, SENT_EXACT };

static int take(struct pd_peer *peer, const void *buf, size_t len, unsigned access,
                enum exposure exposure, struct pd_hold *hold)
{
    struct pindown_cache *const cache = peer->fabric->cache;
    const struct pindown_request request = {sizeof request, (void *)buf, len, access,
                                            exposure == SENT_EXACT ? PINDOWN_REQUEST_EXACT : 0};
    const int error = exposure == SENT ? pindown_get_for_peer(cache, buf, len, access, &hold->ref)
                                       : pindown_get_ex(cache, &request, &hold->ref);
    /* -EAGAIN would tell the caller that polling helps. */
    if (error)
        return error == -EAGAIN ? -ENOMEM : error;
    hold->granted = access & (PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE);
    hold->peer = peer;
    TAILQ_INSERT_TAIL(&peer->holds, hold, link);
    return 0;
}

int pd_hold_local(struct pd_peer *peer, const void *buf, size_t len, unsigned access,
                  struct pd_hold *hold)
{
    /* Over iWARP a read is answered by a write, so the peer gets the key of its target. */
    const enum exposure exposure = access && peer->fabric->reads_expose ? SENT : KEPT_HERE;
    return peer->fabric->verbs ? take(peer, buf, len, access, exposure, hold) : 0;
}

/* Registering costs next to nothing over tcp, so there each source gets a key of its own. */
int pd_hold_source(struct pd_peer *peer, const void *buf, size_t len, struct pd_hold *hold,
                   uint64_t words[3])
{
    const int error =
        take(peer, buf, len, PINDOWN_REMOTE_READ, peer->fabric->verbs ? SENT : SENT_EXACT, hold);
    if (error)
        return error;
    words[0] = len;
    words[1] = pindown_libfabric_key(hold->ref);
    words[2] = pindown_libfabric_addr(hold->ref, buf);
    return 0;
}

int pd_hold_sink(struct pd_peer *peer, void *buf, size_t len, struct pd_hold *hold)
{
    return take(peer, buf, len, PINDOWN_REMOTE_WRITE, SENT_EXACT, hold);
}

struct pd_hold *pd_hold_find(const struct pd_peer *peer, unsigned granted, uint64_t key)
{
    PD_EACH (struct pd_hold, hold, &peer->holds)
        if (hold->granted == granted && pindown_libfabric_key(hold->ref) == key)
            return hold;
    return NULL;
}

void pd_hold_release(struct pd_hold *hold)
{
    if (!hold->ref)
        return;
    TAILQ_REMOVE(&hold->peer->holds, hold, link);
    pindown_put(hold->ref);
    hold->ref = NULL;
}

/*
 * A peer that we give up on may still read a source that we announced. That read must fail, and not
 * get whatever the buffer holds by then.
 *
 * A NIC stops the read at the last put of the registration. tcp checks a key only as a read begins,
 * so there the keys are ended now, and reads that have begun are waited for: our goodbye follows
 * their data, so its completion sets peer.fenced. Writes that the peer has begun are known to be
 * over only when its goodbye arrives or its connection ends, which clears peer.writing.
 */
void pd_holds_revoke(struct pd_peer *peer)
{
    peer->fenced = true;
    PD_EACH (struct pd_hold, hold, &peer->holds) {
        if (!hold->granted)
            continue;
        if (peer->fabric->verbs) {
            pindown_ref_invalidate(hold->ref);
        } else {
            pd_hold_release(hold);
            peer->fenced &= hold->granted != PINDOWN_REMOTE_READ;
            peer->writing |= hold->granted == PINDOWN_REMOTE_WRITE;
        }
    }
}

static bool is_held_by(const struct pd_peer *peer, const void *handle)
{
    PD_EACH (const struct pd_hold, hold, &peer->holds)
        if (hold->ref->handle == handle)
            return true;
    return false;
}

/* Whether a transfer with another peer keeps one of this peer's revoked keys alive. */
bool pd_holds_shared(const struct pd_peer *peer)
{
    PD_EACH (const struct pd_hold, hold, &peer->holds) {
        if (!hold->granted)
            continue;
        PD_EACH (const struct pd_peer, other, &peer->fabric->peers)
            if ((other->state != PD_ENDING || other->posts) && is_held_by(other, hold->ref->handle))
                return true;
    }
    return false;
}
