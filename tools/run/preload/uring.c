/* SPDX-License-Identifier: MIT */
/* Wraps liburing: records buffers as they are registered, and checks entries at submission. */
#include "../../common/now.h"
#include "checks.h"
#include "failures/explain.h"
#include "interpose.h"
#include "program_memory.h"
#include "record.h"
#include "regions.h"
#include "session.h"

#include <errno.h>
#include <liburing.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/uio.h>

/* The kernel's numbers for what is newer than the oldest liburing that this builds with. */
enum { OP_URING_CMD = 46, OP_SEND_ZC, OP_SENDMSG_ZC, OP_READV_FIXED = 60, OP_WRITEV_FIXED };
enum { SEND_FIXED_BUFFER = 1 << 2, COMMAND_FIXED_BUFFER = 1 << 0, SETUP_WIDE_ENTRIES = 1 << 10 };
enum { REGISTER_TABLE = 15, UPDATE_TABLE };

/* These are the first fields of struct io_uring_rsrc_register and io_uring_rsrc_update2. */
struct new_table {
    uint32_t nr, flags;
    uint64_t reserved, data;
};

struct table_update {
    uint32_t offset, reserved;
    uint64_t data, tags;
    uint32_t nr;
};

/*
 * A ring is known by its descriptor, since a struct io_uring may be moved, or by its entries'
 * address if it has no descriptor. Neither can equal the address of a verbs context.
 */
static uintptr_t owner_of(const struct io_uring *ring)
{
    return ring->ring_fd >= 0 ? (uintptr_t)ring->ring_fd : (uintptr_t)ring->sq.sqes;
}

/* The state of a call that changes a ring's table of buffers. */
struct change {
    uintptr_t owner;
    bool traced;
    uint64_t began;
};

static struct change begin(uintptr_t owner)
{
    const bool traced = session_enter();
    return (struct change){owner, traced, cli_now_ns()};
}

static void set_buffers(enum call call, uintptr_t owner, unsigned first,
                        const struct iovec *buffers, unsigned count, uint64_t ns)
{
    unsigned filled = 0;
    for (unsigned i = 0; buffers && i < count; i++)
        filled += buffers[i].iov_len != 0;
    const uint32_t site = filled ? record_site(call) : 0;
    if (!filled && call == CALL_UPDATE_BUFFERS)
        record_count(COUNT_DEREGISTER_NS, (int64_t)ns);
    for (unsigned i = 0; buffers && i < count; i++) {
        const struct region_name name = {owner, first + i};
        const struct span range = {(uintptr_t)buffers[i].iov_base, buffers[i].iov_len};
        regions_finish(regions_take(name));
        if (range.len)
            regions_add(&(struct registration){.name = name,
                                               .range = range,
                                               .device_addr = range.addr,
                                               .domain = owner,
                                               .site = site,
                                               .ns = ns / filled});
    }
}

/* An update returns how many buffers it set; a whole new table returns 0. */
static int finish(const struct change *change, enum call call, unsigned first,
                  const struct iovec *buffers, unsigned count, int result)
{
    const int error = errno;
    const uint64_t ns = cli_now_ns() - change->began;
    if (change->traced && result < 0) {
        regions_add_failure(ns);
    } else if (change->traced && call == CALL_UPDATE_BUFFERS) {
        set_buffers(call, change->owner, first, buffers, (unsigned)result, ns);
    } else if (change->traced) {
        /* Regions that this owner still has belong to an earlier ring that close() ended. */
        regions_finish_owner(change->owner, true);
        set_buffers(call, change->owner, 0, buffers, count, ns);
    }
    if (change->traced && (result < 0 || (call == CALL_UPDATE_BUFFERS && (unsigned)result < count)))
        explain_uring(&(struct uring_request){call, change->owner, first, buffers, count}, result);
    session_leave();
    errno = error;
    return result;
}

static int finish_unregister(const struct change *change, int result)
{
    const int error = errno;
    if (change->traced && result == 0) {
        record_count(COUNT_DEREGISTER_NS, (int64_t)(cli_now_ns() - change->began));
        regions_finish_owner(change->owner, true);
    }
    session_leave();
    errno = error;
    return result;
}

