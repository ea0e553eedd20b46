/* SPDX-License-Identifier: MIT */
/* Memory regions, with libibverbs' ways of failing turned into pindown's. */
#ifndef PD_VERBS_REGION_H
#define PD_VERBS_REGION_H

#include <infiniband/verbs.h>

/* A negative errno from a result that should be a positive one, but is -1 in some drivers. */
int pd_verbs_error(int result);

const char *pd_verbs_device_name(const struct ibv_pd *pd);

/* The bytes to register. With a descriptor, they lie at that offset in its dma-buf. */
struct pd_verbs_range {
    void *addr;
    size_t len;
    int fd; /* or -1 */
    uint64_t offset;
};

/* access holds IBV_ACCESS bits. */
int pd_verbs_register(struct ibv_pd *pd, struct pd_verbs_range range, unsigned access,
                      struct ibv_mr **mr);
int pd_verbs_deregister(struct ibv_mr *mr);

/*
 * Deregisters a region that no cache knows and would retry, so it tries twice. An error leaks it.
 */
int pd_verbs_discard(struct ibv_mr *mr);

#endif
