/* SPDX-License-Identifier: MIT */
/* The verbs device: it sees what an RDMA transfer over a loopback connection delivers. */
#include "device_verbs.h"
#include "loopback.h"

#include <pindown/pool.h>
#include <pindown/verbs.h>

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct verbs_device {
    struct device device;
    pthread_mutex_t lock; /* guards the connection and the inbox */
    struct loopback loop;
    struct pindown_pool *pool;
    void *inbox; /* where the far end receives the bytes */
    struct ibv_mr *inbox_mr;
};

static int read_at_peer(struct device *device, const struct pindown_ref *ref, const void *addr,
                        size_t len, void *out)
{
    struct verbs_device *const self = (struct verbs_device *)device;
    const struct ibv_mr *const mr = pindown_verbs_mr(ref);
    pthread_mutex_lock(&self->lock);
    const int error = device->access & PINDOWN_REMOTE_READ
                          ? loopback_transfer(&self->loop.far, IBV_WR_RDMA_READ, self->inbox,
                                              self->inbox_mr->lkey, addr, mr->rkey, (uint32_t)len)
                          : loopback_transfer(&self->loop.near, IBV_WR_RDMA_WRITE, addr, mr->lkey,
                                              self->inbox, self->inbox_mr->rkey, (uint32_t)len);
    if (!error)
        memcpy(out, self->inbox, len);
    pthread_mutex_unlock(&self->lock);
    return error ? pindown_fail(error, "%s", loopback_error()) : 0;
}

static int close_verbs(struct device *device)
{
    struct verbs_device *const self = (struct verbs_device *)device;
    const int error = pindown_close(device->cache);
    if (error)
        return error;
    if (self->inbox_mr)
        ibv_dereg_mr(self->inbox_mr);
    pindown_pool_close(self->pool);
    loopback_close(&self->loop);
    free(self);
    return 0;
}

static int set_up(struct verbs_device *self, const char *name,
                  const struct pindown_options *options)
{
    if (loopback_open(name, &self->loop) != 0)
        return pindown_fail(-ENODEV, "%s", loopback_error());
    int error = pindown_verbs_open(self->loop.near.pd, NULL, options, &self->device.cache);
    if (error)
        return error == -EPERM ? -ENODEV : error;
    if ((error = pindown_pool_open(NULL, &self->pool)) ||
        (error = pindown_pool_alloc(self->pool, DEVICE_MAX_READ, &self->inbox)))
        return error;
    self->inbox_mr = ibv_reg_mr(self->loop.far.pd, self->inbox, DEVICE_MAX_READ,
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!self->inbox_mr)
        return pindown_fail(-ENODEV, "cannot register a page: %s", strerror(errno));
    return 0;
}

static int open_for(unsigned access, const char *name, const struct pindown_options *options,
                    struct device **device)
{
    struct verbs_device *const self = malloc(sizeof *self);
    if (!self)
        return pindown_fail(-ENOMEM, "no memory for an RDMA connection");
    *self = (struct verbs_device){
        .device = {.access = access, .read = read_at_peer, .close = close_verbs},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    const int error = set_up(self, name, options);
    if (error) {
        close_verbs(&self->device);
        return error;
    }
    *device = &self->device;
    return 0;
}

int device_open_verbs(const char *name, const struct pindown_options *options,
                      struct device **device)
{
    return open_for(0, name, options, device);
}

int device_open_verbs_remote(const char *name, const struct pindown_options *options,
                             struct device **device)
{
    return open_for(PINDOWN_REMOTE_READ, name, options, device);
}
