/* SPDX-License-Identifier: MIT */
/* The calls on a remote, and the checks of their arguments. */
#include "../../common/sized.h"
#include "access.h"
#include "buffer.h"
#include "peers.h"

#include <inttypes.h>
#include <stdlib.h>

static int check(const struct pd_access *op)
{
    const struct pd_descriptor *const region = &op->remote->descriptor;
    const bool reading = op->op.result.kind == PINDOWN_OP_READ;
    if (!(region->access & (reading ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE)))
        return pindown_fail(-EACCES, "the region is not %s", reading ? "readable" : "writable");
    if (!pd_in_bounds(op->offset, op->len, region->len))
        return pindown_fail(-ERANGE,
                            "%zu bytes at offset %" PRIu64 " pass the end of a region of "
                            "%" PRIu64 " bytes",
                            op->len, op->offset, region->len);
    if (op->op.result.kind == PINDOWN_OP_COMMIT && (region->skew + op->offset) % 8)
        return pindown_fail(-EINVAL, "offset %" PRIu64 " is not aligned to 8 bytes at the target",
                            op->offset);
    if (op->on_gpu && op->op.result.kind == PINDOWN_OP_READ && !(region->traits & PD_ONE_SIDED) &&
        op->len % PD_SHORTEST_FOR_GPU)
        return pd_refuse_gpu_buffer(op->buf,
                                    "a read from a file into it must be a multiple of 4 KiB");
    if (op->op.result.kind == PINDOWN_OP_FLUSH &&
        pd_flush_method(region, op->value) == PINDOWN_METHOD_NONE)
        return pindown_fail(-EOPNOTSUPP,
                            "the region is volatile, so no flush can make it persistent");
    return 0;
}

static int run(struct pd_access *op, enum pindown_completion_kind kind, int timeout_ms,
               void *context)
{
    if (!op->remote)
        return pindown_fail(-EINVAL, "the remote is NULL");
    op->op.result =
        (struct pindown_completion){context, op->remote->peer, 0, op->len, .kind = kind};
    int error = kind == PINDOWN_OP_READ || kind == PINDOWN_OP_WRITE
                    ? pd_buffer_check(op->remote->fabric, op->buf, op->len, PINDOWN_MAX_TRANSFER,
                                      &op->on_gpu)
                    : 0;
    if (!error)
        error = check(op);
    if (kind == PINDOWN_OP_FLUSH)
        op->remote->flush_refused = error != 0;
    if (!error && kind == PINDOWN_OP_COMMIT && op->remote->flush_refused)
        error = pindown_fail(-ECANCELED, "the flush before the commit was refused");
    if (error && error != -EFAULT)
        return error;
    if (!error)
        error = pd_op_run(&op->remote->fabric->core, &op->op, sizeof *op, timeout_ms,
                          pd_access_start, NULL);
    if (error && error != -EAGAIN && kind != PINDOWN_OP_READ)
        op->remote->failed = true;
    return error;
}

int pindown_remote_read(struct pindown_remote *remote, uint64_t offset, void *buf, size_t len,
                        int timeout_ms, void *context)
{
    struct pd_access op = {.remote = remote, .offset = offset, .buf = buf, .len = len};
    return run(&op, PINDOWN_OP_READ, timeout_ms, context);
}

int pindown_remote_write(struct pindown_remote *remote, uint64_t offset, const void *buf,
                         size_t len, int timeout_ms, void *context)
{
    struct pd_access op = {.remote = remote, .offset = offset, .buf = (char *)buf, .len = len};
    return run(&op, PINDOWN_OP_WRITE, timeout_ms, context);
}

int pindown_remote_flush(struct pindown_remote *remote, uint64_t offset, uint64_t len,
                         enum pindown_flush kind, int timeout_ms, void *context)
{
    if (kind != PINDOWN_FLUSH_VISIBLE && kind != PINDOWN_FLUSH_PERSISTENT)
        return pindown_fail(-EINVAL, "%d is not a kind of flush", (int)kind);
    struct pd_access op = {.remote = remote, .offset = offset, .len = len, .value = kind};
    return run(&op, PINDOWN_OP_FLUSH, timeout_ms, context);
}

int pindown_remote_commit(struct pindown_remote *remote, uint64_t offset, uint64_t value,
                          int timeout_ms, void *context)
{
    struct pd_access op = {.remote = remote, .offset = offset, .len = sizeof value, .value = value};
    return run(&op, PINDOWN_OP_COMMIT, timeout_ms, context);
}

static int open_remote(struct pindown_fabric *f, uint64_t peer,
                       const struct pd_descriptor *descriptor, struct pindown_remote **out)
{
    if (!pd_peer_find(f, peer))
        return pd_peer_missing(peer);
    if ((descriptor->traits & PD_ONE_SIDED) && !f->ofi.traits->one_sided)
        return pindown_fail(-EBADMSG, "the descriptor is for a NIC, and this endpoint uses tcp");
    struct pindown_remote *const remote = malloc(sizeof *remote);
    if (!remote)
        return pindown_fail(-ENOMEM, "no memory for a remote");
    *remote =
        (struct pindown_remote){.fabric = f, .descriptor = *descriptor, .peer = peer, .users = 1};
    TAILQ_INSERT_TAIL(&f->remotes, remote, link);
    *out = remote;
    return 0;
}

int pindown_remote_open(struct pindown_fabric *fabric, uint64_t peer, const void *descriptor,
                        size_t len, struct pindown_remote **remote)
{
    if (!descriptor || !remote)
        return pindown_fail(-EINVAL, "the descriptor or the output is NULL");
    struct pd_descriptor parsed;
    int error = pd_descriptor_read(descriptor, len, &parsed);
    if (!error)
        error = pd_enter(pd_core_of(fabric));
    return error ? error : pd_leave(&fabric->core, open_remote(fabric, peer, &parsed, remote));
}

void pindown_remote_close(struct pindown_remote *remote)
{
    struct pindown_fabric *const f = remote ? remote->fabric : NULL;
    if (!f || pd_enter(pd_core_of(f)) != 0)
        return;
    pd_remote_release(remote);
    pd_leave(&f->core, 0);
}

int pindown_remote_describe(const struct pindown_remote *remote, struct pindown_remote_info *info)
{
    if (!remote)
        return pindown_fail(-EINVAL, "the remote is NULL");
    const struct pd_descriptor *const region = &remote->descriptor;
    const struct pindown_remote_info known = {
        .len = region->len,
        .access = region->access,
        .one_sided = (region->traits & PD_ONE_SIDED) != 0,
        .visible = pd_flush_method(region, PINDOWN_FLUSH_VISIBLE),
        .persistent = pd_flush_method(region, PINDOWN_FLUSH_PERSISTENT),
    };
    if (!pd_sized_write(&known, sizeof known, info))
        return pindown_fail(-EINVAL, "pindown_remote_info is NULL, or its size is not set");
    return 0;
}

void pd_remotes_close(struct pindown_fabric *f)
{
    PD_EACH (struct pindown_remote, remote, &f->remotes)
        free(remote);
}
