/* SPDX-License-Identifier: MIT */
/* Serving a peer's requests on our regions, one at a time and in order. */
#include "region.h"

#include <stdlib.h>
#include <string.h>

enum { STAGING_SIZE = 1 << 20, UNDER_WAY = 1 };

struct request {
    TAILQ_ENTRY(request) link; /* in peer.requests */
    TAILQ_ENTRY(request) sync; /* in fabric.syncs */
    struct pd_peer *peer;
    struct pd_packet packet;
    struct pindown_region *region; /* once it is under way */
    uint64_t offset, len, done;
    size_t chunk;
    char *staging; /* between a file and the network */
    struct pd_transfer transfer;
    unsigned char bytes[];
};

static void serve(struct pd_peer *peer);

static void release(struct pindown_fabric *f, struct pindown_region *region)
{
    if (--region->users == 0 && region->withdrawn)
        pd_wake_all(&f->core);
}

static void free_request(struct request *request)
{
    struct pindown_fabric *const f = request->peer->fabric;
    pd_lease_release(&request->transfer.lease);
    pd_ofi_free(&f->ofi, request->staging);
    if (request->region)
        release(f, request->region);
    request->peer->request_count--;
    PD_REMOVE(&f->syncs, request, sync);
    TAILQ_REMOVE(&request->peer->requests, request, link);
    free(request);
}

static void answer(struct request *request, int error)
{
    const bool with_bytes =
        !error && request->packet.type == PD_READ && request->len <= PINDOWN_MAX_INJECT;
    pd_channel_reply(&request->peer->channel,
                     &(struct pd_packet){.type = PD_ANSWER,
                                         .status = (uint64_t)-error,
                                         .payload = request->bytes,
                                         .len = with_bytes ? request->len : 0});
    free_request(request);
}

/* The functions down to begin() give a request's result, or UNDER_WAY. */
static int find_chunk(struct request *request, char **buf)
{
    const struct pd_storage *const storage = &request->region->storage;
    const uint64_t rest = request->len - request->done;
    if (request->region->withdrawn)
        return -EACCES;
    request->chunk = storage->addr || rest < STAGING_SIZE ? rest : STAGING_SIZE;
    if (!storage->addr && !request->staging)
        request->staging = pd_ofi_alloc(&request->peer->fabric->ofi, request->chunk);
    *buf = storage->addr ? storage->addr + request->offset : request->staging;
    return *buf ? 0 : -ENOMEM;
}

static int announce_chunk(struct request *request)
{
    struct pd_packet packet = {.type = PD_CHUNK};
    char *buf = NULL;
    int error = find_chunk(request, &buf);
    if (!error && request->staging)
        error = pd_storage_read(&request->region->storage, request->offset + request->done, buf,
                                request->chunk);
    if (!error)
        error = pd_lease_source(&request->peer->channel, buf, request->chunk,
                                &request->transfer.lease, &packet.chunk);
    if (error)
        return error;
    pd_channel_reply(&request->peer->channel, &packet);
    return UNDER_WAY;
}

static int pull_chunk(struct request *request)
{
    char *buf = NULL;
    int error = find_chunk(request, &buf);
    struct pd_extent source = request->packet.request.source;
    source.len = request->chunk;
    source.addr += request->done;
    if (!error)
        error = pd_transfer_pull(&request->peer->channel, buf, source, &request->transfer);
    return error ? error : UNDER_WAY;
}

static int next_chunk(struct request *request)
{
    request->done += request->chunk;
    if (request->done == request->len)
        return 0;
    return request->packet.type == PD_READ ? announce_chunk(request) : pull_chunk(request);
}

static int flush(struct request *request)
{
    const struct pd_storage *const storage = &request->region->storage;
    if (request->packet.request.kind == PINDOWN_FLUSH_VISIBLE)
        return 0;
    if (!storage->persistent)
        return -EOPNOTSUPP;
    TAILQ_INSERT_TAIL(&request->peer->fabric->syncs, request, sync);
    return UNDER_WAY;
}

static struct pindown_region *find_region(struct pindown_fabric *f, uint64_t id)
{
    PD_EACH (struct pindown_region, region, pd_region_bucket(f, id))
        if (region->descriptor.id == id && !region->withdrawn)
            return region;
    return NULL;
}

static int check_access(const struct request *request, const struct pindown_region *region)
{
    const uint8_t type = request->packet.type;
    const unsigned right = type == PD_READ ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE;
    if (!region || !(region->descriptor.access & right))
        return -EACCES;
    /*
     * Serving this would register the region again, with a cached key that withdrawal does not end.
     */
    if ((region->descriptor.traits & PD_ONE_SIDED) && type != PD_FLUSH && type != PD_COMMIT)
        return -EACCES;
    if (!pd_in_bounds(request->offset, request->len, region->descriptor.len))
        return -ERANGE;
    return type == PD_COMMIT && (region->descriptor.skew + request->offset) % 8 ? -EINVAL : 0;
}

