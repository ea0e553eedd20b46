/* SPDX-License-Identifier: MIT */
/* The device of port.h, on verbs. */
#include "loopback.h"
#include "port.h"
#include "subject.h"

#include <stdlib.h>

struct port {
    struct loopback loop;
    struct ibv_mr *landing;
    uint64_t value;
};

struct port *port_open(void)
{
    struct port *const port = calloc(1, sizeof *port);
    REQUIRE(port);
    if (loopback_open(getenv("PINDOWN_TEST_DEVICE"), &port->loop) != 0)
        subject_skip(loopback_error());
    port->landing = ibv_reg_mr(port->loop.far.pd, &port->value, sizeof port->value,
                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    REQUIRE(port->landing);
    return port;
}

uintptr_t port_register(struct port *port, void *addr, size_t len)
{
    const struct ibv_mr *const mr =
        ibv_reg_mr(port->loop.near.pd, addr, len, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(mr);
    return (uintptr_t)mr;
}

void port_deregister(struct port *port, uintptr_t key)
{
    (void)port;
    REQUIRE(ibv_dereg_mr((struct ibv_mr *)key) == 0);
}

uint64_t port_read(struct port *port, uintptr_t key, const void *addr)
{
    const struct ibv_mr *const mr = (const struct ibv_mr *)key;
    REQUIRE(loopback_transfer(&port->loop.near, IBV_WR_RDMA_WRITE, addr, mr->lkey, &port->value,
                              port->landing->rkey, sizeof port->value) == 0);
    return port->value;
}
