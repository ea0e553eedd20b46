/* SPDX-License-Identifier: MIT */
#include "libfabric_keys.h"

#include "../../../backends/libfabric/tables.h"
#include "offers.h"

/* rxm registers in the domain below it, and returns the same key. */
static _Thread_local unsigned depth __attribute__((tls_model("initial-exec")));

static void before(struct pd_ofi_registration *registration)
{
    (void)registration;
    depth++;
}

static void after(const struct pd_ofi_registration *registration, const struct fid_mr *mr)
{
    const struct iovec range = registration->range;
    if (--depth == 0 && mr && mr->key <= UINT32_MAX && range.iov_len)
        offers_check_returned(CALL_FI_MR_REG, (uint32_t)mr->key,
                              (struct span){(uintptr_t)range.iov_base, range.iov_len});
}

void libfabric_keys_follow(struct fid_fabric *fabric)
{
    static const struct pd_ofi_observer observer = {before, after};
    pd_ofi_tables_follow(fabric, &observer);
}
