/* SPDX-License-Identifier: MIT */
/*
 * Moves transfers in pieces, several at a time. Each piece that arrives shows that the peer is
 * alive, so pieces are kept as short as the link's speed demands.
 *
 * When a connection breaks, the first piece that failed is repeated with all that follow it, even
 * those that arrived. So of two transfers to the same bytes the later still wins.
 */
#include "base/gpu.h"
#include "inside.h"

#include <stdlib.h>

enum { MIN_PIECE = 16 << 10, MAX_PIECE = 1 << 20, MAX_FAILURES = 8 };

static bool is_pushed(const struct pd_channel *channel)
{
    return channel->route.ofi->reads_are_unsafe;
}

int pd_transfer_prepare(struct pd_channel *channel, struct pd_transfer *transfer)
{
    return pd_lease_local(channel, transfer->buf, transfer->remote.len,
                          transfer->write ? 0 : PINDOWN_LOCAL_WRITE, &transfer->lease);
}

void pd_transfer_queue(struct pd_channel *channel, struct pd_transfer *transfer)
{
    transfer->started = transfer->moved = 0;
    TAILQ_INSERT_TAIL(&channel->transfers, transfer, link);
}

static void free_piece(struct pd_channel *channel, struct pd_piece *piece)
{
    pd_lease_release(&piece->sink);
    pd_lease_release(&piece->flag_lease);
    TAILQ_REMOVE(&channel->pieces, piece, link);
    channel->piece_count--;
    free(piece);
}

void pd_transfers_free(struct pd_channel *channel)
{
    PD_EACH (struct pd_piece, piece, &channel->pieces)
        free_piece(channel, piece);
}

/* Each try with a key that is dead would break the connection again. */
static void fail_all_with_key(struct pd_channel *channel, uint64_t key)
{
    PD_EACH (struct pd_transfer, transfer, &channel->transfers)
        if (transfer->one_sided && transfer->remote.key == key)
            transfer->error = -EIO;
}

static void go_back(struct pd_channel *channel, const struct pd_piece *failed)
{
    const struct pd_transfer *const first = failed->transfer;
    channel->failures += failed->restarts == channel->transport->restarts;
    if (first->one_sided && (failed->error == -EACCES || channel->failures >= MAX_FAILURES)) {
        fail_all_with_key(channel, first->remote.key);
        channel->failures = 0;
    } else if (channel->failures >= MAX_FAILURES) {
        pd_channel_end(channel, -EIO, "fetching the peer's data failed again and again");
    }
    PD_EACH (struct pd_piece, piece, &channel->pieces) {
        piece->transfer->started = piece->transfer->moved;
        free_piece(channel, piece);
    }
    channel->piece_failed = false;
}

static void retire(struct pd_channel *channel)
{
    struct pd_transfer *transfer;
    while (channel->state == PD_LIVE && (transfer = TAILQ_FIRST(&channel->transfers))) {
        struct pd_piece *const piece = TAILQ_FIRST(&channel->pieces);
        if (!piece || piece->transfer != transfer) {
            if (!transfer->error && transfer->moved < transfer->remote.len)
                return;
            PD_REMOVE(&channel->transfers, transfer, link);
            pd_lease_release(&transfer->lease);
            transfer->done(channel, transfer);
        } else if (piece->moving || (piece->error && channel->pieces_moving)) {
            return;
        } else if (piece->error) {
            go_back(channel, piece);
        } else {
            transfer->moved += piece->len;
            channel->failures = 0;
            free_piece(channel, piece);
        }
    }
}

/* Aims at pieces so short that all those under way hold the link for about ping_ms. */
static void adapt(struct pd_channel *channel, const struct pd_piece *piece)
{
    const struct pd_clock *const clock = &channel->transport->core->clock;
    const int64_t took =
        pd_earlier(clock->awake - piece->started_at, clock->awake - channel->piece_ended_at);
    channel->piece_ended_at = clock->awake;
    const int64_t aim = clock->ping_ms / PD_MAX_PIECES + 1;
    if (took > aim)
        channel->piece_size = piece->len * (size_t)aim / (size_t)took;
    else if (2 * took <= aim && 2 * piece->len > channel->piece_size)
        channel->piece_size = 2 * piece->len;
}

