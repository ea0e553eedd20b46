/* SPDX-License-Identifier: MIT */
#include "holder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct hold {
    unsigned replacements;       /* of the holder, at the pin */
    struct pd_cuda_sample alias; /* a second mapping on the GPU, unless its addr is 0 */
    char *pages, *view;          /* one on the host, or NULL; and the sample's first byte there */
    size_t pages_len;
};

static int map_on_gpu(const struct pd_cuda_sample *sample, struct hold *hold)
{
    struct pd_cuda_sample *const alias = &hold->alias;
    *alias = (struct pd_cuda_sample){PD_CUDA_MAPPED, sample->mappings, sample->len,
                                     .granule = sample->granule, .location = sample->location};
    int error = PD_CU_TRY(cuMemAddressReserve, &alias->addr, alias->len, 0, 0, 0);
    for (unsigned i = 0; i < sample->mappings && !error; i++) {
        CUmemGenericAllocationHandle handle = 0;
        error = PD_CU_TRY(cuMemRetainAllocationHandle, &handle,
                          (void *)(uintptr_t)(sample->addr + i * sample->granule));
        if (error)
            break;
        error = pd_cuda_map(alias, alias->addr + i * sample->granule, handle);
        alias->mapped[i] = !error;
        PD_CU(cuMemRelease, handle);
    }
    return error;
}

/* Few drivers let the CPU map an export, so this may leave the hold with no view. */
static void map_on_host(const struct pd_cuda_sample *sample, struct hold *hold)
{
    const size_t page = (size_t)getpagesize(), lead = sample->addr % page;
    const CUdeviceptr start = sample->addr - lead;
    hold->pages_len = (lead + sample->len + page - 1) / page * page;
    void *pages = MAP_FAILED;
    int fd;
    if (sample->source == PD_CUDA_PINNED) {
        pages = mremap((void *)(uintptr_t)start, 0, hold->pages_len, MREMAP_MAYMOVE);
    } else if (PD_CU(cuMemGetHandleForAddressRange, &fd, start, hold->pages_len,
                     CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) == CUDA_SUCCESS) {
        pages = mmap(NULL, hold->pages_len, PROT_READ, MAP_SHARED, fd, 0);
        close(fd);
    }
    hold->pages = pages == MAP_FAILED ? NULL : pages;
    hold->view = hold->pages ? hold->pages + lead : NULL;
}

static int store(const struct pd_cuda_sample *sample, size_t offset, uint64_t token)
{
    if (sample->source == PD_CUDA_PINNED) {
        memcpy((char *)(uintptr_t)sample->addr + offset, &token, sizeof token);
        return 0;
    }
    const int error = PD_CU_TRY(cuMemcpyHtoD, sample->addr + offset, &token, sizeof token);
    return error ? error : PD_CU_TRY(cuStreamSynchronize, NULL);
}

static int compare(const struct pd_cuda_sample *sample, const struct hold *hold)
{
    static uint64_t token;
    const size_t step = sample->mappings ? sample->granule : sample->len;
    for (size_t end = step; end <= sample->len; end += step) {
        const size_t offset = end - sizeof token;
        uint64_t seen = 0;
        int error = store(sample, offset, token += 0x9e3779b97f4a7c15U);
        if (!error && hold->view)
            memcpy(&seen, hold->view + offset, sizeof seen);
        else if (!error)
            error = PD_CU_TRY(cuMemcpyDtoH, &seen, hold->alias.addr + offset, sizeof seen);
        if (error || seen != token)
            return error;
    }
    return 1;
}

static int unpin(void *holder, void *handle)
{
    (void)holder;
    struct hold *const hold = handle;
    if (hold->alias.addr)
        pd_cuda_sample_close(&hold->alias);
    if (hold->pages)
        munmap(hold->pages, hold->pages_len);
    free(hold);
    return 0;
}

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)req;
    struct holder *const holder = ctx;
    const struct pd_cuda_sample *const sample = &holder->sample;
    struct hold *const hold = calloc(1, sizeof *hold);
    if (!hold)
        return -ENOMEM;
    hold->replacements = holder->replacements;
    const int error = sample->mappings ? map_on_gpu(sample, hold) : 0;
    if (error) {
        unpin(holder, hold);
        return error;
    }
    if (!sample->mappings)
        map_on_host(sample, hold);
    /* A view that is wrong from the start would make a good cache look stale. */
    if (hold->view && compare(sample, hold) != 1)
        hold->view = NULL;
    holder->held_by = sample->mappings || (hold->view && sample->source == PD_CUDA_PINNED)
                          ? HELD_BY_MAPPING
                      : hold->view ? HELD_BY_EXPORT
                                   : HELD_BY_NOTHING;
    *handle = hold;
    return 0;
}

const struct pindown_backend holder_backend = {
    .size = sizeof holder_backend, .pin = pin, .unpin = unpin};

int holder_sees_new_bytes(const struct holder *holder, const struct pindown_ref *ref)
{
    const struct hold *const hold = ref->handle;
    return hold->view || hold->alias.addr ? compare(&holder->sample, hold)
                                          : hold->replacements == holder->replacements;
}