INTERPOSE(int, io_uring_register_buffers, struct io_uring *ring, const struct iovec *buffers,
          unsigned count)
{
    const struct change change = begin(owner_of(ring));
    return finish(&change, CALL_REGISTER_BUFFERS, 0, buffers, count,
                  CALL_REAL(io_uring_register_buffers, ring, buffers, count));
}

INTERPOSE(int, io_uring_register_buffers_tags, struct io_uring *ring, const struct iovec *buffers,
          const __u64 *tags, unsigned count)
{
    const struct change change = begin(owner_of(ring));
    return finish(&change, CALL_REGISTER_BUFFERS, 0, buffers, count,
                  CALL_REAL(io_uring_register_buffers_tags, ring, buffers, tags, count));
}

INTERPOSE(int, io_uring_register_buffers_sparse, struct io_uring *ring, unsigned count)
{
    const struct change change = begin(owner_of(ring));
    return finish(&change, CALL_REGISTER_BUFFERS, 0, NULL, count,
                  CALL_REAL(io_uring_register_buffers_sparse, ring, count));
}

INTERPOSE(int, io_uring_register_buffers_update_tag, struct io_uring *ring, unsigned first,
          const struct iovec *buffers, const __u64 *tags, unsigned count)
{
    const struct change change = begin(owner_of(ring));
    return finish(
        &change, CALL_UPDATE_BUFFERS, first, buffers, count,
        CALL_REAL(io_uring_register_buffers_update_tag, ring, first, buffers, tags, count));
}

INTERPOSE(int, io_uring_unregister_buffers, struct io_uring *ring)
{
    const struct change change = begin(owner_of(ring));
    return finish_unregister(&change, CALL_REAL(io_uring_unregister_buffers, ring));
}

INTERPOSE(int, io_uring_register, unsigned fd, unsigned opcode, const void *arg, unsigned count)
{
    const struct change change = begin(fd);
    const int result = CALL_REAL(io_uring_register, fd, opcode, arg, count);
    struct new_table table = {0};
    struct table_update update = {0};
    if (opcode == REGISTER_TABLE)
        copy_argument(&table, arg, sizeof table, result);
    if (opcode == UPDATE_TABLE)
        copy_argument(&update, arg, sizeof update, result);
    switch (opcode) {
    case IORING_REGISTER_BUFFERS:
        return finish(&change, CALL_REGISTER_BUFFERS, 0, arg, count, result);
    case REGISTER_TABLE:
        return finish(&change, CALL_REGISTER_BUFFERS, 0, (void *)table.data, table.nr, result);
    case UPDATE_TABLE:
        return finish(&change, CALL_UPDATE_BUFFERS, update.offset, (void *)update.data, update.nr,
                      result);
    case IORING_UNREGISTER_BUFFERS:
        return finish_unregister(&change, result);
    default:
        session_leave();
        return result;
    }
}

INTERPOSE(void, io_uring_queue_exit, struct io_uring *ring)
{
    /* The regions end first, since another thread can be given the descriptor once it is closed. */
    if (session_start())
        regions_finish_owner(owner_of(ring), true);
    if (REAL(io_uring_queue_exit))
        REAL(io_uring_queue_exit)(ring);
}

static void check_vector(enum call call, struct region_name name, uint64_t vector, size_t count,
                         enum outcome *outcome)
{
    for (size_t i = 0; i < count && i < IOV_MAX; i++) {
        struct iovec part;
        if (!copy_from_program(&part, vector + i * sizeof part, sizeof part)) {
            *outcome = *outcome == OUTCOME_STALE ? OUTCOME_STALE : OUTCOME_UNCHECKED;
            return;
        }
        check_use(call, name, (struct span){(uintptr_t)part.iov_base, part.iov_len}, outcome);
    }
}

