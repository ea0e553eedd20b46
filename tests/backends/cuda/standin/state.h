/* SPDX-License-Identifier: MIT */
/* What the parts of the stand-in share. */
#ifndef TESTS_CUDA_STATE_H
#define TESTS_CUDA_STATE_H

#include "standin.h"

#include <pthread.h>

#define MODE_MEMBER(name) bool name;
extern struct modes {
    STANDIN_MODES(MODE_MEMBER)
} mode;

struct CUctx_st {
    int device;
    _Atomic int users;
    _Atomic unsigned flags;
};
extern struct CUctx_st contexts[STANDIN_GPUS];
/* NULL if this thread has none. */
CUcontext current_context(void);
void wait_for_kernel(void);

/* It guards all that follows, as the driver's own does. */
extern pthread_mutex_t driver_lock;

enum { GRANULES = 1 << 14, SMALL = 512, SMALLS = GRANULE / SMALL };
enum source { FREE, MALLOCED, PACKED, RESERVED, POOLED, MANAGED, GRAPH };

/* Physical memory. It has ended when it has no user, and is free when it has no hold either. */
struct block {
    int fd, device;
    size_t len;
    uint64_t id;
    unsigned users, holds;
};

struct granule {
    enum source source;
    CUdeviceptr range, mapping;
    size_t range_len, mapping_len;
    struct block *block; /* NULL if it is not mapped */
    uint64_t range_id, id;
    uint64_t *packed_ids; /* of the small allocations in it; 0 where there is none */
    bool synchronizes;
};
extern CUdeviceptr device_base;
extern struct granule granules[GRANULES];
extern uint64_t last_id;

/* NULL for an address that is not a GPU's. */
static inline struct granule *granule_at(CUdeviceptr addr)
{
    return device_base && (addr - device_base) / GRANULE < GRANULES
               ? &granules[(addr - device_base) / GRANULE]
               : NULL;
}

struct pinned {
    char *addr;
    size_t len;
    uint64_t id; /* 0 once it is freed */
    bool registered;
};
const struct pinned *pinned_at(CUdeviceptr addr);

void reserve_addresses(void);
void free_all_of(int device);

#endif
