/* SPDX-License-Identifier: MIT */
/* Leases: the registrations that are held for a peer, and their end when it is dropped. */
#include "inside.h"

/* A key that reaches the peer must not be that of an arena which it could write to. */
enum exposure { KEPT_HERE, SENT, SENT_EXACT };

static int take(struct pd_channel *channel, const void *buf, size_t len, unsigned access,
                enum exposure exposure, struct pd_lease *lease)
{
    struct pindown_cache *const cache = channel->route.ofi->cache;
    const struct pindown_request request = {sizeof request, (void *)buf, len, access,
                                            exposure == SENT_EXACT ? PINDOWN_REQUEST_EXACT : 0};
    const int error = exposure == SENT ? pindown_get_for_peer(cache, buf, len, access, &lease->ref)
                                       : pindown_get_ex(cache, &request, &lease->ref);
    /* -EAGAIN would tell the caller that polling helps. */
    if (error)
        return error == -EAGAIN ? -ENOMEM : error;
    lease->granted = access & (PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE);
    lease->channel = channel;
    lease->len = len;
    channel->transport->lease_count++;
    channel->transport->leased_bytes += len;
    TAILQ_INSERT_TAIL(&channel->leases, lease, link);
    return 0;
}

int pd_lease_local(struct pd_channel *channel, const void *buf, size_t len, unsigned access,
                   struct pd_lease *lease)
{
    /* Over iWARP a read is answered by a write, so the peer gets the key of its target. */
    const enum exposure exposure = access && channel->route.ofi->reads_expose ? SENT : KEPT_HERE;
    return channel->route.ofi->traits->pins ? take(channel, buf, len, access, exposure, lease) : 0;
}

/* Registering costs next to nothing over tcp, so there each source gets a key of its own. */
int pd_lease_source(struct pd_channel *channel, const void *buf, size_t len, struct pd_lease *lease,
                    struct pd_extent *extent)
{
    const int error = take(channel, buf, len, PINDOWN_REMOTE_READ,
                           channel->route.ofi->traits->pins ? SENT : SENT_EXACT, lease);
    if (error)
        return error;
    *extent = (struct pd_extent){len, pindown_libfabric_key(lease->ref),
                                 pindown_libfabric_addr(lease->ref, buf)};
    return 0;
}

int pd_lease_sink(struct pd_channel *channel, void *buf, size_t len, struct pd_lease *lease)
{
    return take(channel, buf, len, PINDOWN_REMOTE_WRITE, SENT_EXACT, lease);
}

struct pd_lease *pd_lease_find_source(const struct pd_channel *channel, uint64_t key)
{
    PD_EACH (struct pd_lease, lease, &channel->leases)
        if (lease->granted == PINDOWN_REMOTE_READ && pindown_libfabric_key(lease->ref) == key)
            return lease;
    return NULL;
}

void pd_lease_release(struct pd_lease *lease)
{
    if (!lease->ref)
        return;
    TAILQ_REMOVE(&lease->channel->leases, lease, link);
    lease->channel->transport->lease_count--;
    lease->channel->transport->leased_bytes -= lease->len;
    pindown_put(lease->ref);
    lease->ref = NULL;
}

bool pd_leases_are_plentiful(const struct pd_transport *transport)
{
    return transport->lease_count < transport->ofi->max_regions / 4 &&
           transport->leased_bytes < transport->ofi->max_bytes / 4;
}

/*
 * A peer that we give up on may still read a source that we announced. That read must fail, and not
 * get whatever the buffer holds by then.
 *
 * A NIC stops the read at the last put of the registration. tcp checks a key only as a read begins,
 * so there the keys are ended now, and reads that have begun are waited for: our goodbye follows
 * their data, so its completion sets channel.fenced. Writes that the peer has begun are known to be
 * over only when its goodbye arrives or its connection ends, which clears channel.writing.
 */
void pd_leases_revoke(struct pd_channel *channel)
{
    channel->fenced = true;
    PD_EACH (struct pd_lease, lease, &channel->leases) {
        if (!lease->granted)
            continue;
        if (channel->route.ofi->traits->one_sided) {
            pindown_ref_invalidate(lease->ref);
        } else {
            pd_lease_release(lease);
            channel->fenced &= lease->granted != PINDOWN_REMOTE_READ;
            channel->writing |= lease->granted == PINDOWN_REMOTE_WRITE;
        }
    }
}

static bool is_held_by(const struct pd_channel *channel, const void *handle)
{
    PD_EACH (const struct pd_lease, lease, &channel->leases)
        if (lease->ref->handle == handle)
            return true;
    return false;
}

bool pd_leases_are_shared(const struct pd_channel *channel)
{
    PD_EACH (const struct pd_lease, lease, &channel->leases) {
        if (!lease->granted)
            continue;
        PD_EACH (const struct pd_channel, other, &channel->transport->channels)
            if ((other->state != PD_ENDING || other->route.posts) &&
                is_held_by(other, lease->ref->handle))
                return true;
    }
    return false;
}
