/* SPDX-License-Identifier: MIT */
/* Serves one read or write request with RDMA. */
#include "transfer.h"

/* A slow link may take any time over a chunk. The endpoint drops a client that falls silent. */
enum { NO_LIMIT = -1 };

static int open_staging(const struct transfer_route *route, struct pindown_remote **staging)
{
    return pindown_remote_open(route->fabric, route->peer, route->descriptor,
                               sizeof route->descriptor, staging);
}

int transfer_check_descriptor(const struct transfer_route *route)
{
    struct pindown_remote *staging = NULL;
    const int error = open_staging(route, &staging);
    pindown_remote_close(staging);
    return error;
}

static enum transfer_result fail(struct transfer *transfer)
{
    transfer->why = pindown_last_error();
    return TRANSFER_FAILED;
}

static int fetch(struct transfer *transfer, struct pindown_remote *staging)
{
    const struct wire_message *const request = transfer->request;
    const int error = pindown_remote_read(staging, request->staging, transfer->chunk,
                                          request->length, NO_LIMIT, transfer->context);
    transfer->pending += !error;
    return error;
}

static bool is_one_sided(const struct pindown_remote *staging)
{
    struct pindown_remote_info info = {.size = sizeof info};
    return pindown_remote_describe(staging, &info) != 0 || info.one_sided;
}

/* The reply must not reach the client before the bytes. Where a NIC writes, that takes a flush. */
static int deliver(struct transfer *transfer, struct pindown_remote *staging)
{
    const struct wire_message *const request = transfer->request;
    int error = pindown_remote_write(staging, request->staging, transfer->chunk, request->length,
                                     NO_LIMIT, transfer->context);
    transfer->pending += !error;
    if (error || !is_one_sided(staging))
        return error;
    error = pindown_remote_flush(staging, request->staging, request->length, PINDOWN_FLUSH_VISIBLE,
                                 NO_LIMIT, transfer->context);
    transfer->pending += !error;
    return error;
}

static int prepare(const struct transfer *transfer)
{
    const struct transfer_route *const route = transfer->route;
    const struct wire_message *const request = transfer->request;
    return request->kind == WIRE_WRITE
               ? store_check_writable(route->store)
               : store_read(route->store, transfer->chunk, request->length, request->offset);
}

/* Each transfer opens its own remote, since a failed write fails every later flush on one. */
enum transfer_result transfer_start(struct transfer *transfer)
{
    struct pindown_remote *staging = NULL;
    transfer->error = prepare(transfer);
    if (!transfer->error)
        transfer->error = open_staging(transfer->route, &staging);
    if (!transfer->error)
        transfer->error =
            (transfer->request->kind == WIRE_WRITE ? fetch : deliver)(transfer, staging);
    transfer->why = "the transfer could not be confirmed";
    pindown_remote_close(staging);
    return transfer->pending ? TRANSFER_PENDING : fail(transfer);
}

enum transfer_result transfer_complete(struct transfer *transfer,
                                       const struct pindown_completion *completion)
{
    const struct wire_message *const request = transfer->request;
    if (completion->error && !transfer->error) {
        transfer->error = completion->error;
        transfer->why = *completion->why ? completion->why : "the transfer failed";
    }
    if (--transfer->pending)
        return TRANSFER_PENDING;
    if (transfer->error)
        return TRANSFER_FAILED;
    if (request->kind == WIRE_WRITE &&
        store_write(transfer->route->store, transfer->chunk, request->length, request->offset) != 0)
        return fail(transfer);
    return TRANSFER_DONE;
}
