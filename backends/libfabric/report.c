/* SPDX-License-Identifier: MIT */
#include "report.h"

#include <errno.h>
#include <pindown/pindown.h>
#include <rdma/fi_errno.h>

static int to_errno(int code)
{
    if (code < FI_ERRNO_OFFSET)
        return code;
    switch (code) {
    case FI_ENOKEY:
        return ENOSPC;
    case FI_EBADFLAGS:
    case FI_EDOMAIN:
        return EINVAL;
    default:
        return EIO;
    }
}

int pd_ofi_fail(int result, const char *call)
{
    const int code = result < 0 ? -result : result;
    return pindown_fail(-to_errno(code), "%s: %s", call, fi_strerror(code));
}
