/* SPDX-License-Identifier: MIT */
/* Wraps the functions that libibverbs exports. verbs_post.c handles posting. */
#include "../../common/now.h"
#include "failures/explain.h"
#include "gpu_driver.h"
#include "interpose.h"
#include "record.h"
#include "regions.h"
#include "session.h"
#include "verbs_cache/access.h"
#include "verbs_newer.h"
#include "verbs_post.h"

#include <errno.h>

static struct region_name name_of(const struct ibv_mr *mr)
{
    return (struct region_name){(uintptr_t)mr->context, mr->lkey};
}

static void *missing(void)
{
    errno = ENOSYS;
    return NULL;
}

static bool lets_peers_write(unsigned access)
{
    return access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
}

static bool lets_peers_in(unsigned access)
{
    return lets_peers_write(access) || access & IBV_ACCESS_REMOTE_READ;
}

static void add_region(enum call call, const struct ibv_mr *mr, struct span range, uint64_t iova,
                       unsigned access, uint64_t ns)
{
    if (call == CALL_REG_DMABUF_MR)
        range.addr = iova; /* by convention, the address at which the program knows the buffer */
    regions_add(&(struct registration){
        .name = name_of(mr),
        .range = range,
        .device_addr = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
        .domain = (uintptr_t)mr->pd,
        .access = access,
        .site = record_site(call),
        .remote_key = mr->rkey,
        .remote_access = lets_peers_in(access),
        .on_demand = access & IBV_ACCESS_ON_DEMAND,
        .gpu_id = gpu_allocation_id(range.addr),
        .remote_write = lets_peers_write(access),
        .unpinned = access & IBV_ACCESS_ON_DEMAND || call == CALL_REG_DMABUF_MR,
        .cached_by =
            call == CALL_REG_MR && iova == range.addr ? cache_mode_for(access) : CACHE_NONE,
        .ns = ns,
    });
}

/* The state of a call that registers memory. */
struct attempt {
    enum call call;
    struct span range;
    uint64_t iova;
    unsigned access;
    bool traced;
    uint64_t began;
    struct dmabuf_place dmabuf;
};

static struct attempt begin(enum call call, const void *addr, size_t length, uint64_t iova,
                            unsigned access)
{
    const bool traced = session_enter();
    return (struct attempt){call,   {(uintptr_t)addr, length}, iova, access, traced, cli_now_ns(),
                            {-1, 0}};
}

static struct ibv_mr *finish(const struct attempt *attempt, const struct ibv_pd *pd,
                             struct ibv_mr *mr)
{
    const int error = errno;
    const uint64_t ns = cli_now_ns() - attempt->began;
    if (attempt->traced && mr) {
        verbs_follow_context(mr->context);
        add_region(attempt->call, mr, attempt->range, attempt->iova, attempt->access, ns);
    } else if (attempt->traced) {
        regions_add_failure(ns);
        explain_verbs(&(struct verbs_request){attempt->call, pd->context, attempt->range,
                                              attempt->access, attempt->dmabuf},
                      error);
    }
    session_leave();
    errno = error;
    return mr;
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr, struct ibv_pd *pd, void *addr, size_t length, int access)
{
    if (!REAL(ibv_reg_mr))
        return missing();
    const struct attempt attempt =
        begin(CALL_REG_MR, addr, length, (uintptr_t)addr, (unsigned)access);
    return finish(&attempt, pd, REAL(ibv_reg_mr)(pd, addr, length, access));
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr_iova, struct ibv_pd *pd, void *addr, size_t length,
          uint64_t iova, int access)
{
    if (!REAL(ibv_reg_mr_iova))
        return missing();
    const struct attempt attempt = begin(CALL_REG_MR, addr, length, iova, (unsigned)access);
    return finish(&attempt, pd, REAL(ibv_reg_mr_iova)(pd, addr, length, iova, access));
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr_iova2, struct ibv_pd *pd, void *addr, size_t length,
          uint64_t iova, unsigned access)
{
    if (!REAL(ibv_reg_mr_iova2))
        return missing();
    const struct attempt attempt = begin(CALL_REG_MR, addr, length, iova, access);
    return finish(&attempt, pd, REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access));
}

