/* SPDX-License-Identifier: MIT */
/* The numbers here are those of cuda.h, which the build does not need. */
#include "gpu_driver.h"

#include "interpose.h"

enum { MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8, RANGE_START = 11, RANGE_SIZE = 12 };
enum { DEVICE_MEMORY = 2 };

/* 0 if the driver is absent, is not initialized, or does not know the address. */
static uint64_t attribute(int name, uint64_t addr)
{
    static struct interposed entry = {.name = "cuPointerGetAttribute"};
    int (*const get)(void *value, int name, uint64_t addr) = interpose_real(&entry);
    uint64_t value = 0; /* the driver writes from 1 to 8 bytes, and its hosts are little-endian */
    return get && get(&value, name, addr) == 0 ? value : 0;
}

enum gpu_kind gpu_kind_of(uint64_t addr)
{
    const uint64_t type = attribute(MEMORY_TYPE, addr);
    if (type && attribute(IS_MANAGED, addr))
        return GPU_MANAGED;
    return type == DEVICE_MEMORY ? GPU_DEVICE : GPU_NONE;
}

uint64_t gpu_allocation_id(uint64_t addr)
{
    return gpu_kind_of(addr) == GPU_DEVICE ? attribute(BUFFER_ID, addr) : 0;
}

struct span gpu_allocation_at(uint64_t addr)
{
    return (struct span){addr,
                         attribute(RANGE_START, addr) == addr ? attribute(RANGE_SIZE, addr) : 0};
}
