/* SPDX-License-Identifier: MIT */
#include "report.h"

#include <errno.h>
#include <pindown/pindown.h>
#include <rdma/fi_errno.h>
#include <string.h>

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

int pd_ofi_write_struct(const char *what, const void *from, size_t from_size, void *to)
{
    const size_t size = to ? *(const size_t *)to : 0;
    if (size < sizeof size || size > 4096)
        return pindown_fail(-EINVAL, "%s is NULL, or its size is not set", what);
    const size_t known = size < from_size ? size : from_size;
    memcpy((char *)to + sizeof size, (const char *)from + sizeof size, known - sizeof size);
    memset((char *)to + known, 0, size - known);
    return 0;
}
