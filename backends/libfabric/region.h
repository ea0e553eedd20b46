/* SPDX-License-Identifier: MIT */
/* One registration with a domain, under any mr_mode. */
#ifndef PD_OFI_REGION_H
#define PD_OFI_REGION_H

#include "traits.h"

#include <pindown/libfabric.h>
#include <stdbool.h>

/* Fixed once the cache is open. */
struct pd_ofi_domain {
    struct fid_domain *domain;
    struct pindown_libfabric_options options;
    int mr_mode; /* in the bits of libfabric 1.5 and later */
    size_t key_size;
    struct pd_ofi_traits traits;
    uint64_t refused;    /* the access bits that the device cannot do, and will not register */
    bool hmem;           /* the domain has FI_HMEM */
    bool provider_cache; /* registrations pass through a cache of the provider's */
    bool monitored;      /* pindown is known to be the monitor of that cache */
    bool fork_marks;     /* a child lacks registered pages */
    struct pindown_libfabric_info of_cache; /* in its first domain: what holds for all */
};

struct pd_ofi_region {
    struct fid_mr *mr;
    uintptr_t start;
    uint64_t base; /* the peer's address of start */
    size_t raw_size;
    uint8_t raw_key[];
};

int pd_ofi_register(const struct pd_ofi_domain *domain, const struct pindown_request *req,
                    struct pd_ofi_region **region);

/* After an error the region still exists, and the call may be repeated. */
int pd_ofi_deregister(const struct pd_ofi_domain *domain, struct pd_ofi_region *region);

#endif
