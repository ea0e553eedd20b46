/* SPDX-License-Identifier: MIT */
/*
 * Two reliable queue pairs on one port of an RDMA device, connected to each other, and each in a
 * protection domain of its own. Nothing leaves the machine, and no memory is registered. Calls
 * return 0 or a negative errno, and loopback_error() names the cause. One thread at a time.
 */
#ifndef CHECK_LOOPBACK_H
#define CHECK_LOOPBACK_H

#include <infiniband/verbs.h>

enum { LOOPBACK_DEPTH = 64, LOOPBACK_SGES = 2 };

struct loopback_end {
    struct ibv_pd *pd;
    struct ibv_cq *cq; /* for both queues */
    struct ibv_qp *qp;
};

struct loopback {
    struct ibv_context *context;
    struct loopback_end near, far;
    struct ibv_ah_attr path;
    enum ibv_mtu mtu;
};

/* A NULL name takes the first device. -ENODEV if there is none, or it cannot be used this way. */
int loopback_open(const char *name, struct loopback *loop);
void loopback_close(struct loopback *loop);

/* Connects a new reliable queue pair to the one with that number on this port, in any process. */
int loopback_connect(const struct loopback *loop, struct ibv_qp *qp, uint32_t peer);

/* A failed transfer breaks the connection. This makes new queue pairs in the same domains. */
int loopback_reconnect(struct loopback *loop);

/*
 * Waits for the end's next completion. -EACCES: the other end refused the remote key, range or
 * right. -EPERM: this end refused its own. -ETIMEDOUT or -EIO otherwise.
 */
int loopback_wait(struct loopback_end *end);

/* One RDMA write or read, or a fetch-and-add of 1, from start to completion. */
int loopback_transfer(struct loopback_end *end, enum ibv_wr_opcode opcode, const void *local,
                      uint32_t lkey, const void *remote, uint32_t rkey, uint32_t len);

/* Why this thread's last call failed. */
const char *loopback_error(void);

#endif
