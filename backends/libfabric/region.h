/* SPDX-License-Identifier: MIT */
/* One registration with a domain, under any mr_mode. */
#ifndef PD_OFI_REGION_H
#define PD_OFI_REGION_H

#include <pindown/libfabric.h>
#include <stdbool.h>

/* FI_MR_DMABUF, which older headers lack, though the library may have it. */
#define PD_OFI_MR_DMABUF (UINT64_C(1) << 40)

/* Fixed once the cache is open. */
struct pd_ofi_domain {
    struct fid_domain *domain;
    struct pindown_libfabric_options options;
    int mr_mode; /* in the bits of libfabric 1.5 and later */
    size_t key_size;
    /* The remote rights that the provider adds for FI_SEND, FI_RECV and FI_READ. */
    uint32_t by_send, by_recv, by_read;
    bool verbs;          /* the provider is verbs, or a layer over it */
    bool pins_nothing;   /* the provider is tcp, which copies with the CPU */
    bool hmem;           /* the domain has FI_HMEM */
    bool close_frees;    /* a failed fi_close() has freed the region all the same */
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
