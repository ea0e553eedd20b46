/* SPDX-License-Identifier: MIT */
/* The memory of the stand-in's GPUs. Freed addresses are the first to be used again. */
#include "state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

enum { BLOCKS = 1024, UNUSED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

struct standin_hold {
    LIST_ENTRY(standin_hold) link;
    CUdeviceptr start, end;
    _Atomic bool revoked;
    size_t count;
    struct block *blocks[];
};

CUdeviceptr device_base;
struct granule granules[GRANULES];
uint64_t last_id;
static char *window;
static struct block blocks[BLOCKS];
static size_t in_use[STANDIN_GPUS];
static LIST_HEAD(, standin_hold) holds;

static CUresult unlock(CUresult result)
{
    pthread_mutex_unlock(&driver_lock);
    return result;
}

static void map_or_abort(void *addr, size_t len, int fd)
{
    if (mmap(addr, len, fd < 0 ? PROT_NONE : PROT_READ | PROT_WRITE,
             MAP_FIXED | (fd < 0 ? UNUSED : MAP_SHARED), fd, 0) != addr)
        abort();
}

void reserve_addresses(void)
{
    const size_t len = (size_t)GRANULES * GRANULE;
    char *const both = mmap(NULL, 2 * len + GRANULE, PROT_NONE, UNUSED, -1, 0);
    if (both == MAP_FAILED)
        abort();
    window = both + -(uintptr_t)both % GRANULE;
    device_base = (uintptr_t)window + len;
}

char *standin_window(const void *addr)
{
    return granule_at((uintptr_t)addr) ? window + ((uintptr_t)addr - device_base) : (char *)addr;
}

static uint64_t new_block_id(void)
{
    static uint64_t last;
    if (!mode.block_id_reused)
        return ++last;
    for (uint64_t id = 1;; id++) {
        size_t i = 0;
        while (i < BLOCKS && !(blocks[i].users && blocks[i].id == id))
            i++;
        if (i == BLOCKS)
            return id;
    }
}

static struct block *new_block(int device, size_t len)
{
    struct block *block = blocks;
    while (block < blocks + BLOCKS && block->len)
        block++;
    if (block == blocks + BLOCKS || in_use[device] + len > standin.capacity)
        return NULL;
    *block =
        (struct block){memfd_create("gpu", MFD_CLOEXEC), device, len, new_block_id(), .users = 1};
    if (ftruncate(block->fd, (off_t)len) != 0)
        abort();
    in_use[device] += len;
    return block;
}

static void drop(struct block *block, unsigned *count)
{
    if (--*count || block->users || block->holds)
        return;
    close(block->fd);
    in_use[block->device] -= block->len;
    block->len = 0;
}

static CUdeviceptr take_range(enum source source, size_t len)
{
    size_t first = 0;
    for (size_t i = 0; i < first + len / GRANULE; i++) {
        if (i == GRANULES)
            return 0;
        first = granules[i].source ? i + 1 : first;
    }
    const CUdeviceptr addr = device_base + first * GRANULE;
    const uint64_t id = ++last_id;
    for (size_t i = 0; i < len / GRANULE; i++)
        granules[first + i] =
            (struct granule){source, .range = addr, .range_len = len, .range_id = id};
    return addr;
}

static void map(CUdeviceptr addr, size_t len, struct block *block)
{
    const uint64_t id = ++last_id;
    for (struct granule *each = granule_at(addr); each < granule_at(addr) + len / GRANULE; each++) {
        each->mapping = addr;
        each->mapping_len = len;
        each->block = block;
        each->id = id;
    }
    block->users++;
    map_or_abort(standin_window((void *)addr), len, block->fd);
}

static void revoke_holds(CUdeviceptr addr, size_t len)
{
    struct standin_hold *hold;
    LIST_FOREACH(hold, &holds, link)
    if (mode.revokes && hold->start < addr + len && addr < hold->end)
        hold->revoked = true;
}

/* Returns the length of the mapping. */
static size_t unmap(CUdeviceptr addr)
{
    const struct granule first = *granule_at(addr);
    for (size_t i = 0; i < first.mapping_len / GRANULE; i++)
        granule_at(addr)[i].block = NULL;
    revoke_holds(addr, first.mapping_len);
    map_or_abort(standin_window((void *)addr), first.mapping_len, -1);
    if (mode.frees_unmap)
        map_or_abort((void *)addr, first.mapping_len, -1);
    drop(first.block, &first.block->users);
    return first.mapping_len;
}

static void free_range(CUdeviceptr addr)
{
    struct granule *const first = granule_at(addr);
    if (first->block)
        unmap(addr);
    free(first->packed_ids);
    memset(first, 0, (first->range_len + GRANULE - 1) / GRANULE * sizeof *first);
}

static CUresult allocate(enum source source, CUcontext context, size_t size, CUdeviceptr *addr)
{
    const size_t len = (size + GRANULE - 1) / GRANULE * GRANULE;
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    struct block *const block = new_block(context->device, len);
    if (!block)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if ((*addr = take_range(source, len)))
        map(*addr, len, block);
    for (size_t i = 0; *addr && i < len / GRANULE; i++)
        granule_at(*addr)[i].range_len = size;
    drop(block, &block->users);
    return *addr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static bool pack_into(struct granule *granule, CUdeviceptr *addr)
{
    for (size_t i = 0; i < SMALLS; i++) {
        if (!granule->packed_ids[i]) {
            granule->packed_ids[i] = ++last_id;
            *addr = granule->range + i * SMALL;
            return true;
        }
    }
    return false;
}

CUresult cuMemAlloc(CUdeviceptr *addr, size_t size)
{
    pthread_mutex_lock(&driver_lock);
    if (size > SMALL || !current_context())
        return unlock(allocate(MALLOCED, current_context(), size, addr));
    for (struct granule *each = granules; each < granules + GRANULES; each++)
        if (each->source == PACKED && each->block->device == current_context()->device &&
            pack_into(each, addr))
            return unlock(CUDA_SUCCESS);
    const CUresult result = allocate(PACKED, current_context(), GRANULE, addr);
    if (result == CUDA_SUCCESS) {
        if (!(granule_at(*addr)->packed_ids = calloc(SMALLS, sizeof(uint64_t))))
            abort();
        pack_into(granule_at(*addr), addr);
    }
    return unlock(result);
}

CUresult cuMemAllocManaged(CUdeviceptr *addr, size_t size, unsigned flags)
{
    pthread_mutex_lock(&driver_lock);
    return unlock(flags ? allocate(MANAGED, current_context(), size, addr)
                        : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *addr, size_t size, CUmemoryPool pool, CUstream stream)
{
    (void)stream;
    pthread_mutex_lock(&driver_lock);
    return unlock(allocate(POOLED, (CUcontext)pool, size, addr));
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream stream)
{
    (void)stream;
    pthread_mutex_lock(&driver_lock);
    const struct granule *const granule = granule_at(addr);
    if (!granule || granule->source == FREE || granule->source == RESERVED)
        return unlock(CUDA_ERROR_INVALID_VALUE);
    bool last = true;
    if (granule->source == PACKED) {
        granule->packed_ids[addr % GRANULE / SMALL] = 0;
        for (size_t i = 0; i < SMALLS; i++)
            last &= !granule->packed_ids[i];
    }
    if (last)
        free_range(granule->range);
    return unlock(CUDA_SUCCESS);
}

CUresult cuMemFree(CUdeviceptr addr)
{
    wait_for_kernel();
    return cuMemFreeAsync(addr, NULL);
}

void free_all_of(int device)
{
    pthread_mutex_lock(&driver_lock);
    for (struct granule *each = granules; each < granules + GRANULES; each++)
        if (each->block && each->block->device == device && each->source != RESERVED)
            free_range(each->range);
    unlock(CUDA_SUCCESS);
}

CUdeviceptr standin_launch_graph(void)
{
    static CUdeviceptr addr;
    pthread_mutex_lock(&driver_lock);
    if (addr)
        free_range(addr);
    if (allocate(GRAPH, current_context(), GRANULE, &addr) != CUDA_SUCCESS)
        abort();
    granule_at(addr)->id = granule_at(addr)->block->id = UINT32_MAX;
    unlock(CUDA_SUCCESS);
    return addr;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)properties, (void)option;
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *addr, size_t len, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)alignment, (void)hint;
    if (flags || len % GRANULE)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&driver_lock);
    return unlock((*addr = take_range(RESERVED, len)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

/* Whether each granule is part of a reservation, and mapped or not as is wanted. */
static bool is_reserved(CUdeviceptr addr, size_t len, bool mapped)
{
    for (size_t done = 0; done < len; done += GRANULE) {
        const struct granule *const granule = granule_at(addr + done);
        if (!granule || granule->source != RESERVED || !granule->block == mapped)
            return false;
    }
    return addr % GRANULE == 0 && len % GRANULE == 0;
}

CUresult cuMemAddressFree(CUdeviceptr addr, size_t len)
{
    pthread_mutex_lock(&driver_lock);
    if (!is_reserved(addr, len, false))
        return unlock(CUDA_ERROR_INVALID_VALUE);
    free_range(addr);
    return unlock(CUDA_SUCCESS);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t len,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    if (flags || len % GRANULE)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&driver_lock);
    *handle = (uintptr_t)new_block(properties->location.id, len);
    return unlock(*handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct block *const block = (struct block *)(uintptr_t)handle;
    pthread_mutex_lock(&driver_lock);
    drop(block, &block->users);
    return unlock(CUDA_SUCCESS);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    const CUdeviceptr start = (uintptr_t)addr / GRANULE * GRANULE;
    pthread_mutex_lock(&driver_lock);
    if (!is_reserved(start, GRANULE, true))
        return unlock(CUDA_ERROR_INVALID_VALUE);
    granule_at(start)->block->users++;
    *handle = (uintptr_t)granule_at(start)->block;
    return unlock(CUDA_SUCCESS);
}

CUresult cuMemMap(CUdeviceptr addr, size_t len, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    struct block *const block = (struct block *)(uintptr_t)handle;
    pthread_mutex_lock(&driver_lock);
    if (offset || flags || len > block->len || !is_reserved(addr, len, false))
        return unlock(CUDA_ERROR_INVALID_VALUE);
    map(addr, len, block);
    return unlock(CUDA_SUCCESS);
}

CUresult cuMemSetAccess(CUdeviceptr addr, size_t len, const CUmemAccessDesc *access, size_t count)
{
    pthread_mutex_lock(&driver_lock);
    return unlock(access && count && is_reserved(addr, len, true) ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemUnmap(CUdeviceptr addr, size_t len)
{
    pthread_mutex_lock(&driver_lock);
    if (!is_reserved(addr, len, true) || granule_at(addr)->mapping != addr)
        return unlock(CUDA_ERROR_INVALID_VALUE);
    for (size_t done = 0; done < len;)
        done += unmap(addr + done);
    return unlock(CUDA_SUCCESS);
}

static bool is_mapped(CUdeviceptr addr, size_t len)
{
    for (CUdeviceptr at = addr / GRANULE * GRANULE; at < addr + len; at += GRANULE)
        if (!granule_at(at) || !granule_at(at)->block)
            return false;
    return true;
}

/* Only an export from the start of one block can be mapped. No NIC takes either sort. */
CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr addr, size_t len,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    if (!current_context() || mode.no_export)
        return mode.no_export ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_CONTEXT;
    pthread_mutex_lock(&driver_lock);
    if (flags || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD ||
        (addr | len) % (size_t)getpagesize() || !is_mapped(addr, len) ||
        granule_at(addr)->source == MANAGED ||
        granule_at(addr)->block->device != current_context()->device)
        return unlock(CUDA_ERROR_INVALID_VALUE);
    const struct granule *const first = granule_at(addr);
    *(int *)fd = first->mapping == addr && len <= first->mapping_len
                     ? fcntl(first->block->fd, F_DUPFD_CLOEXEC, 0)
                     : eventfd(0, EFD_CLOEXEC);
    return unlock(CUDA_SUCCESS);
}

static CUresult copy(void *to, const void *from, size_t len)
{
    if (current_context())
        memcpy(standin_window(to), standin_window(from), len);
    return cuCtxSynchronize();
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t len)
{
    return copy((void *)to, from, len);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t len)
{
    return copy(to, (const void *)from, len);
}

struct standin_hold *standin_hold(const void *addr, size_t len)
{
    const CUdeviceptr start = (uintptr_t)addr;
    const size_t count = (start % GRANULE + len + GRANULE - 1) / GRANULE;
    pthread_mutex_lock(&driver_lock);
    struct standin_hold *const hold =
        is_mapped(start, len) ? malloc(sizeof *hold + count * sizeof(struct block *)) : NULL;
    if (hold) {
        *hold = (struct standin_hold){.start = start, .end = start + len, .count = count};
        for (size_t i = 0; i < count; i++)
            (hold->blocks[i] = granule_at(start)[i].block)->holds++;
        LIST_INSERT_HEAD(&holds, hold, link);
    }
    unlock(CUDA_SUCCESS);
    return hold;
}

bool standin_is_revoked(const struct standin_hold *hold)
{
    return hold->revoked;
}

void standin_let_go(struct standin_hold *hold)
{
    pthread_mutex_lock(&driver_lock);
    LIST_REMOVE(hold, link);
    for (size_t i = 0; i < hold->count; i++)
        drop(hold->blocks[i], &hold->blocks[i]->holds);
    unlock(CUDA_SUCCESS);
    free(hold);
}
