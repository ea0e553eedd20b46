/* SPDX-License-Identifier: MIT */
/* A libibverbs that pins nothing, for what Soft-RoCE cannot do and for calls that must fail. */
#include "verbs_newer.h"

#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_reg_mr

static uint32_t next_key = 1;

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)qp, (void)wr, (void)bad;
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    static struct ibv_context context = {.ops.post_recv = post_receive};
    (void)device;
    return &context;
}

int ibv_close_device(struct ibv_context *context)
{
    (void)context;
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
    (void)iova, (void)access;
    const uint32_t key = next_key++;
    struct ibv_mr *const mr = length ? malloc(sizeof *mr) : NULL;
    if (mr)
        *mr = (struct ibv_mr){pd->context, pd, addr, length, .lkey = key, .rkey = 0x4200 + key};
    else
        errno = EDOM;
    return mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    (void)fd;
    return ibv_reg_mr_iova2(pd, (void *)offset, length, iova, (unsigned)access);
}

/* These have other names in C, since a newer header declares them with types of its own. */
struct ibv_mr *reg_mr_ex(struct ibv_pd *pd,
                         struct mr_attributes *attributes) __asm__("ibv_reg_mr_ex");
struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, void *buf, void *addr, size_t length,
                          int access) __asm__("ibv_reg_buf_mr");

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_attributes *attributes)
{
    return ibv_reg_mr(pd, attributes->addr, attributes->length, attributes->access);
}

struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, void *buf, void *addr, size_t length, int access)
{
    (void)buf;
    return ibv_reg_mr(pd, addr, length, access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                 int access)
{
    (void)pd, (void)addr, (void)access;
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION && !length)
        return IBV_REREG_MR_ERR_INPUT;
    mr->lkey = next_key++;
    return 0;
}

/* A region with a handle stands for one that a memory window is bound to. */
int ibv_dereg_mr(struct ibv_mr *mr)
{
    if (mr->handle)
        return EBUSY;
    free(mr);
    return 0;
}
