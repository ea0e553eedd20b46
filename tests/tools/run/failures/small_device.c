/* SPDX-License-Identifier: MIT */
#include "small_device.h"

#include <stdlib.h>

static int refusal;

void small_device_refuse(int error)
{
    refusal = error;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    static struct ibv_context context;
    context.device = device;
    return &context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    (void)context;
    *device_attr =
        (struct ibv_device_attr){.max_mr = SMALL_MAX_MR, .max_mr_size = SMALL_MAX_MR_SIZE};
    return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    static uint32_t keys;
    (void)iova, (void)access;
    struct ibv_mr *const mr = refusal ? NULL : malloc(sizeof *mr);
    if (mr)
        *mr = (struct ibv_mr){pd->context, pd, addr, length, .lkey = ++keys};
    errno = refusal;
    return mr;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    (void)fd;
    return ibv_reg_mr_iova2(pd, (void *)offset, length, iova, (unsigned)access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                 int access)
{
    (void)mr, (void)flags, (void)pd, (void)addr, (void)length, (void)access;
    errno = refusal;
    return refusal ? IBV_REREG_MR_ERR_CMD : 0;
}
