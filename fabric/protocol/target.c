/* SPDX-License-Identifier: MIT */
/*
 * The queue of a peer's requests. They take effect and are answered in order. To keep a long link
 * full, the transfers of a run of large reads, or of large writes, start ahead of their turn.
 */
#include "request.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_AHEAD = 2 * PD_STAGING_SIZE };

static void free_request(struct pd_request *request)
{
    request->peer->begun_bytes -= request->queued_bytes ? request->len : 0;
    request->peer->fabric->early_requests -= request->early;
    pd_request_end(request);
    request->peer->request_count--;
    TAILQ_REMOVE(&request->peer->requests, request, link);
    free(request);
}

/*
 * What has begun cannot be called back, and a message or a withdrawal has to wait for it. So the
 * target looks ahead by what the link moves in ping_ms, on top of a request's own round trips.
 */
static void adapt_look_ahead(const struct pd_request *request)
{
    struct pd_peer *const peer = request->peer;
    const struct pd_clock *const clock = &peer->fabric->core.clock;
    const int64_t took = clock->awake - request->began_at + 1;
    peer->quickest_ms = peer->quickest_ms ? pd_earlier(peer->quickest_ms, took) : took;
    const int64_t aim = peer->quickest_ms + clock->ping_ms;
    const uint64_t bytes = request->queued_bytes * (uint64_t)aim / (uint64_t)took;
    if (took > aim || bytes > peer->ahead_bytes)
        peer->ahead_bytes = bytes;
}

static void answer(struct pd_request *request, int error)
{
    struct pd_peer *const peer = request->peer;
    const bool with_bytes = !error && pd_request_is_small_read(&request->packet);
    if (request->queued_bytes && !error)
        adapt_look_ahead(request);
    peer->answered++;
    if (error && !pd_request_reads(request))
        peer->last_failed = peer->answered;
    pd_channel_reply(&peer->channel, &(struct pd_packet){.type = PD_ANSWER,
                                                         .status = (uint64_t)-error,
                                                         .payload = request->bytes,
                                                         .len = with_bytes ? request->len : 0});
    free_request(request);
}

static bool follows_failure(const struct pd_request *request)
{
    const struct pd_peer *const peer = request->peer;
    return request->packet.type == PD_COMMIT_AFTER && peer->last_failed &&
           peer->answered - peer->last_failed < request->packet.request.after;
}

/* A flush for visibility has nothing to do but to be answered in its turn. */
static bool may_be_passed(const struct pd_request *request)
{
    return request->packet.type == PD_FLUSH &&
           request->packet.request.kind == PINDOWN_FLUSH_VISIBLE;
}

static int begin(struct pd_request *request)
{
    struct pd_peer *const peer = request->peer;
    const int result = pd_request_begin(request);
    if (result != PD_UNDER_WAY) {
        pd_request_end(request);
    } else if (pd_request_has_chunks(request)) {
        request->began_at = peer->fabric->core.clock.awake;
        request->queued_bytes = peer->begun_bytes += request->len;
    }
    return result;
}

static bool may_look_further(const struct pd_peer *peer)
{
    return peer->channel.state == PD_LIVE && peer->channel.stream.version >= 2 &&
           !peer->fabric->starved && pd_leases_are_plentiful(&peer->fabric->transport) &&
           (peer->begun_bytes < LEAST_AHEAD || peer->begun_bytes < peer->ahead_bytes);
}

/* A request that cannot begin early, as for lack of memory, is tried again in its turn. */
static void look_ahead(struct pd_peer *peer, const struct pd_request *first)
{
    const enum pd_request_class run = pd_request_class(first);
    PD_EACH (struct pd_request, request, &peer->requests) {
        if (request->region || may_be_passed(request))
            continue;
        if (run == PD_ALONE || !may_look_further(peer) || pd_request_class(request) != run ||
            begin(request) != PD_UNDER_WAY)
            return;
        request->early = true;
        peer->fabric->early_requests++;
    }
}

