/* SPDX-License-Identifier: MIT */
/*
 * The two calls that change a ring's buffer table. Each returns a negative errno on failure. They
 * go through liburing if it has them, so that "pindown run" sees them.
 */
#ifndef PD_URING_REGISTER_H
#define PD_URING_REGISTER_H

#include <pindown/uring.h>

#include <errno.h>
#include <liburing.h>
#include <stdint.h>
#include <unistd.h>

#ifdef IORING_SETUP_SINGLE_ISSUER /* liburing 2.3 */

static inline int register_empty_table(struct io_uring *ring, uint32_t slots)
{
    return io_uring_register_buffers_sparse(ring, slots);
}

static inline int update_slot(struct io_uring *ring, uint32_t slot, const struct iovec *buffer)
{
    const struct io_uring_rsrc_update2 update = {
        .offset = slot, .data = (uintptr_t)buffer, .nr = 1};
    /* liburing prefers a registered ring descriptor, which only one thread can use. */
    return ring->ring_fd < 0
               ? io_uring_register_buffers_update_tag(ring, slot, buffer, NULL, 1)
               : io_uring_register((unsigned)ring->ring_fd, IORING_REGISTER_BUFFERS_UPDATE, &update,
                                   sizeof update);
}

#else

#define IORING_SETUP_SINGLE_ISSUER (1U << 12)
enum { NR_IO_URING_REGISTER = 427, REGISTER_BUFFERS_UPDATE = 16 };

/* A kernel that cannot update a table refuses an empty buffer. */
static inline int register_empty_table(struct io_uring *ring, uint32_t slots)
{
    static struct iovec empty[PINDOWN_URING_MAX_SLOTS];
    const int error = io_uring_register_buffers(ring, empty, slots);
    return error == -EFAULT ? -EINVAL : error;
}

static inline int update_slot(struct io_uring *ring, uint32_t slot, const struct iovec *buffer)
{
    const struct {
        uint32_t offset, reserved;
        uint64_t data, tags;
        uint32_t count, reserved_too;
    } update = {.offset = slot, .data = (uintptr_t)buffer, .count = 1};
    const long result = syscall(NR_IO_URING_REGISTER, ring->ring_fd, REGISTER_BUFFERS_UPDATE,
                                &update, sizeof update);
    return result < 0 ? -errno : 0;
}

#endif

#endif
