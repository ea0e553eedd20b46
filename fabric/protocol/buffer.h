/* SPDX-License-Identifier: MIT */
/* Checks a buffer that a caller has given. */
#ifndef FABRIC_BUFFER_H
#define FABRIC_BUFFER_H

#include "base/gpu.h"
#include "protocol.h"

/* It refuses a GPU's buffer that the CPU would have to copy. f may be NULL. */
static inline int pd_buffer_check(const struct pindown_fabric *f, const void *buf, size_t len,
                                  size_t max, bool *on_gpu)
{
    if (len > max)
        return pindown_fail(-EMSGSIZE, "%zu bytes are more than the limit of %zu", len, max);
    if (len && (!buf || !pd_in_bounds((uintptr_t)buf, len, UINTPTR_MAX)))
        return pindown_fail(-EINVAL, "the buffer is NULL, or wraps around");
    *on_gpu = f && len && pd_is_gpu_buffer(buf);
    if (*on_gpu && !f->ofi.traits->reaches_gpus)
        return pd_refuse_gpu_buffer(buf, "tcp would have to copy it");
    if (*on_gpu && len <= PINDOWN_MAX_INJECT)
        return pd_refuse_gpu_buffer(buf, "up to PINDOWN_MAX_INJECT bytes are always copied");
    return 0;
}

#endif
