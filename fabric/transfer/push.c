/* SPDX-License-Identifier: MIT */
/*
 * A rendezvous without an RMA read, for a provider whose reads are unsafe. The
 * receiver asks the sender to write the bytes, and then a one-byte completion flag:
 *
 *   receiver                             sender
 *   PD_PULL: keys to buffer and flag
 *                                        one RMA write: the bytes, then the flag
 *                                        PD_PUSHED, whether or not the write worked
 *   done if the flag is set; else again
 *
 * A write completes once it is in the socket, so only the flag shows that no reconnect lost it.
 */
#include "inside.h"

static void ask(struct pd_channel *channel, const struct pd_transfer *transfer)
{
    pd_channel_reply(
        channel, &(struct pd_packet){.type = PD_PULL,
                                     .pull = {transfer->key, transfer->addr, transfer->len,
                                              pindown_libfabric_key(transfer->lease.ref),
                                              pindown_libfabric_key(transfer->flag_lease.ref)}});
}

static int ask_first(struct pd_channel *channel, struct pd_transfer *transfer)
{
    int error = pd_lease_sink(channel, transfer->buf, transfer->len, &transfer->lease);
    if (!error)
        error = pd_lease_sink(channel, &transfer->completion_flag, 1, &transfer->flag_lease);
    if (error) {
        pd_lease_release(&transfer->lease);
        return error;
    }
    transfer->flag_lease.is_completion_flag = true;
    transfer->completion_flag = transfer->failures = 0;
    ask(channel, transfer);
    return 0;
}

int pd_transfer_pull(struct pd_channel *channel, void *buf, struct pd_extent source,
                     struct pd_transfer *transfer)
{
    transfer->buf = buf;
    transfer->len = source.len;
    transfer->key = source.key;
    transfer->addr = source.addr;
    transfer->restarts = channel->transport->restarts;
    if (channel->route.ofi->reads_are_unsafe)
        return ask_first(channel, transfer);
    const int error =
        pd_lease_local(channel, buf, source.len, PINDOWN_LOCAL_WRITE, &transfer->lease);
    if (!error)
        pd_transfer_queue(channel, transfer);
    return error;
}

void pd_push_asked(struct pd_channel *channel, const struct pd_packet *packet)
{
    struct pd_lease *const lease = pd_lease_find(channel, PINDOWN_REMOTE_READ, packet->pull.key);
    struct pd_transfer *const transfer = lease ? PD_OWNER(lease, struct pd_transfer, lease) : NULL;
    void *start = NULL;
    size_t len = 0;
    if (lease)
        pindown_ref_range(lease->ref, &start, &len);
    if (!lease || channel->route.ofi->traits->mr_mode || transfer->pushing ||
        !pd_in_bounds(packet->pull.addr, packet->pull.len, len)) {
        pd_channel_reject(channel);
        return;
    }
    transfer->pushing = true;
    transfer->buf = (char *)start + packet->pull.addr;
    transfer->len = packet->pull.len;
    transfer->key = packet->pull.sink_key;
    transfer->flag_key = packet->pull.flag_key;
    pd_transfer_queue(channel, transfer);
}

void pd_push_arrived(struct pd_channel *channel, const struct pd_packet *packet)
{
    struct pd_lease *const lease = pd_lease_find(channel, PINDOWN_REMOTE_WRITE, packet->pushed_key);
    if (!lease || lease->is_completion_flag) {
        pd_channel_reject(channel);
        return;
    }
    struct pd_transfer *const transfer = PD_OWNER(lease, struct pd_transfer, lease);
    if (transfer->completion_flag) {
        pd_lease_release(&transfer->flag_lease);
        pd_lease_release(lease);
        transfer->done(channel, transfer, 0);
    } else if (pd_transfer_may_repeat(channel, transfer)) {
        ask(channel, transfer);
    }
}
