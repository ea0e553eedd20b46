/* SPDX-License-Identifier: MIT */
/*
 * Stands between the backend and the real libibverbs, to see what is asked, to force failures, and
 * to give the answers of other devices and older kernels. With all fields zero it changes nothing.
 */
#ifndef TESTS_VERBS_SHIM_H
#define TESTS_VERBS_SHIM_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum shim_call { SHIM_QUERY, SHIM_REGISTER, SHIM_DEREGISTER, SHIM_CALLOC, SHIM_MMAP, SHIM_MADVISE };

struct shim {
    _Atomic unsigned last_access; /* of the last registration that was tried */
    _Atomic int regions, most_regions, registrations;
    struct ibv_mr *_Atomic last_region;

    int (*fault)(enum shim_call call); /* 0, or a positive errno to fail with */
    bool silent;                       /* a failed registration leaves errno alone */
    bool minus_one;                    /* a failed deregistration returns -1 and sets errno */
    unsigned refused_access;           /* bits that make a registration fail */

    /* Soft-RoCE takes no dma-buf. With this, any file that can be mapped is taken as one. */
    bool maps_dmabuf;
    _Atomic int dmabuf_tries;

    uint64_t max_mr_size;
    int max_mr;
    enum { PAGING_REAL, PAGING_ABSENT, PAGING_PRETENDED } paging;
    bool force_fork_status;
    enum ibv_fork_status fork_status;
};

extern struct shim shim;

/* Device queries are inline, and go through the context's own table. */
void shim_attach(struct ibv_context *context);

#endif
