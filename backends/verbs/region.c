/* SPDX-License-Identifier: MIT */
#include "region.h"

#include <errno.h>
#include <pindown/pindown.h>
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

int pd_verbs_register(struct ibv_pd *pd, void *addr, size_t len, unsigned access,
                      struct ibv_mr **mr)
{
    /* The manual promises only NULL, and an old errno could pass for "evict and try again". */
    errno = 0;
    struct ibv_mr *const made = ibv_reg_mr(pd, addr, len, access);
    if (!made)
        return explain(pd, len, access, pd_verbs_error(-1));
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