static void piece_ended(struct pd_post *post, int error)
{
    struct pd_piece *const piece = PD_OWNER(post, struct pd_piece, post);
    struct pd_channel *const channel = pd_channel_of(post);
    piece->moving = false;
    piece->error = error;
    channel->pieces_moving--;
    channel->piece_failed |= error != 0;
    if (!error) {
        pd_link_progressed(&channel->stream);
        adapt(channel, piece);
    }
    if (!is_pushed(channel))
        pd_channel_completed(channel, error);
    retire(channel);
}

static size_t next_len(const struct pd_channel *channel, const struct pd_transfer *transfer)
{
    const size_t rest = transfer->remote.len - transfer->started;
    if (is_pushed(channel) && channel->stream.version < 2)
        return rest;
    size_t most = channel->piece_size / MIN_PIECE * MIN_PIECE;
    most = most < MIN_PIECE ? MIN_PIECE : most < MAX_PIECE ? most : MAX_PIECE;
    const size_t max_rma = channel->route.ofi->max_rma;
    return pd_cut(rest, most < max_rma ? most : max_rma, PD_SHORTEST_FOR_GPU);
}

static int post_piece(struct pd_channel *channel, struct pd_piece *piece)
{
    const struct pd_transfer *const transfer = piece->transfer;
    const struct pd_rma rma = {.buf = transfer->buf + piece->offset,
                               .len = piece->len,
                               .ref = transfer->lease.ref,
                               .key = transfer->remote.key,
                               .addr = transfer->remote.addr + piece->offset,
                               .write = transfer->write};
    return pd_channel_posted(channel, pd_ofi_rma(&piece->post, &rma));
}

static int register_for(struct pd_channel *channel, struct pd_piece *piece)
{
    if (is_pushed(channel))
        return pd_push_prepare(channel, piece);
    return piece->transfer->lease.ref ? 0 : pd_transfer_prepare(channel, piece->transfer);
}

/* False if it has to wait: for the provider, or for earlier pieces to give memory back. */
static bool start_piece(struct pd_channel *channel, struct pd_transfer *transfer)
{
    struct pd_piece *const piece = malloc(sizeof *piece);
    if (!piece) {
        pd_channel_retry_later(channel);
        return false;
    }
    *piece = (struct pd_piece){.post = {.route = &channel->route, .done = piece_ended},
                               .transfer = transfer,
                               .offset = transfer->started,
                               .len = next_len(channel, transfer),
                               .moving = true,
                               .started_at = channel->transport->core->clock.awake,
                               .restarts = channel->transport->restarts};
    TAILQ_INSERT_TAIL(&channel->pieces, piece, link);
    channel->piece_count++;
    const int error = register_for(channel, piece);
    if (error || (!is_pushed(channel) && post_piece(channel, piece) != 0)) {
        free_piece(channel, piece);
        transfer->error = pd_is_shortage(error) && channel->piece_count ? 0 : error;
        return transfer->error != 0;
    }
    if (is_pushed(channel))
        pd_push_ask(channel, piece);
    transfer->started += piece->len;
    channel->pieces_moving++;
    return true;
}

static bool may_start(const struct pd_channel *channel, const struct pd_transfer *transfer)
{
    const struct pd_traits *const traits = channel->route.ofi->traits;
    if (!channel->piece_count)
        return true;
    if (is_pushed(channel))
        return pd_leases_are_plentiful(channel->transport);
    /* The peer's packets may be waiting for a gap between our reads. */
    if (traits->reads_first && pd_link_is_quiet(&channel->stream))
        return false;
    return !traits->pins || transfer->lease.ref || pd_leases_are_plentiful(channel->transport);
}

static struct pd_transfer *next_to_start(const struct pd_channel *channel)
{
    if (channel->piece_failed || channel->piece_count == PD_MAX_PIECES ||
        !pd_channel_may_move(channel, PD_MAX_PIECES))
        return NULL;
    PD_EACH (struct pd_transfer, transfer, &channel->transfers)
        if (!transfer->error && transfer->started < transfer->remote.len)
            return may_start(channel, transfer) ? transfer : NULL;
    return NULL;
}

void pd_transfers_pump(struct pd_channel *channel)
{
    struct pd_transfer *transfer;
    do {
        retire(channel);
        transfer = next_to_start(channel);
    } while (transfer && start_piece(channel, transfer));
}
