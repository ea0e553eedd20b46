/* SPDX-License-Identifier: MIT */
/* Posts RMA transfers, in pieces that the provider takes. */
#include "base/gpu.h"
#include "inside.h"

enum { MAX_FAILURES = 8 };

static void unqueue(struct pd_channel *channel, struct pd_transfer *transfer)
{
    if (PD_IS_LISTED(transfer, link))
        channel->one_sided_waiting -= transfer->one_sided;
    PD_REMOVE(&channel->transfers, transfer, link);
}

bool pd_transfer_may_repeat(struct pd_channel *channel, struct pd_transfer *transfer)
{
    const uint64_t restarts = channel->transport->restarts;
    transfer->failures += transfer->restarts == restarts;
    transfer->restarts = restarts;
    if (transfer->failures < MAX_FAILURES)
        return true;
    pd_channel_end(channel, -EIO, "fetching the peer's data failed again and again");
    return false;
}

static void piece_reported(struct pd_post *post, int error)
{
    struct pd_transfer *const transfer = PD_OWNER(post, struct pd_transfer, post);
    struct pd_channel *const channel = pd_channel_of(post);
    if (!error)
        transfer->moved += transfer->piece;
    if (transfer->pushing) {
        transfer->pushing = false;
        pd_channel_reply(channel,
                         &(struct pd_packet){.type = PD_PUSHED, .pushed_key = transfer->key});
    } else if (error ? transfer->one_sided : transfer->moved == transfer->len) {
        unqueue(channel, transfer);
        pd_lease_release(&transfer->lease);
        if (error)
            pd_channel_break(channel);
        transfer->done(channel, transfer, error);
    } else if ((!error || pd_transfer_may_repeat(channel, transfer)) &&
               !PD_IS_LISTED(transfer, link)) {
        TAILQ_INSERT_TAIL(&channel->transfers, transfer, link);
    }
    pd_channel_completed(channel, error);
}

void pd_transfer_queue(struct pd_channel *channel, struct pd_transfer *transfer)
{
    transfer->post = (struct pd_post){.route = &channel->route, .done = piece_reported};
    transfer->moved = transfer->failures = 0;
    TAILQ_INSERT_TAIL(&channel->transfers, transfer, link);
    channel->one_sided_waiting += transfer->one_sided;
}

/*
 * A transfer stays at the head of the queue until its last piece is posted, which keeps transfers
 * in order. None starts on a broken connection: if the peer has dropped us, its keys are dead, and
 * using one would break the next connection too.
 */
void pd_transfers_pump(struct pd_channel *channel)
{
    while (!TAILQ_EMPTY(&channel->transfers) && pd_channel_has_room(channel, PD_MAX_POSTS / 2) &&
           !channel->stream.broken) {
        struct pd_transfer *const transfer = TAILQ_FIRST(&channel->transfers);
        if (pd_is_posted(&transfer->post))
            return;
        const size_t rest = transfer->len - transfer->moved, most = channel->route.ofi->max_rma;
        transfer->piece = rest < most || transfer->pushing ? rest : most;
        if (transfer->piece < rest && rest - most < PD_SHORTEST_FOR_GPU &&
            most > PD_SHORTEST_FOR_GPU)
            transfer->piece = rest - PD_SHORTEST_FOR_GPU;
        const struct pd_rma rma = {
            transfer->buf + transfer->moved,  transfer->piece, transfer->lease.ref, transfer->key,
            transfer->addr + transfer->moved, transfer->write};
        const int error = transfer->pushing ? pd_ofi_push(&transfer->post, &rma, transfer->flag_key)
                                            : pd_ofi_rma(&transfer->post, &rma);
        if (pd_channel_posted(channel, error) == 0 && transfer->piece == rest)
            unqueue(channel, transfer);
    }
}