static int begin(struct request *request)
{
    const struct pd_packet *const packet = &request->packet;
    struct pindown_region *const region =
        find_region(request->peer->fabric, packet->request.region);
    const int error = check_access(request, region);
    if (error)
        return error;
    request->region = region;
    region->users++;
    switch (packet->type) {
    case PD_WRITE:
        return pd_storage_write(&region->storage, request->offset, request->bytes, packet->len);
    case PD_COMMIT:
        return pd_storage_commit(&region->storage, request->offset, packet->request.value);
    case PD_FLUSH:
        return flush(request);
    default:
        if (packet->type == PD_READ && request->len <= PINDOWN_MAX_INJECT)
            return pd_storage_read(&region->storage, request->offset, request->bytes, request->len);
        return next_chunk(request);
    }
}

static void resume(struct request *request, int result)
{
    struct pd_peer *const peer = request->peer;
    if (result != UNDER_WAY)
        answer(request, result);
    serve(peer);
}

static void serve(struct pd_peer *peer)
{
    PD_EACH (struct request, request, &peer->requests) {
        if (request->region || peer->channel.state != PD_LIVE)
            return;
        const int result = begin(request);
        if (result == UNDER_WAY)
            return;
        answer(request, result);
    }
}

static void chunk_pulled(struct pd_channel *channel, struct pd_transfer *transfer, int error)
{
    struct request *const request = PD_OWNER(transfer, struct request, transfer);
    if (channel->state != PD_LIVE)
        return;
    if (!error && request->staging)
        error = pd_storage_write(&request->region->storage, request->offset + request->done,
                                 request->staging, request->chunk);
    resume(request, error ? error : next_chunk(request));
}

void pd_target_taken(struct pd_peer *peer, int error)
{
    struct request *const request = TAILQ_FIRST(&peer->requests);
    if (!request || !request->transfer.lease.ref || request->transfer.pushing ||
        request->transfer.lease.granted != PINDOWN_REMOTE_READ) {
        pd_channel_reject(&peer->channel);
        return;
    }
    pd_lease_release(&request->transfer.lease);
    resume(request, error ? error : next_chunk(request));
}

void pd_target_request(struct pd_peer *peer, const struct pd_packet *packet)
{
    if (peer->request_count == PD_MAX_REQUESTS) {
        pd_channel_reject(&peer->channel);
        return;
    }
    const uint64_t len = packet->type == PD_WRITE    ? packet->len
                         : packet->type == PD_COMMIT ? 8
                                                     : packet->request.len;
    const size_t room = packet->type == PD_READ && len <= PINDOWN_MAX_INJECT ? len : packet->len;
    struct request *const request = malloc(sizeof *request + room);
    if (!request) {
        pd_channel_end(&peer->channel, -ENOMEM, "there was no memory for a request of the peer's");
        return;
    }
    *request = (struct request){.peer = peer,
                                .packet = *packet,
                                .offset = packet->request.offset,
                                .len = len,
                                .transfer.done = chunk_pulled};
    request->packet.payload = memcpy(request->bytes, packet->payload, packet->len);
    peer->fabric->transport.bytes_copied += room;
    TAILQ_INSERT_TAIL(&peer->requests, request, link);
    peer->request_count++;
    serve(peer);
}

bool pd_target_uses(const struct pd_peer *peer, const struct pindown_region *region)
{
    const struct request *const request = TAILQ_FIRST(&peer->requests);
    return request && request->region == region && request->packet.type != PD_FLUSH;
}

bool pd_target_may_sync(const struct pindown_fabric *f)
{
    return !TAILQ_EMPTY(&f->syncs) && !f->syncing;
}

/* Syncs run one at a time: of two at once on a file, only one would see a failed writeback. */
void pd_target_sync(struct pindown_fabric *f)
{
    struct request *const request = TAILQ_FIRST(&f->syncs);
    struct pindown_region *const region = request->region;
    const uint64_t id = request->peer->id, offset = request->offset, len = request->len;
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
    release(f, region);
    /* If the peer has ended meanwhile, so has its request. */
    struct pd_peer *const peer = pd_peer_find(f, id);
    if (peer) {
        resume(request, error);
        pd_channel_schedule(&peer->channel);
    }
}

void pd_target_drop(struct pd_peer *peer)
{
    PD_EACH (struct request, request, &peer->requests)
        free_request(request);
}
