/* SPDX-License-Identifier: MIT */
/* The io_uring device: it sees what a fixed-buffer write puts in a pipe. */
#include "device.h"

#include <pindown/uring.h>

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct uring_device {
    struct device device;
    pthread_mutex_t lock; /* guards the ring's queues and the pipe */
    struct io_uring ring;
    int pipe[2];
};

/* Returns the number of bytes that reached the pipe. */
static int write_fixed(struct uring_device *self, int buf_index, const void *addr, size_t len)
{
    io_uring_prep_write_fixed(io_uring_get_sqe(&self->ring), self->pipe[1], addr, (unsigned)len, 0,
                              buf_index);
    struct io_uring_cqe *cqe;
    int result;
    do {
        result = io_uring_submit(&self->ring);
        if (result >= 0)
            result = io_uring_wait_cqe(&self->ring, &cqe);
    } while (result == -EINTR);
    if (result < 0)
        return result;
    result = cqe->res;
    io_uring_cqe_seen(&self->ring, cqe);
    return result;
}

static int read_through_ring(struct device *device, const struct pindown_ref *ref, const void *addr,
                             size_t len, void *out)
{
    struct uring_device *const self = (struct uring_device *)device;
    pthread_mutex_lock(&self->lock);
    const int written = write_fixed(self, pindown_uring_buf_index(ref), addr, len);
    const ssize_t got = written > 0 ? read(self->pipe[0], out, (size_t)written) : 0;
    pthread_mutex_unlock(&self->lock);
    if (written < 0)
        return pindown_fail(written, "a fixed-buffer write failed: %s", strerror(-written));
    if (got != (ssize_t)len)
        return pindown_fail(-EIO, "a fixed-buffer write moved %zd of %zu bytes", got, len);
    return 0;
}

static int close_ring(struct device *device)
{
    struct uring_device *const self = (struct uring_device *)device;
    const int error = pindown_close(device->cache);
    if (error)
        return error;
    io_uring_queue_exit(&self->ring);
    close(self->pipe[0]);
    close(self->pipe[1]);
    free(self);
    return 0;
}

static int open_ring(struct uring_device *self)
{
    int error = io_uring_queue_init(2, &self->ring, 0);
    if (error)
        return pindown_fail(-ENODEV, "cannot set up an io_uring: %s", strerror(-error));
    /* Older kernels hand a write to a blocking pipe to another thread. */
    if (pipe2(self->pipe, O_CLOEXEC | O_NONBLOCK) == 0)
        return 0;
    error = -errno;
    io_uring_queue_exit(&self->ring);
    return pindown_fail(error, "cannot make a pipe: %s", strerror(-error));
}

int device_open_uring(const char *name, const struct pindown_options *options,
                      struct device **device)
{
    (void)name;
    struct uring_device *const self = malloc(sizeof *self);
    if (!self)
        return pindown_fail(-ENOMEM, "no memory for an io_uring");
    *self = (struct uring_device){
        .device = {.read = read_through_ring, .close = close_ring},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    int error = open_ring(self);
    if (error) {
        free(self);
        return error;
    }
    error = pindown_uring_open(&self->ring, NULL, options, &self->device.cache);
    if (error) {
        close_ring(&self->device);
        return error == -EOPNOTSUPP || error == -EPERM ? -ENODEV : error;
    }
    *device = &self->device;
    return 0;
}
