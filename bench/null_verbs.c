/* SPDX-License-Identifier: MIT */
/* A libibverbs whose device does nothing, so that a time is all pindown's. */
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>

#undef ibv_reg_mr

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    (void)qp, (void)wr, (void)bad;
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    static struct ibv_device own = {.name = "null"};
    static struct ibv_context context = {&own, .ops.post_send = post_send};
    (void)device;
    return &context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    (void)context;
    *device_attr = (struct ibv_device_attr){.max_mr_size = UINT64_MAX};
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    static struct ibv_pd pd;
    pd.context = context;
    return &pd;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    static _Atomic uint32_t keys = 0x1000;
    (void)iova, (void)access;
    const uint32_t key = keys++;
    struct ibv_mr *const mr = calloc(2, sizeof *mr); /* libibverbs keeps more behind it */
    if (mr)
        *mr = (struct ibv_mr){pd->context, pd, addr, length, .lkey = key, .rkey = key};
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    free(mr);
    return 0;
}
