/* SPDX-License-Identifier: MIT */
#include "query.h"

#include <errno.h>
#include <stdatomic.h>

/* They order nothing. */
static atomic_bool seen_running, inherited, silent_without_context;

/*
 * The driver writes from 1 to 8 bytes of each value, whatever its manual says, or none at all. So
 * each is a word of zeros; NVIDIA's hosts are all little-endian.
 */
union value {
    uint64_t wide;
    uint32_t narrow; /* to read all of a word that was just written in part would stall the CPU */
};

enum {
    TYPE,
    ORDINAL,
    BUFFER_ID,
    RANGE_START,
    RANGE_SIZE,
    DOCUMENTED,
    BLOCK_ID = DOCUMENTED,
    MAPPING_START,
    MAPPING_SIZE,
    ATTRIBUTES
};

const CUpointer_attribute pd_cuda_ids[PD_CUDA_IDS] = {
    [PD_CUDA_BUFFER_ID] = CU_POINTER_ATTRIBUTE_BUFFER_ID,
    [PD_CUDA_BLOCK_ID] = CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID,
    [PD_CUDA_PLACE] = CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
};

static const CUpointer_attribute attributes[ATTRIBUTES] = {
    [TYPE] = CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    [ORDINAL] = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    [BUFFER_ID] = CU_POINTER_ATTRIBUTE_BUFFER_ID,
    [RANGE_START] = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    [RANGE_SIZE] = CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    [BLOCK_ID] = CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID,
    [MAPPING_START] = CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
    [MAPPING_SIZE] = CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
};

static inline CUresult query(const CUpointer_attribute *names, unsigned count, const void *addr,
                             union value *values)
{
    void *places[ATTRIBUTES];
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; i++) {
        values[i].wide = 0;
        places[i] = &values[i];
    }
    return pd_cuda.cuPointerGetAttributes(count, (CUpointer_attribute *)names, places,
                                          (uintptr_t)addr);
}

/* For what the manual allows a driver to refuse: a thread with no context, and the last names. */
static __attribute__((noinline, cold)) CUresult query_again(CUresult result, const void *addr,
                                                            union value *values)
{
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return result;
    if (!seen_running)
        seen_running = true;
    struct pd_cuda_scope scope;
    CUcontext current = NULL;
    if (!result && !values[TYPE].narrow && silent_without_context &&
        (PD_CU(cuCtxGetCurrent, &current) || !current))
        result = CUDA_ERROR_INVALID_CONTEXT;
    const int ordinal = result == CUDA_ERROR_INVALID_CONTEXT ? pd_cuda_next_in_use(0) : -1;
    const bool entered = ordinal >= 0 && pd_cuda_enter(ordinal, NULL, &scope) == 0;
    if (entered)
        result = query(attributes, ATTRIBUTES, addr, values);
    if (result == CUDA_ERROR_INVALID_VALUE)
        result = query(attributes, DOCUMENTED, addr, values);
    if (entered)
        pd_cuda_leave(&scope);
    return result;
}

/* No error fails a get, so that those on the host work after CUDA has failed or ended. */
int pd_cuda_identify(void *unused, const void *addr, struct pindown_memory *memory)
{
    (void)unused;
    if (!pd_cuda_is_usable())
        return -ENOENT;
    union value values[ATTRIBUTES];
    const CUresult result = query(attributes, ATTRIBUTES, addr, values);
    if ((result || !values[TYPE].narrow ||
         !atomic_load_explicit(&seen_running, memory_order_relaxed)) &&
        query_again(result, addr, values))
        return -ENODATA;

    /* A range may be a reservation with many mappings, and a mapping may have many allocations. */
    const uint64_t mapping = values[MAPPING_START].wide,
                   mapping_end = mapping + values[MAPPING_SIZE].wide;
    uint64_t start = values[RANGE_START].wide, end = start + values[RANGE_SIZE].wide;
    if (mapping_end) {
        start = start > mapping ? start : mapping;
        end = end < mapping_end ? end : mapping_end;
    }
    if (!values[TYPE].narrow || (uintptr_t)addr < start || (uintptr_t)addr >= end)
        return -ENOENT;
    memory->base = (void *)(uintptr_t)start;
    memory->len = end - start;
    memory->ids[PD_CUDA_BUFFER_ID] = values[BUFFER_ID].wide;
    memory->ids[PD_CUDA_BLOCK_ID] = values[BLOCK_ID].wide;
    memory->ids[PD_CUDA_PLACE] = mapping;
    if (values[TYPE].narrow != CU_MEMORYTYPE_HOST) {
        memory->kind = PINDOWN_MEMORY_CUDA;
        memory->device = (int32_t)values[ORDINAL].narrow < 0 ? 0 : values[ORDINAL].narrow;
    }
    return 0;
}

/* The self-test has seen an id above 0, so the zeros for an unknown address never match. */
int pd_cuda_has_ids(void *unused, const void *addr, const uint64_t ids[3])
{
    (void)unused;
    union value values[PD_CUDA_IDS];
    return query(pd_cuda_ids, PD_CUDA_IDS, addr, values) == CUDA_SUCCESS &&
           values[0].wide == ids[0] && values[1].wide == ids[1] && values[2].wide == ids[2];
}

void pd_cuda_learn_context_need(const void *addr)
{
    CUcontext context;
    union value values[ATTRIBUTES];
    if (PD_CU(cuCtxPopCurrent, &context) != CUDA_SUCCESS)
        return;
    if (query(attributes, DOCUMENTED, addr, values) == CUDA_SUCCESS && !values[TYPE].narrow)
        silent_without_context = true;
    PD_CU(cuCtxPushCurrent, context);
}

int pd_cuda_source_of(const void *addr, enum pd_cuda_source *source)
{
    enum { MANAGED = TYPE + 1, POOL, LEGACY_IPC, MAPPED, COUNT };
    static const CUpointer_attribute names[COUNT] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_MAPPED};
    union value values[COUNT];
    const int error = pd_cuda_error(query(names, COUNT, addr, values), "cuPointerGetAttributes");
    *source = values[MANAGED].wide                      ? PD_CUDA_MANAGED
              : values[TYPE].wide == CU_MEMORYTYPE_HOST ? PD_CUDA_PINNED
              : values[POOL].wide                       ? PD_CUDA_POOL
              : values[LEGACY_IPC].wide                 ? PD_CUDA_MALLOC
                                                        : PD_CUDA_MAPPED;
    if (!error && *source == PD_CUDA_MAPPED && !values[MAPPED].wide)
        return pindown_fail(-EFAULT, "its addresses are reserved, and not mapped");
    return error;
}

void pd_cuda_after_fork(void)
{
    inherited = seen_running;
}

bool pd_cuda_is_usable(void)
{
    return !atomic_load_explicit(&inherited, memory_order_relaxed);
}
