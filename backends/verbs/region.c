/* SPDX-License-Identifier: MIT */
#include "region.h"

#include <errno.h>
#include <pindown/pindown.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>

int pd_verbs_error(int result)
{
    if (result == -1)
        return errno > 0 ? -errno : -EIO;
    return result > 0 ? -result : result;
}

const char *pd_verbs_device_name(const struct ibv_pd *pd)
{
    return ibv_get_device_name(pd->context->device);
}

static int explain(const struct ibv_pd *pd, size_t len, unsigned access, int error)
{
    pindown_fail(error, "%s: ibv_reg_mr of %zu bytes: %s", pd_verbs_device_name(pd), len,
                 strerror(-error));
    struct rlimit limit;
    if ((error == -ENOMEM || error == -EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return pindown_fail(error, "%s; RLIMIT_MEMLOCK (ulimit -l) is %ju KiB",
                            pindown_last_error(), (uintmax_t)limit.rlim_cur / 1024);
    if (error == -EFAULT && (access & IBV_ACCESS_LOCAL_WRITE))
        return pindown_fail(error,
                            "%s; read-only memory and shared mappings of disk files cannot be "
                            "registered for writing",
                            pindown_last_error());
    return error;
}

static int explain_dmabuf(const struct ibv_pd *pd, int error)
{
    const bool lacking = error == -EOPNOTSUPP || error == -EPROTONOSUPPORT;
    return pindown_fail(error, "%s: ibv_reg_dmabuf_mr: %s", pd_verbs_device_name(pd),
                        lacking
                            ? "the NIC's driver has no dma-buf support, or Linux is older than 5.12"
                            : strerror(-error));
}

int pd_verbs_register(struct ibv_pd *pd, struct pd_verbs_range range, unsigned access,
                      struct ibv_mr **mr)
{
    /* The manual promises only NULL, and an old errno could pass for "evict and try again". */
    errno = 0;
    struct ibv_mr *const made =
        range.fd < 0 ? ibv_reg_mr(pd, range.addr, range.len, access)
                     : ibv_reg_dmabuf_mr(pd, range.offset, range.len, (uintptr_t)range.addr,
                                         range.fd, (int)access);
    if (!made)
        return range.fd < 0 ? explain(pd, range.len, access, pd_verbs_error(-1))
                            : explain_dmabuf(pd, pd_verbs_error(-1));
    *mr = made;
    return 0;
}

int pd_verbs_deregister(struct ibv_mr *mr)
{
    const char *const device = pd_verbs_device_name(mr->pd);
    errno = 0;
    const int error = pd_verbs_error(ibv_dereg_mr(mr));
    return error ? pindown_fail(error, "%s: ibv_dereg_mr: %s", device, strerror(-error)) : 0;
}

int pd_verbs_discard(struct ibv_mr *mr)
{
    return pd_verbs_deregister(mr) == 0 ? 0 : pd_verbs_deregister(mr);
}
