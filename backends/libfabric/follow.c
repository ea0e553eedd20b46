/* SPDX-License-Identifier: MIT */
/* Watches a range before libfabric registers it, so that its first registration can be cached. */
#include "import.h"
#include "ranges.h"
#include "tables.h"

#include <pindown/libfabric.h>

#include <errno.h>

static void before(struct pd_ofi_registration *registration)
{
    const bool wanted = registration->on_host && pd_ofi_import_running();
    registration->note = pd_ofi_ranges_before_call(registration->range.iov_base,
                                                   wanted ? registration->range.iov_len : 0);
}

static void after(const struct pd_ofi_registration *registration, const struct fid_mr *mr)
{
    (void)mr;
    pd_ofi_ranges_after_call(registration->note);
}

int pindown_libfabric_follow(struct fid_fabric *fabric)
{
    static const struct pd_ofi_observer observer = {before, after};
    if (!fabric)
        return pindown_fail(-EINVAL, "the fabric is NULL");
    const int error = pd_ofi_tables_follow(fabric, &observer);
    if (!error)
        return 0;
    return pindown_fail(error, "%s",
                        error == -ENOMEM ? "no memory to follow a fabric"
                                         : "the fabric's operations have an unknown size");
}
