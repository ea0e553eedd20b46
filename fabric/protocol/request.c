/* SPDX-License-Identifier: MIT */
/* Checks one request, and moves its bytes between the peer and the region's storage. */
#include "request.h"

static struct pindown_region *region_of(const struct pd_request *request)
{
    const uint64_t id = request->packet.request.region;
    if (request->region)
        return request->region;
    PD_EACH (struct pindown_region, region, pd_region_bucket(request->peer->fabric, id))
        if (region->descriptor.id == id && !region->withdrawn)
            return region;
    return NULL;
}

static bool is_list(const struct pd_request *request)
{
    return request->packet.type == PD_READ_LIST || request->packet.type == PD_WRITE_LIST;
}

bool pd_request_has_chunks(const struct pd_request *request)
{
    return is_list(request) || request->packet.type == PD_WRITE_RENDEZVOUS ||
           (request->packet.type == PD_READ && !pd_request_is_small_read(&request->packet));
}

static bool is_staged(const struct pd_request *request, const struct pindown_region *region)
{
    return is_list(request) || !region->storage.addr;
}

enum pd_request_class pd_request_class(const struct pd_request *request)
{
    const struct pindown_region *const region =
        pd_request_has_chunks(request) ? region_of(request) : NULL;
    if (!region || request->len > PD_STAGING_SIZE)
        return PD_ALONE;
    if (is_staged(request, region))
        return pd_request_reads(request) ? PD_STAGED_READ : PD_STAGED_WRITE;
    return pd_request_reads(request) ? PD_DIRECT_READ : PD_DIRECT_WRITE;
}

static size_t range_count(const struct pd_request *request)
{
    return is_list(request) ? request->packet.len / PD_RANGE_SIZE : 1;
}

/* Between the staging buffer and the storage. A list is one chunk. */
static int stage(const struct pd_request *request)
{
    const struct pd_storage *const storage = &request->region->storage;
    char *buf = request->staging;
    int error = 0;
    for (size_t i = 0; i < range_count(request) && !error; i++) {
        const struct pd_range range =
            is_list(request)
                ? pd_range_read(request->bytes, i)
                : (struct pd_range){request->packet.request.offset + request->done, request->chunk};
        error = pd_request_reads(request) ? pd_storage_read(storage, range.offset, buf, range.len)
                                          : pd_storage_write(storage, range.offset, buf, range.len);
        buf += range.len;
    }
    return error;
}

static int announce_chunk(struct pd_request *request, const char *buf)
{
    struct pd_channel *const channel = &request->peer->channel;
    struct pd_packet packet = {.type = PD_CHUNK};
    int error = pd_lease_source(channel, buf, request->chunk, &request->source, &packet.chunk);
    if (!error && request->staging)
        error = stage(request);
    if (!error)
        pd_channel_reply(channel, &packet);
    return error;
}

static int pull_chunk(struct pd_request *request, char *buf)
{
    struct pd_transfer *const transfer = &request->transfer;
    transfer->buf = buf;
    transfer->remote = request->packet.request.source;
    transfer->remote.addr += request->done;
    transfer->remote.len = request->chunk;
    const int error = pd_transfer_prepare(&request->peer->channel, transfer);
    if (!error)
        pd_transfer_queue(&request->peer->channel, transfer);
    return error;
}

static int start_chunk(struct pd_request *request)
{
    const uint64_t rest = request->len - request->done;
    if (request->region->withdrawn)
        return -EACCES;
    request->chunk = request->staging && rest > PD_STAGING_SIZE ? PD_STAGING_SIZE : rest;
    char *const buf = request->staging
                          ? request->staging
                          : request->region->storage.addr + request->packet.request.offset;
    const int error =
        pd_request_reads(request) ? announce_chunk(request, buf) : pull_chunk(request, buf);
    return error ? error : PD_UNDER_WAY;
}

int pd_request_next_chunk(struct pd_request *request)
{
    const int error = request->staging && !pd_request_reads(request) ? stage(request) : 0;
    request->done += request->chunk;
    return error || request->done == request->len ? error : start_chunk(request);
}

static int first_chunk(struct pd_request *request)
{
    struct pd_peer *const peer = request->peer;
    if (is_staged(request, request->region) &&
        !(request->staging =
              pd_staging_take(&peer->fabric->ofi, request->len, &peer->target_staging)))
        return -ENOMEM;
    return start_chunk(request);
}

static int flush(struct pd_request *request)
{
    if (request->packet.request.kind == PINDOWN_FLUSH_VISIBLE)
        return 0;
    if (!request->region->storage.persistent)
        return -EOPNOTSUPP;
    TAILQ_INSERT_TAIL(&request->peer->fabric->syncs, request, sync);
    return PD_UNDER_WAY;
}

static int check_access(const struct pd_request *request, const struct pindown_region *region)
{
    const uint64_t offset = request->packet.request.offset;
    const unsigned right = pd_request_reads(request) ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE;
    if (!region || !(region->descriptor.access & right))
        return -EACCES;
    /*
     * Serving this would register the region again, with a cached key that withdrawal does not end.
     */
    if ((region->descriptor.traits & PD_ONE_SIDED) && request->packet.type != PD_FLUSH &&
        !pd_request_is_commit(&request->packet))
        return -EACCES;
    for (size_t i = 0; i < range_count(request); i++) {
        const struct pd_range range = is_list(request) ? pd_range_read(request->bytes, i)
                                                       : (struct pd_range){offset, request->len};
        if (!pd_in_bounds(range.offset, range.len, region->descriptor.len))
            return -ERANGE;
    }
    return pd_request_is_commit(&request->packet) && (region->descriptor.skew + offset) % 8
               ? -EINVAL
               : 0;
}

int pd_request_begin(struct pd_request *request)
{
    const struct pd_request_words *const words = &request->packet.request;
    struct pindown_region *const region = region_of(request);
    const int error = check_access(request, region);
    if (error)
        return error;
    request->region = region;
    region->users++;
    if (pd_request_has_chunks(request))
        return first_chunk(request);
    if (pd_request_is_commit(&request->packet))
        return pd_storage_commit(&region->storage, words->offset, words->value);
    if (request->packet.type == PD_FLUSH)
        return flush(request);
    return pd_request_reads(request)
               ? pd_storage_read(&region->storage, words->offset, request->bytes, request->len)
               : pd_storage_write(&region->storage, words->offset, request->bytes, request->len);
}

void pd_region_release(struct pindown_region *region)
{
    if (--region->users == 0 && region->withdrawn)
        pd_wake_all(&region->fabric->core);
}

void pd_request_end(struct pd_request *request)
{
    struct pd_peer *const peer = request->peer;
    pd_lease_release(&request->source);
    pd_lease_release(&request->transfer.lease);
    pd_staging_give(&peer->fabric->ofi, request->staging, request->len, &peer->target_staging);
    request->staging = NULL;
    if (request->region)
        pd_region_release(request->region);
    request->region = NULL;
    PD_REMOVE(&peer->fabric->syncs, request, sync);
}
