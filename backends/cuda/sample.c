/* SPDX-License-Identifier: MIT */
#include "sample.h"

static CUmemAllocationProp properties_of(const struct pd_cuda_sample *sample)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = sample->location};
    int capable = 0;
    PD_CU(cuDeviceGetAttribute, &capable,
          CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, sample->location.id);
    properties.allocFlags.gpuDirectRDMACapable = capable != 0;
    return properties;
}

int pd_cuda_map(const struct pd_cuda_sample *sample, CUdeviceptr addr,
                CUmemGenericAllocationHandle handle)
{
    const CUmemAccessDesc access = {sample->location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int error = PD_CU_TRY(cuMemMap, addr, sample->granule, 0, handle, 0);
    if (!error && (error = PD_CU_TRY(cuMemSetAccess, addr, sample->granule, &access, 1)))
        PD_CU(cuMemUnmap, addr, sample->granule);
    return error;
}

static int unmap(struct pd_cuda_sample *sample, unsigned index)
{
    const bool mapped = sample->mapped[index];
    sample->mapped[index] = false;
    return mapped ? PD_CU_TRY(cuMemUnmap, sample->addr + index * sample->granule, sample->granule)
                  : 0;
}

/* The old block has ended before the new one is made, so a driver that reuses its id will. */
int pd_cuda_sample_remap(struct pd_cuda_sample *sample, unsigned index)
{
    const CUmemAllocationProp properties = properties_of(sample);
    CUmemGenericAllocationHandle handle = 0;
    int error = unmap(sample, index);
    if (!error)
        error = PD_CU_TRY(cuMemCreate, &handle, sample->granule, &properties, 0);
    if (error)
        return error;
    error = pd_cuda_map(sample, sample->addr + index * sample->granule, handle);
    sample->mapped[index] = !error;
    PD_CU(cuMemRelease, handle);
    return error;
}

static int allocate(struct pd_cuda_sample *sample)
{
    int error = 0;
    void *host = NULL;
    switch (sample->source) {
    case PD_CUDA_MAPPED:
        for (unsigned i = 0; i < sample->mappings && !error; i++)
            error = pd_cuda_sample_remap(sample, i);
        return error;
    case PD_CUDA_POOL:
        error = PD_CU_TRY(cuMemAllocFromPoolAsync, &sample->addr, sample->len, sample->pool,
                          sample->stream);
        sample->allocated = !error;
        return error ? error : PD_CU_TRY(cuStreamSynchronize, sample->stream);
    case PD_CUDA_PINNED:
        error = PD_CU_TRY(cuMemHostAlloc, &host, sample->len, 0);
        sample->addr = (uintptr_t)host;
        break;
    case PD_CUDA_MANAGED:
        error = PD_CU_TRY(cuMemAllocManaged, &sample->addr, sample->len, CU_MEM_ATTACH_GLOBAL);
        break;
    default:
        error = PD_CU_TRY(cuMemAlloc, &sample->addr, sample->len);
    }
    sample->allocated = !error;
    return error;
}

int pd_cuda_sample_free(struct pd_cuda_sample *sample)
{
    int error = 0;
    for (unsigned i = 0; i < sample->mappings && !error; i++)
        error = unmap(sample, i);
    if (!sample->allocated)
        return error;
    sample->allocated = false;
    if (sample->source == PD_CUDA_PINNED)
        return PD_CU_TRY(cuMemFreeHost, (void *)(uintptr_t)sample->addr);
    if (sample->source != PD_CUDA_POOL)
        return PD_CU_TRY(cuMemFree, sample->addr);
    error = PD_CU_TRY(cuMemFreeAsync, sample->addr, sample->stream);
    if (!error)
        error = PD_CU_TRY(cuStreamSynchronize, sample->stream);
    return error ? error : PD_CU_TRY(cuMemPoolTrimTo, sample->pool, 0);
}

int pd_cuda_sample_replace(struct pd_cuda_sample *sample)
{
    const int error = pd_cuda_sample_free(sample);
    return error ? error : allocate(sample);
}

static int reserve(struct pd_cuda_sample *sample)
{
    const CUmemAllocationProp properties = properties_of(sample);
    const int error = PD_CU_TRY(cuMemGetAllocationGranularity, &sample->granule, &properties,
                                CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    sample->len = sample->mappings * sample->granule;
    return error ? error : PD_CU_TRY(cuMemAddressReserve, &sample->addr, sample->len, 0, 0, 0);
}

static int make_pool(struct pd_cuda_sample *sample)
{
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = sample->location};
    const int error = PD_CU_TRY(cuMemPoolCreate, &sample->pool, &properties);
    return error ? error : PD_CU_TRY(cuStreamCreate, &sample->stream, CU_STREAM_NON_BLOCKING);
}

int pd_cuda_sample_open(struct pd_cuda_sample *sample)
{
    CUdevice device = 0;
    int error = PD_CU_TRY(cuCtxGetDevice, &device);
    sample->location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    if (!error && sample->source == PD_CUDA_MAPPED)
        error = reserve(sample);
    if (!error && sample->source == PD_CUDA_POOL)
        error = make_pool(sample);
    return error ? error : allocate(sample);
}

void pd_cuda_sample_close(struct pd_cuda_sample *sample)
{
    pd_cuda_sample_free(sample);
    if (sample->source == PD_CUDA_MAPPED && sample->addr)
        PD_CU(cuMemAddressFree, sample->addr, sample->len);
    if (sample->stream)
        PD_CU(cuStreamDestroy, sample->stream);
    if (sample->pool)
        PD_CU(cuMemPoolDestroy, sample->pool);
}
