/* SPDX-License-Identifier: MIT */
/* An io_uring that pins pages and reads through its pins, for engine.py. It knows no pindown. */
#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

struct io_uring *ring_open(unsigned slots);
void ring_close(struct io_uring *ring);
int ring_set(struct io_uring *ring, unsigned slot, void *addr, size_t len);
int ring_write(struct io_uring *ring, int slot, const void *addr, unsigned len, int fd);

struct io_uring *ring_open(unsigned slots)
{
    struct io_uring *const ring = malloc(sizeof *ring);
    if (ring && io_uring_queue_init(2, ring, 0) == 0) {
        if (io_uring_register_buffers_sparse(ring, slots) == 0)
            return ring;
        io_uring_queue_exit(ring);
    }
    free(ring);
    return NULL;
}

void ring_close(struct io_uring *ring)
{
    io_uring_queue_exit(ring);
    free(ring);
}

/* NULL empties the slot. */
int ring_set(struct io_uring *ring, unsigned slot, void *addr, size_t len)
{
    return io_uring_register_buffers_update_tag(ring, slot, &(struct iovec){addr, len}, NULL, 1);
}

/* Writes from the slot's pages to the start of a file. */
int ring_write(struct io_uring *ring, int slot, const void *addr, unsigned len, int fd)
{
    struct io_uring_cqe *done = NULL;
    io_uring_prep_write_fixed(io_uring_get_sqe(ring), fd, addr, len, 0, slot);
    int result = io_uring_submit(ring);
    if (result < 0)
        return result;
    while ((result = io_uring_wait_cqe(ring, &done)) == -EINTR)
        continue;
    if (result < 0)
        return result;
    result = done->res;
    io_uring_cqe_seen(ring, done);
    return result;
}