INTERPOSE(struct ibv_mr *, ibv_reg_dmabuf_mr, struct ibv_pd *pd, uint64_t offset, size_t length,
          uint64_t iova, int fd, int access)
{
    if (!REAL(ibv_reg_dmabuf_mr))
        return missing();
    struct attempt attempt = begin(CALL_REG_DMABUF_MR, NULL, length, iova, (unsigned)access);
    attempt.dmabuf = (struct dmabuf_place){fd, offset};
    return finish(&attempt, pd, REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access));
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr_ex, struct ibv_pd *pd, struct mr_attributes *attributes)
{
    if (!REAL(ibv_reg_mr_ex))
        return missing();
    const uint64_t given = attributes->given;
    const void *const addr = given & GIVEN_ADDR ? attributes->addr : NULL;
    struct attempt attempt = begin(
        given & GIVEN_FD ? CALL_REG_DMABUF_MR : CALL_REG_MR, addr, attributes->length,
        given & GIVEN_IOVA ? attributes->iova : (uintptr_t)addr, (unsigned)attributes->access);
    if (given & GIVEN_FD)
        attempt.dmabuf = (struct dmabuf_place){attributes->fd, attributes->fd_offset};
    return finish(&attempt, pd, REAL(ibv_reg_mr_ex)(pd, attributes));
}

INTERPOSE(struct ibv_mr *, ibv_reg_buf_mr, struct ibv_pd *pd, void *buf, void *addr, size_t length,
          int access)
{
    if (!REAL(ibv_reg_buf_mr))
        return missing();
    const struct attempt attempt =
        begin(CALL_REG_MR, addr, length, (uintptr_t)addr, (unsigned)access);
    return finish(&attempt, pd, REAL(ibv_reg_buf_mr)(pd, buf, addr, length, access));
}

static void note_rereg(struct region *old, const struct ibv_mr *mr, int flags, struct span range,
                       unsigned access, uint64_t ns)
{
    const struct registration *const was = region_registration(old);
    if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
        access = was->access;
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        regions_finish(old);
        add_region(CALL_REREG_MR, mr, range, range.addr, access, ns);
        return;
    }
    /* The device keeps the same pages, so what has gone stale stays stale. */
    struct registration now = *was;
    now.name = name_of(mr);
    now.domain = (uintptr_t)mr->pd;
    now.access = access;
    now.remote_key = mr->rkey;
    now.remote_access = lets_peers_in(access);
    now.remote_write = lets_peers_write(access);
    regions_put_back_changed(old, &now);
    record_count(COUNT_REGISTER_NS, (int64_t)ns);
}

INTERPOSE(int, ibv_rereg_mr, struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
          size_t length, int access)
{
    if (!REAL(ibv_rereg_mr)) {
        errno = ENOSYS;
        return IBV_REREG_MR_ERR_INPUT;
    }
    struct region *const old = session_enter() ? regions_take(name_of(mr)) : NULL;
    const uint64_t began = cli_now_ns();
    const int result = REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
    const int error = errno;
    const uint64_t ns = cli_now_ns() - began;
    if (old && (result == 0 || result == IBV_REREG_MR_ERR_DO_FORK_OLD)) {
        note_rereg(old, mr, flags, (struct span){(uintptr_t)addr, length}, (unsigned)access, ns);
    } else if (old) {
        const struct registration *const was = region_registration(old);
        const struct verbs_request request = {
            CALL_REREG_MR,
            mr->context,
            flags & IBV_REREG_MR_CHANGE_TRANSLATION ? (struct span){(uintptr_t)addr, length}
                                                    : was->range,
            flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : was->access,
            {-1, 0}};
        regions_put_back(old);
        regions_add_failure(ns);
        explain_verbs(&request, error);
    }
    session_leave();
    errno = error;
    return result;
}

INTERPOSE(int, ibv_dereg_mr, struct ibv_mr *mr)
{
    if (!REAL(ibv_dereg_mr))
        return ENOSYS;
    struct region *const region = session_enter() ? regions_take(name_of(mr)) : NULL;
    const uint64_t began = cli_now_ns();
    const int result = REAL(ibv_dereg_mr)(mr);
    const int error = errno;
    if (region)
        record_count(COUNT_DEREGISTER_NS, (int64_t)(cli_now_ns() - began));
    if (result == 0)
        regions_finish(region);
    else
        regions_put_back(region);
    session_leave();
    errno = error;
    return result;
}

/* However a program opens a device, it must allocate a protection domain before it can post. */
INTERPOSE(struct ibv_pd *, ibv_alloc_pd, struct ibv_context *context)
{
    if (!REAL(ibv_alloc_pd))
        return missing();
    if (session_start())
        verbs_follow_context(context);
    return REAL(ibv_alloc_pd)(context);
}

INTERPOSE(int, ibv_close_device, struct ibv_context *context)
{
    if (!REAL(ibv_close_device)) {
        errno = ENOSYS;
        return -1;
    }
    if (session_start())
        regions_finish_owner((uintptr_t)context, false);
    return REAL(ibv_close_device)(context);
}

INTERPOSE(struct ibv_qp_ex *, ibv_qp_to_qp_ex, struct ibv_qp *qp)
{
    if (!REAL(ibv_qp_to_qp_ex))
        return missing();
    struct ibv_qp_ex *const extended = REAL(ibv_qp_to_qp_ex)(qp);
    if (extended && session_start())
        verbs_follow_qp(extended);
    return extended;
}
