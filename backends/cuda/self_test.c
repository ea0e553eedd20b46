/* SPDX-License-Identifier: MIT */
#include "self_test.h"

#include "../../common/gpu_direct.h"
#include "../../common/maps.h"
#include "sample.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

/* The driver packs smaller allocations into blocks, whose pages outlast them. */
enum { SAMPLE_SIZE = 4 << 20, ROUNDS = 4 };
enum { REFUTED = -ESTALE };

/* *seen_as is the source that the driver's answers suggest, by which gets will be judged. */
static int look_at(CUdeviceptr addr, struct pindown_memory *memory, enum pd_cuda_source *seen_as)
{
    *memory = (struct pindown_memory){0};
    if (pd_cuda_identify(NULL, (void *)(uintptr_t)addr, memory))
        return pindown_fail(-EINVAL, "the driver does not describe it");
    return pd_cuda_source_of((void *)(uintptr_t)addr, seen_as);
}

/* A dma-buf is still good after this, but a peer-memory driver may have ended the registration. */
static int test_same_block(const struct pd_cuda_sample *sample, enum pd_cuda_source *seen_as)
{
    struct pindown_memory before, now;
    CUmemGenericAllocationHandle handle = 0;
    int error = look_at(sample->addr, &before, seen_as);
    if (!error)
        error = PD_CU_TRY(cuMemRetainAllocationHandle, &handle, (void *)(uintptr_t)sample->addr);
    if (error)
        return error;
    error = PD_CU_TRY(cuMemUnmap, sample->addr, sample->granule);
    if (!error)
        error = pd_cuda_map(sample, sample->addr, handle);
    PD_CU(cuMemRelease, handle);
    if (!error)
        error = look_at(sample->addr, &now, seen_as);
    if (!error && now.ids[PD_CUDA_BUFFER_ID] == before.ids[PD_CUDA_BUFFER_ID])
        return pindown_fail(REFUTED, "a peer-memory driver could end a registration unseen");
    return error;
}

/* One of the ids must go up each time: any that only differs may be one that comes round again. */
static int test_ids(struct pd_cuda_sample *sample, enum pd_cuda_source *seen_as)
{
    const bool mapped = sample->source == PD_CUDA_MAPPED;
    struct pindown_memory before, now;
    int error = look_at(sample->addr, &now, seen_as);
    if (!error && mapped && now.len != sample->granule)
        return pindown_fail(REFUTED, "the driver does not tell its mappings apart");
    bool buffer_id = true, block_id = true;
    for (int round = 0; round <= ROUNDS && !error; round++) {
        before = now;
        if (round)
            error = mapped ? pd_cuda_sample_remap(sample, 1) : pd_cuda_sample_replace(sample);
        if (!error)
            error = look_at(sample->addr + sample->len - 1, &now, seen_as);
        buffer_id &= !round || now.ids[PD_CUDA_BUFFER_ID] > before.ids[PD_CUDA_BUFFER_ID];
        block_id &= !round || now.ids[PD_CUDA_BLOCK_ID] > before.ids[PD_CUDA_BLOCK_ID];
    }
    return error || buffer_id || block_id ? error
                                          : pindown_fail(REFUTED, "its ids stay or come again");
}

bool pd_cuda_has_allocated(void *host)
{
    unsigned flags;
    return PD_CU(cuMemHostGetFlags, &flags, host) == CUDA_SUCCESS;
}

struct search {
    uint64_t addr, inode;
};

static bool find_inode(void *ctx, const struct pd_maps_line *line)
{
    struct search *const search = ctx;
    if (line->start <= search->addr && search->addr < line->end && line->accessible)
        search->inode = line->inode + 1;
    return line->end <= search->addr;
}

/* 0 if nothing that the CPU can access is there. */
static uint64_t mapping_at(CUdeviceptr addr)
{
    char name[1];
    struct search search = {addr, 0};
    pd_maps_read((struct pd_maps_parser){.name = name, .name_size = sizeof name}, find_inode,
                 &search);
    return search.inode;
}

/*
 * The driver's own pinned memory is a shared mapping that no other process has, so the monitor is
 * enough if a free unmaps it. But the program can have the driver pin any file's pages too.
 */
static int test_pinned(struct pd_cuda_sample *sample)
{
    const size_t len = (size_t)getpagesize();
    void *const own = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (own == MAP_FAILED)
        return pindown_fail(-ENOMEM, "no memory for its test");
    int error = PD_CU_TRY(cuMemHostRegister, own, len, 0);
    if (!error) {
        if (pd_cuda_has_allocated(own) || !pd_cuda_has_allocated((void *)(uintptr_t)sample->addr))
            error = pindown_fail(REFUTED, "the driver does not tell its own from the program's");
        PD_CU(cuMemHostUnregister, own);
    }
    munmap(own, len);
    const uint64_t before = mapping_at(sample->addr);
    if (!error)
        error = pd_cuda_sample_free(sample);
    if (!error && mapping_at(sample->addr) == before)
        error = pindown_fail(REFUTED, "a free leaves it mapped");
    return error;
}

static void judge(struct pd_cuda_verdict *verdict, int error)
{
    verdict->state = !error             ? PD_CUDA_PROVED
                     : error == -ENOMEM ? PD_CUDA_UNTESTED
                     : error == REFUTED ? PD_CUDA_REFUTED
                                        : PD_CUDA_UNPROVABLE;
    snprintf(verdict->why, sizeof verdict->why, "%.79s", error ? pindown_last_error() : "");
}

void pd_cuda_self_test(struct pd_cuda_verdict verdicts[PD_CUDA_SOURCES])
{
    for (enum pd_cuda_source source = 0; source < PD_CUDA_MANAGED; source++) {
        if (verdicts[source].state != PD_CUDA_UNTESTED)
            continue;
        struct pd_cuda_sample sample = {source, source == PD_CUDA_MAPPED ? 2 : 0,
                                        .len = SAMPLE_SIZE};
        enum pd_cuda_source seen_as = source;
        int error = pd_cuda_sample_open(&sample);
        if (!error)
            error = source == PD_CUDA_PINNED ? test_pinned(&sample) : test_ids(&sample, &seen_as);
        if (!error && source == PD_CUDA_MAPPED && pd_has_peer_memory())
            error = test_same_block(&sample, &seen_as);
        if (!error && source < PD_CUDA_PINNED)
            pd_cuda_learn_context_need((void *)(uintptr_t)sample.addr);
        judge(&verdicts[source], error);
        if (error && seen_as != source)
            judge(&verdicts[seen_as],
                  pindown_fail(REFUTED, "memory that has failed looks like it"));
        pd_cuda_sample_close(&sample);
    }
}
