/* SPDX-License-Identifier: MIT */
/* Buffers that a NIC may pin come from the pool, so that no forked child loses part of its heap. */
#include "base/wire.h"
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

/* A user may hold as many as are left, so that one that stalls leaves half to the others. */
void *pd_staging_take(struct pd_ofi *ofi, unsigned *held)
{
    if (*held && ofi->staging_in_use + *held >= ofi->traits->staging)
        return NULL;
    void *buffer = ofi->spare_staging;
    if (buffer)
        ofi->spare_staging = *(void **)buffer;
    else if (!(buffer = pd_ofi_alloc(ofi, PD_STAGING_SIZE)))
        return NULL;
    ofi->staging_in_use++;
    ++*held;
    return buffer;
}

/* The pool would unmap so large a buffer at once, and its registration would be lost. */
void pd_staging_give(struct pd_ofi *ofi, unsigned *held, void *buffer)
{
    if (!buffer)
        return;
    --*held;
    if (ofi->staging_in_use-- > ofi->traits->staging) {
        pd_ofi_free(ofi, buffer);
        return;
    }
    *(void **)buffer = ofi->spare_staging;
    ofi->spare_staging = buffer;
}

void pd_staging_free_spares(struct pd_ofi *ofi)
{
    for (void *buffer; (buffer = ofi->spare_staging);) {
        ofi->spare_staging = *(void **)buffer;
        pd_ofi_free(ofi, buffer);
    }
}
