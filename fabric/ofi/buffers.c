/* SPDX-License-Identifier: MIT */
/* Buffers that a NIC may pin come from the pool, so that no forked child loses part of its heap. */
#include "ofi.h"

#include <stdlib.h>

void *pd_ofi_alloc(struct pd_ofi *ofi, size_t len)
{
    void *buffer = NULL;
    if (!ofi->traits->pins)
        return malloc(len);
    return pindown_pool_alloc(ofi->pool, len, &buffer) == 0 ? buffer : NULL;
}

void pd_ofi_free(struct pd_ofi *ofi, void *buffer)
{
    if (ofi->traits->pins)
        pindown_pool_free(ofi->pool, buffer);
    else
        free(buffer);
}
