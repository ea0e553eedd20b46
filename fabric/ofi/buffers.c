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

/*
 * The pool unmaps a buffer of more than half a slab as soon as it is freed, and its registration is
 * lost. So large buffers have one size, and are kept here.
 */
static size_t size_for(size_t len)
{
    enum { HALF_A_SLAB = 128 << 10 };
    return len > HALF_A_SLAB ? PD_STAGING_SIZE : len;
}

static void *take_spare(struct pd_ofi *ofi)
{
    void *const buffer = ofi->spare_staging;
    ofi->spare_staging = *(void **)buffer;
    ofi->staging_spare -= PD_STAGING_SIZE;
    return buffer;
}

/* A user may hold as much as is left, so that one that stalls leaves half to the others. */
void *pd_staging_take(struct pd_ofi *ofi, size_t len, size_t *held)
{
    const size_t size = size_for(len);
    if (*held && ofi->staging_in_use + *held >= ofi->traits->staging)
        return NULL;
    void *const buffer =
        size == PD_STAGING_SIZE && ofi->spare_staging ? take_spare(ofi) : pd_ofi_alloc(ofi, size);
    if (buffer) {
        ofi->staging_in_use += size;
        *held += size;
    }
    return buffer;
}

void pd_staging_give(struct pd_ofi *ofi, void *buffer, size_t len, size_t *held)
{
    const size_t size = size_for(len);
    if (!buffer)
        return;
    ofi->staging_in_use -= size;
    *held -= size;
    if (size < PD_STAGING_SIZE ||
        ofi->staging_in_use + ofi->staging_spare >= ofi->traits->staging) {
        pd_ofi_free(ofi, buffer);
        return;
    }
    *(void **)buffer = ofi->spare_staging;
    ofi->spare_staging = buffer;
    ofi->staging_spare += size;
}

void pd_staging_free_spares(struct pd_ofi *ofi)
{
    while (ofi->spare_staging)
        pd_ofi_free(ofi, take_spare(ofi));
}
