/* SPDX-License-Identifier: MIT */
/* The calls on a remote, and the checks of their arguments. */
#include "../../common/sized.h"
#include "access.h"
#include "buffer.h"
#include "peers.h"

#include <inttypes.h>
#include <stdlib.h>

static int check_block(struct pd_access *access, const struct pindown_block *block)
{
    const struct pindown_remote *const remote = access->remote;
    const uint32_t kind = access->op.result.kind;
    bool on_gpu = false;
    const int error =
        kind == PINDOWN_OP_READ || kind == PINDOWN_OP_WRITE
            ? pd_buffer_check(remote->fabric, block->buf, block->len, SIZE_MAX, &on_gpu)
            : 0;
    if (error)
        return error;
    if (!pd_in_bounds(block->offset, block->len, remote->descriptor.len))
        return pindown_fail(-ERANGE,
                            "%zu bytes at offset %" PRIu64 " pass the end of a region of "
                            "%" PRIu64 " bytes",
                            block->len, block->offset, remote->descriptor.len);
    if (on_gpu && kind == PINDOWN_OP_READ && !(remote->descriptor.traits & PD_ONE_SIDED) &&
        block->len % PD_SHORTEST_FOR_GPU)
        return pd_refuse_gpu_buffer(block->buf,
                                    "a read from a file into it must be a multiple of 4 KiB");
    access->on_gpu |= on_gpu;
    access->op.result.len += block->len;
    return 0;
}

static int check_blocks(struct pd_access *access)
{
    if (access->block_count > PINDOWN_MAX_BLOCKS)
        return pindown_fail(-EMSGSIZE, "%zu blocks are more than the limit of %d",
                            access->block_count, PINDOWN_MAX_BLOCKS);
    if (access->block_count && !access->blocks)
        return pindown_fail(-EINVAL, "the list of blocks is NULL");
    for (size_t i = 0; i < access->block_count; i++) {
        const int error = check_block(access, &access->blocks[i]);
        if (error && access->block_count > 1)
            return pindown_fail(error, "block %zu: %s", i, pindown_last_error());
        if (error)
            return error;
    }
    return 0;
}

static int check_flush(const struct pd_access *flush)
{
    if (flush->value != PINDOWN_FLUSH_VISIBLE && flush->value != PINDOWN_FLUSH_PERSISTENT)
        return pindown_fail(-EINVAL, "%d is not a kind of flush", (int)flush->value);
    if (pd_flush_method(&flush->remote->descriptor, flush->value) == PINDOWN_METHOD_NONE)
        return pindown_fail(-EOPNOTSUPP,
                            "the region is volatile, so no flush can make it persistent");
    return 0;
}

static int check_commit(const struct pd_access *commit)
{
    const uint64_t offset = commit->blocks->offset;
    if ((commit->remote->descriptor.skew + offset) % 8)
        return pindown_fail(-EINVAL, "offset %" PRIu64 " is not aligned to 8 bytes at the target",
                            offset);
    if (commit->remote->flush_refused)
        return pindown_fail(-ECANCELED, "the flush before the commit was refused");
    return 0;
}

static int check(struct pd_access *access)
{
    const uint32_t kind = access->op.result.kind;
    const bool reading = kind == PINDOWN_OP_READ;
    if (!(access->remote->descriptor.access &
          (reading ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE)))
        return pindown_fail(-EACCES, "the region is not %s", reading ? "readable" : "writable");
    const int error = check_blocks(access);
    if (error)
        return error;
    return kind == PINDOWN_OP_FLUSH    ? check_flush(access)
           : kind == PINDOWN_OP_COMMIT ? check_commit(access)
                                       : 0;
}

static void note_failed_call(void *arg)
{
    const struct pd_access *const access = arg;
    if (access->op.result.kind != PINDOWN_OP_READ)
        access->remote->call_failed = true;
}

/* A call that is canceled while it waits for room has failed too. */
static int run_checked(struct pd_access *access, int timeout_ms)
{
    int error;
    pthread_cleanup_push(note_failed_call, access);
    error = pd_op_run(&access->remote->fabric->core, &access->op, sizeof *access, timeout_ms,
                      pd_access_start, NULL);
    pthread_cleanup_pop(false);
    return error;
}

static int run(struct pd_access *access, enum pindown_completion_kind kind, int timeout_ms,
               void *context)
{
    struct pindown_remote *const remote = access->remote;
    if (!remote)
        return pindown_fail(-EINVAL, "the remote is NULL");
    access->op.result = (struct pindown_completion){context, remote->peer, .kind = kind};
    int error = check(access);
    const bool bad_arguments = error && error != -EFAULT;
    if (!error)
        error = run_checked(access, timeout_ms);
    const bool failed = error && error != -EAGAIN && !bad_arguments;
    if (failed)
        note_failed_call(access);
    if (kind == PINDOWN_OP_FLUSH)
        remote->flush_refused = error && !failed;
    return error;
}

int pindown_remote_readv(struct pindown_remote *remote, const struct pindown_block *blocks,
                         size_t count, int timeout_ms, void *context)
{
    struct pd_access access = {.remote = remote, .blocks = blocks, .block_count = count};
    return run(&access, PINDOWN_OP_READ, timeout_ms, context);
}

int pindown_remote_writev(struct pindown_remote *remote, const struct pindown_block *blocks,
                          size_t count, int timeout_ms, void *context)
{
    struct pd_access access = {.remote = remote, .blocks = blocks, .block_count = count};
    return run(&access, PINDOWN_OP_WRITE, timeout_ms, context);
}

int pindown_remote_read(struct pindown_remote *remote, uint64_t offset, void *buf, size_t len,
                        int timeout_ms, void *context)
{
    const struct pindown_block block = {offset, buf, len};
    return pindown_remote_readv(remote, &block, 1, timeout_ms, context);
}

int pindown_remote_write(struct pindown_remote *remote, uint64_t offset, const void *buf,
                         size_t len, int timeout_ms, void *context)
{
    const struct pindown_block block = {offset, (void *)buf, len};
    return pindown_remote_writev(remote, &block, 1, timeout_ms, context);
}

int pindown_remote_flush(struct pindown_remote *remote, uint64_t offset, uint64_t len,
                         enum pindown_flush kind, int timeout_ms, void *context)
{
    const struct pindown_block block = {offset, NULL, len};
    struct pd_access access = {.remote = remote, .blocks = &block, .block_count = 1, .value = kind};
    return run(&access, PINDOWN_OP_FLUSH, timeout_ms, context);
}

int pindown_remote_commit(struct pindown_remote *remote, uint64_t offset, uint64_t value,
                          int timeout_ms, void *context)
{
    const struct pindown_block block = {offset, NULL, sizeof value};
    struct pd_access access = {
        .remote = remote, .blocks = &block, .block_count = 1, .value = value};
    return run(&access, PINDOWN_OP_COMMIT, timeout_ms, context);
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
