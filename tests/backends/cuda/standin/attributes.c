/* SPDX-License-Identifier: MIT */
/* What the stand-in says of an address. */
#include "state.h"

#include <stdatomic.h>
#include <string.h>

#define A(name) CU_POINTER_ATTRIBUTE_##name

enum { NAMES = A(MEMORY_BLOCK_ID) + 1, IDS_OF_SELF_TEST = 25 };

static uint64_t buffer_id(const struct granule *granule)
{
    if (granule->source == RESERVED && (mode.id_of_reservation || !granule->block))
        return granule->range_id;
    if (granule->source == POOLED && mode.id_of_pool)
        return UINT32_MAX;
    return granule->source == MALLOCED && mode.malloc_id_reused ? granule->range : granule->id;
}

static void describe_device(const struct granule *granule, CUdeviceptr addr, uint64_t value[NAMES])
{
    const bool packed = granule->source == PACKED;
    const uint64_t id = packed ? granule->packed_ids[addr % GRANULE / SMALL] : buffer_id(granule);
    if (!id || addr - granule->range >= granule->range_len)
        return;
    const bool pooled = granule->source == POOLED && !mode.pool_looks_malloced;
    const bool malloced =
        packed || granule->source == MALLOCED || (granule->source == POOLED && !pooled);
    value[A(MEMORY_TYPE)] = CU_MEMORYTYPE_DEVICE;
    value[A(BUFFER_ID)] = id;
    value[A(RANGE_START_ADDR)] = packed ? addr / SMALL * SMALL : granule->range;
    value[A(RANGE_SIZE)] = packed ? SMALL : granule->range_len;
    if (!granule->block)
        return;
    CUcontext context = &contexts[granule->block->device];
    value[A(MAPPED)] = true;
    value[A(CONTEXT)] = malloced ? (uintptr_t)context : 0;
    value[A(DEVICE_ORDINAL)] = (uint64_t)context->device;
    value[A(IS_MANAGED)] = granule->source == MANAGED;
    value[A(IS_LEGACY_CUDA_IPC_CAPABLE)] = malloced;
    value[A(MEMPOOL_HANDLE)] = pooled ? (uintptr_t)context : 0;
    value[A(MEMORY_BLOCK_ID)] = mode.no_block_id ? 0 : granule->block->id;
    if (mode.ids_run_out && granule->source == RESERVED && granule->id > IDS_OF_SELF_TEST)
        value[A(BUFFER_ID)] = value[A(MEMORY_BLOCK_ID)] = UINT32_MAX;
    if (mode.no_mapping)
        return;
    value[A(MAPPING_BASE_ADDR)] = mode.mappings_merge ? granule->range : granule->mapping;
    value[A(MAPPING_SIZE)] = mode.mappings_merge ? granule->range_len : granule->mapping_len;
}

static void describe(CUdeviceptr addr, uint64_t value[NAMES])
{
    pthread_mutex_lock(&driver_lock);
    atomic_store_explicit(&standin.queries,
                          atomic_load_explicit(&standin.queries, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    const struct granule *const granule = granule_at(addr);
    const struct pinned *const pinned = granule ? NULL : pinned_at(addr);
    if (granule)
        describe_device(granule, addr, value);
    if (pinned) {
        value[A(MEMORY_TYPE)] = CU_MEMORYTYPE_HOST;
        value[A(BUFFER_ID)] = pinned->id;
        value[A(RANGE_START_ADDR)] = (uintptr_t)pinned->addr;
        value[A(RANGE_SIZE)] = pinned->len;
        value[A(MAPPED)] = true;
    }
    pthread_mutex_unlock(&driver_lock);
}

static bool is_narrow(CUpointer_attribute name)
{
    return name == A(MEMORY_TYPE) || name == A(IS_MANAGED) || name == A(DEVICE_ORDINAL) ||
           name == A(IS_LEGACY_CUDA_IPC_CAPABLE) || name == A(MAPPED);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): cuda.h declares it so. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **places,
                                CUdeviceptr addr)
{
    if (!standin.initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (mode.needs_context && !current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    uint64_t value[NAMES] = {0};
    if (!mode.silent_without_context || current_context())
        describe(addr, value);
    for (unsigned i = 0; i < count; i++) {
        if ((int)names[i] >= (mode.refuses_undocumented ? A(MAPPING_SIZE) : NAMES))
            return CUDA_ERROR_INVALID_VALUE;
        if (is_narrow(names[i]))
            memcpy(places[i], &value[names[i]], sizeof(unsigned));
        else if (value[names[i]])
            memcpy(places[i], &value[names[i]], sizeof(uint64_t));
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *place, CUpointer_attribute name, CUdeviceptr addr)
{
    uint64_t value[NAMES] = {0};
    describe(addr, value);
    if (!value[A(MEMORY_TYPE)] || (int)name >= NAMES)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(place, &value[name], is_narrow(name) ? sizeof(unsigned) : sizeof(uint64_t));
    return CUDA_SUCCESS;
}

/* UCX's hooks need this one. */
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *len, CUdeviceptr addr)
{
    uint64_t value[NAMES] = {0};
    describe(addr, value);
    if (base)
        *base = value[A(RANGE_START_ADDR)];
    if (len)
        *len = value[A(RANGE_SIZE)];
    return value[A(MEMORY_TYPE)] ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute name, CUdeviceptr addr)
{
    pthread_mutex_lock(&driver_lock);
    struct granule *const granule = granule_at(addr);
    const bool supported =
        name == A(SYNC_MEMOPS) && granule && granule->block && granule->source != RESERVED;
    if (supported)
        granule_at(granule->range)->synchronizes = *(const unsigned *)value;
    pthread_mutex_unlock(&driver_lock);
    return supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

bool standin_synchronizes(const void *addr)
{
    const struct granule *const granule = granule_at((uintptr_t)addr);
    return granule_at(granule->range)->synchronizes ||
           contexts[granule->block->device].flags & CU_CTX_SYNC_MEMOPS;
}
