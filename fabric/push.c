/* SPDX-License-Identifier: MIT */
/*
 * A rendezvous without an RMA read. If a connection ends in the middle of a read's data, tcp in
 * libfabric 1.17.0 frees the read twice and crashes (libfabric pull request 8656). So there the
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
#include "endpoint.h"

static void ask(struct pd_peer *peer, const struct pd_transfer *transfer)
{
    pd_link_reply(peer,
                  &(struct pd_packet){.type = PD_PULL,
                                      .word = {transfer->key, transfer->addr, transfer->len,
                                               pindown_libfabric_key(transfer->hold.ref),
                                               pindown_libfabric_key(transfer->flag_hold.ref)}});
}

int pd_push_ask(struct pd_peer *peer, struct pd_transfer *transfer)
{
    int error = pd_hold_sink(peer, transfer->buf, transfer->len, &transfer->hold);
    if (!error)
        error = pd_hold_sink(peer, &transfer->completion_flag, 1, &transfer->flag_hold);
    if (error) {
        pd_hold_release(&transfer->hold);
        return error;
    }
    transfer->flag_hold.is_completion_flag = true;
    transfer->completion_flag = transfer->failures = 0;
    ask(peer, transfer);
    return 0;
}

void pd_push_asked(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct pd_hold *const hold = pd_hold_find(peer, PINDOWN_REMOTE_READ, packet->word[0]);
    struct pd_transfer *const transfer = hold ? PD_OWNER(hold, struct pd_transfer, hold) : NULL;
    void *start = NULL;
    size_t len = 0;
    if (hold)
        pindown_ref_range(hold->ref, &start, &len);
    if (!hold || peer->fabric->verbs || transfer->pushing ||
        !pd_in_bounds(packet->word[1], packet->word[2], len)) {
        pd_peer_reject(peer);
        return;
    }
    transfer->pushing = true;
    transfer->buf = (char *)start + packet->word[1];
    transfer->len = packet->word[2];
    transfer->key = packet->word[3];
    transfer->flag_key = packet->word[4];
    pd_link_transfer(peer, transfer);
}

void pd_push_ended(struct pd_peer *peer, struct pd_transfer *transfer)
{
    transfer->pushing = false;
    pd_link_reply(peer, &(struct pd_packet){.type = PD_PUSHED, .word = {transfer->key}});
}

void pd_push_arrived(struct pd_peer *peer, const struct pd_packet *packet)
{
    struct pd_hold *const hold = pd_hold_find(peer, PINDOWN_REMOTE_WRITE, packet->word[0]);
    if (!hold || hold->is_completion_flag) {
        pd_peer_reject(peer);
        return;
    }
    struct pd_transfer *const transfer = PD_OWNER(hold, struct pd_transfer, hold);
    if (transfer->completion_flag) {
        pd_hold_release(&transfer->flag_hold);
        pd_hold_release(hold);
        transfer->done(peer, transfer, 0);
    } else if (pd_link_may_repeat(peer, transfer)) {
        ask(peer, transfer);
    }
}