/* False if the first request must wait for memory that early ones may hold. A tick tries again. */
static bool serve(struct pd_peer *peer)
{
    struct pindown_fabric *const f = peer->fabric;
    PD_EACH (struct pd_request, request, &peer->requests) {
        if (peer->channel.state != PD_LIVE)
            break;
        const int result = request->region            ? PD_UNDER_WAY
                           : follows_failure(request) ? -ECANCELED
                                                      : begin(request);
        if (result == PD_UNDER_WAY) {
            look_ahead(peer, request);
            break;
        }
        if (pd_is_shortage(result) && pd_request_has_chunks(request) && f->early_requests) {
            f->starved = true;
            pd_tick_in(&f->core, PD_RETRY_MS / 4);
            return false;
        }
        answer(request, result);
    }
    return true;
}

void pd_targets_tick(struct pindown_fabric *f)
{
    if (!f->starved)
        return;
    bool all_served = true;
    PD_EACH (struct pd_channel, channel, &f->transport.channels) {
        all_served &= serve(pd_peer_of(channel));
        pd_channel_schedule(channel);
    }
    f->starved = !all_served;
}

/* Transfers end in order, so the request is always the first. */
static void resume(struct pd_request *request, int result)
{
    struct pd_peer *const peer = request->peer;
    if (result != PD_UNDER_WAY)
        answer(request, result);
    serve(peer);
}

static void chunk_pulled(struct pd_channel *channel, struct pd_transfer *transfer)
{
    (void)channel;
    struct pd_request *const request = PD_OWNER(transfer, struct pd_request, transfer);
    resume(request, transfer->error ? transfer->error : pd_request_next_chunk(request));
}

void pd_target_taken(struct pd_peer *peer, int error)
{
    struct pd_request *const request = TAILQ_FIRST(&peer->requests);
    if (!request || !request->source.ref || request->source.pushes) {
        pd_channel_reject(&peer->channel);
        return;
    }
    pd_lease_release(&request->source);
    resume(request, error ? error : pd_request_next_chunk(request));
}

static uint64_t len_of(const struct pd_packet *packet)
{
    if (pd_request_is_commit(packet))
        return sizeof packet->request.value;
    return packet->type == PD_WRITE ? packet->len : packet->request.len;
}

void pd_target_request(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (peer->request_count == pd_max_requests(peer->channel.stream.version)) {
        pd_channel_reject(&peer->channel);
        return;
    }
    const size_t room = pd_request_is_small_read(packet) ? packet->request.len : packet->len;
    struct pd_request *const request = malloc(sizeof *request + room);
    if (!request) {
        pd_channel_end(&peer->channel, -ENOMEM, "there was no memory for a request of the peer's");
        return;
    }
    *request = (struct pd_request){
        .peer = peer, .packet = *packet, .len = len_of(packet), .transfer.done = chunk_pulled};
    request->packet.payload = memcpy(request->bytes, packet->payload, packet->len);
    peer->fabric->transport.bytes_copied += room;
    TAILQ_INSERT_TAIL(&peer->requests, request, link);
    peer->request_count++;
    serve(peer);
}

bool pd_target_uses(const struct pd_peer *peer, const struct pindown_region *region)
{
    PD_EACH (const struct pd_request, request, &peer->requests)
        if (request->region == region && request->packet.type != PD_FLUSH)
            return true;
    return false;
}

bool pd_target_may_sync(const struct pindown_fabric *f)
{
    return !TAILQ_EMPTY(&f->syncs) && !f->syncing;
}

/* Syncs run one at a time: of two at once on a file, only one would see a failed writeback. */
void pd_target_sync(struct pindown_fabric *f)
{
    struct pd_request *const request = TAILQ_FIRST(&f->syncs);
    struct pindown_region *const region = request->region;
    const uint64_t id = request->peer->id, offset = request->packet.request.offset,
                   len = request->len;
    PD_REMOVE(&f->syncs, request, sync);
    int error = region->sync_error;
    region->users++;
    if (!error) {
        f->syncing = true;
        pd_unlock(&f->core);
        error = pd_storage_persist(&region->storage, offset, len);
        pd_relock(&f->core);
        f->syncing = false;
        pd_wake_leader(&f->core);
    }
    region->sync_error = error == -ERANGE ? 0 : error;
    pd_region_release(region);
    /* If the peer has ended meanwhile, so has its request. */
    struct pd_peer *const peer = pd_peer_find(f, id);
    if (peer) {
        resume(request, error);
        pd_channel_schedule(&peer->channel);
    }
}

void pd_target_drop(struct pd_peer *peer)
{
    PD_EACH (struct pd_request, request, &peer->requests)
        free_request(request);
}