static bool uses_fixed_buffer(const struct io_uring_sqe *sqe)
{
    switch (sqe->opcode) {
    case IORING_OP_READ_FIXED:
    case IORING_OP_WRITE_FIXED:
    case OP_READV_FIXED:
    case OP_WRITEV_FIXED:
        return true;
    case OP_SEND_ZC:
    case OP_SENDMSG_ZC:
        return sqe->ioprio & SEND_FIXED_BUFFER;
    case OP_URING_CMD:
        return sqe->rw_flags & COMMAND_FIXED_BUFFER;
    default:
        return false;
    }
}

static enum outcome check_entry(const struct io_uring_sqe *sqe, struct region_name name)
{
    const struct span bytes = {sqe->addr, sqe->len};
    enum outcome outcome = OUTCOME_EXEMPT;
    struct msghdr message;
    switch (sqe->opcode) {
    case IORING_OP_READ_FIXED:
        check_use(CALL_READ_FIXED, name, bytes, &outcome);
        return outcome;
    case IORING_OP_WRITE_FIXED:
        check_use(CALL_WRITE_FIXED, name, bytes, &outcome);
        return outcome;
    case OP_SEND_ZC:
        check_use(CALL_SEND_ZC, name, bytes, &outcome);
        return outcome;
    case OP_READV_FIXED:
        check_vector(CALL_READV_FIXED, name, sqe->addr, sqe->len, &outcome);
        return outcome;
    case OP_WRITEV_FIXED:
        check_vector(CALL_WRITEV_FIXED, name, sqe->addr, sqe->len, &outcome);
        return outcome;
    case OP_SENDMSG_ZC:
        if (!copy_from_program(&message, sqe->addr, sizeof message))
            return OUTCOME_UNCHECKED;
        check_vector(CALL_SENDMSG_ZC, name, (uintptr_t)message.msg_iov, message.msg_iovlen,
                     &outcome);
        return outcome;
    default: /* a driver's command, whose layout is its own */
        return OUTCOME_UNCHECKED;
    }
}

/* Checks the entries that were prepared since the last submission. */
static void check_prepared(const struct io_uring *ring)
{
    if (!session_start())
        return;
    const int error = errno;
    const struct io_uring_sq *const queue = &ring->sq;
    const unsigned shift = ring->flags & SETUP_WIDE_ENTRIES ? 1 : 0;
    for (unsigned at = queue->sqe_head; at != queue->sqe_tail; at++) {
        const struct io_uring_sqe *const sqe = &queue->sqes[(at & *queue->kring_mask) << shift];
        if (uses_fixed_buffer(sqe))
            count_operation(check_entry(sqe, (struct region_name){owner_of(ring), sqe->buf_index}));
    }
    errno = error;
}

INTERPOSE(int, io_uring_submit, struct io_uring *ring)
{
    check_prepared(ring);
    return CALL_REAL(io_uring_submit, ring);
}

INTERPOSE(int, io_uring_submit_and_get_events, struct io_uring *ring)
{
    check_prepared(ring);
    return CALL_REAL(io_uring_submit_and_get_events, ring);
}

INTERPOSE(int, io_uring_submit_and_wait, struct io_uring *ring, unsigned count)
{
    check_prepared(ring);
    return CALL_REAL(io_uring_submit_and_wait, ring, count);
}

INTERPOSE(int, io_uring_submit_and_wait_timeout, struct io_uring *ring, struct io_uring_cqe **cqe,
          unsigned count, struct __kernel_timespec *timeout, sigset_t *mask)
{
    check_prepared(ring);
    return CALL_REAL(io_uring_submit_and_wait_timeout, ring, cqe, count, timeout, mask);
}

INTERPOSE(int, io_uring_submit_and_wait_min_timeout, struct io_uring *ring,
          struct io_uring_cqe **cqe, unsigned count, struct __kernel_timespec *timeout,
          unsigned least, sigset_t *mask)
{
    check_prepared(ring);
    return CALL_REAL(io_uring_submit_and_wait_min_timeout, ring, cqe, count, timeout, least, mask);
}

INTERPOSE(int, io_uring_submit_and_wait_reg, struct io_uring *ring, struct io_uring_cqe **cqe,
          unsigned count, int index)
{
    check_prepared(ring);
    return CALL_REAL(io_uring_submit_and_wait_reg, ring, cqe, count, index);
}
