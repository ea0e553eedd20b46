/* SPDX-License-Identifier: MIT */
/* The device of port.h, on io_uring. */
#include "port.h"
#include "subject.h"

#include <liburing.h>
#include <stdlib.h>
#include <unistd.h>

enum { SLOTS = 8 };

struct port {
    struct io_uring ring;
    int pipe[2];
    unsigned next;
};

struct port *port_open(void)
{
    struct port *const port = calloc(1, sizeof *port);
    REQUIRE(port && pipe(port->pipe) == 0);
    if (io_uring_queue_init(4, &port->ring, 0) != 0 ||
        io_uring_register_buffers_sparse(&port->ring, SLOTS) != 0)
        subject_skip("io_uring cannot register buffers here");
    return port;
}

static void set_slot(struct port *port, unsigned slot, struct iovec buffer)
{
    REQUIRE(io_uring_register_buffers_update_tag(&port->ring, slot, &buffer, NULL, 1) == 1);
}

uintptr_t port_register(struct port *port, void *addr, size_t len)
{
    const unsigned slot = port->next++ % SLOTS;
    set_slot(port, slot, (struct iovec){addr, len});
    return slot;
}

void port_deregister(struct port *port, uintptr_t key)
{
    set_slot(port, (unsigned)key, (struct iovec){NULL, 0});
}

uint64_t port_read(struct port *port, uintptr_t key, const void *addr)
{
    uint64_t value;
    struct io_uring_cqe *done;
    io_uring_prep_write_fixed(io_uring_get_sqe(&port->ring), port->pipe[1], addr, sizeof value, 0,
                              (int)key);
    REQUIRE(io_uring_submit(&port->ring) == 1 && io_uring_wait_cqe(&port->ring, &done) == 0);
    REQUIRE(done->res == sizeof value);
    io_uring_cqe_seen(&port->ring, done);
    REQUIRE(read(port->pipe[0], &value, sizeof value) == sizeof value);
    return value;
}
