/* SPDX-License-Identifier: MIT */
/* Sees the registrations in a fabric's domains. The tracer of pindown run has a copy of this too.
 */
#ifndef PD_OFI_TABLES_H
#define PD_OFI_TABLES_H

#include <rdma/fi_domain.h>
#include <stdbool.h>

/* FI_MR_DMABUF, which older headers lack, though the library may have it. */
#define PD_OFI_MR_DMABUF (UINT64_C(1) << 40)

struct pd_ofi_registration {
    struct iovec range; /* empty unless the call names one range by its address */
    bool on_host;
    uint64_t note; /* the observer's own */
};

/* These bracket each call, without libfabric's lock. mr is NULL if the call failed. */
struct pd_ofi_observer {
    void (*before)(struct pd_ofi_registration *registration);
    void (*after)(const struct pd_ofi_registration *registration, const struct fid_mr *mr);
};

/* Follows the domains that are opened from now on. -EOPNOTSUPP for a table of unknown size, or
 * -ENOMEM. */
int pd_ofi_tables_follow(struct fid_fabric *fabric, const struct pd_ofi_observer *observer);

#endif
