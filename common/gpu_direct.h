/* SPDX-License-Identifier: MIT */
/* The two ways in which a NIC can register a device's memory, for the backends that have both. */
#ifndef PD_COMMON_GPU_DIRECT_H
#define PD_COMMON_GPU_DIRECT_H

#include <pindown/adapter.h>

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

/* Each returns 0 or a negative errno, with a message. */
struct pd_gpu_direct {
    int (*by_dmabuf)(void *ctx, int fd, uint64_t offset);
    int (*by_address)(void *ctx);
    void *ctx;
};

static inline bool pd_has_peer_memory(void)
{
    return access("/sys/module/nvidia_peermem", F_OK) == 0 ||
           access("/sys/kernel/mm/memory_peers", F_OK) == 0;
}

static inline bool pd_may_mean_full(int error)
{
    return error == -ENOMEM || error == -ENOSPC || error == -EAGAIN || error == -EFAULT ||
           error == -EIO;
}

/* Registers the memory of a pin as a dma-buf, or failing that by its address, as peer memory. */
static inline int pd_register_gpu_direct(const struct pindown_request *req,
                                         struct pd_gpu_direct ways)
{
    const struct pindown_memory *const memory = pindown_pin_memory(req);
    const bool dmabuf_only = memory->flags & PINDOWN_MEMORY_DMABUF_ONLY;
    int fd = -1;
    uint64_t offset = 0;
    int first = pindown_pin_dmabuf(req, &fd, &offset);
    if (first == -ENOENT && !dmabuf_only)
        return ways.by_address(ways.ctx);
    if (!first) {
        first = ways.by_dmabuf(ways.ctx, fd, offset);
        close(fd);
    }
    if (!first || dmabuf_only)
        return first;

    char cause[200];
    snprintf(cause, sizeof cause, "%.199s", pindown_last_error());
    const int second = ways.by_address(ways.ctx);
    if (!second)
        return 0;
    /* With no such driver, -EFAULT does not mean that the GPU is full, so nothing is evicted. */
    if (second == -EFAULT && !pd_has_peer_memory())
        return pindown_fail(
            pd_may_mean_full(first) ? first : -EOPNOTSUPP,
            "as a dma-buf: %s; and no peer-memory driver, such as nvidia-peermem, is loaded",
            cause);
    return pindown_fail(pd_may_mean_full(first) ? first : second,
                        "as a dma-buf: %s; as peer memory: %s", cause, pindown_last_error());
}

#endif
