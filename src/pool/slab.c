/* SPDX-License-Identifier: MIT */
#include "slab.h"

#include "../os/test_points.h"

#include <errno.h>
#include <pindown/pindown.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { MAP_HUGE_SLAB = MAP_HUGETLB | 21 << MAP_HUGE_SHIFT };

/* Slabs are mapped and unmapped through libc, so that the hooks see it. */
static char *map(size_t len, int flags)
{
    if (pd_fault(SYS_mmap, 0, (long)len))
        return NULL;
    char *const at =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return at == MAP_FAILED ? NULL : at;
}

/* At vm.max_map_count the kernel will not split a mapping, but still gives up its pages. */
static void unmap(char *at, size_t len)
{
    if (len && munmap(at, len) != 0)
        madvise(at, len, MADV_DONTNEED);
}

static char *map_huge(size_t len)
{
    char *const reserved = map(len, MAP_HUGE_SLAB);
    if (reserved)
        return reserved;
    char *const wide = map(len + PD_HUGE_SLAB_SIZE, 0);
    if (!wide)
        return NULL;
    const size_t before = -(uintptr_t)wide % PD_HUGE_SLAB_SIZE;
    unmap(wide, before);
    unmap(wide + before + len, PD_HUGE_SLAB_SIZE - before);
    madvise(wide + before, len, MADV_HUGEPAGE);
    return wide + before;
}

static size_t slab_len(const struct pd_slab *slab)
{
    return slab->range.end - slab->range.start;
}

int pd_slab_create(size_t len, unsigned run_count, bool huge, struct pd_slab **slab)
{
    const size_t size = sizeof **slab + run_count * sizeof(struct pd_bin);
    struct pd_slab *const made = pd_fault(PD_FAULT_ALLOC, (long)size, 0) ? NULL : calloc(1, size);
    const char *const at = !made ? NULL : huge ? map_huge(len) : map(len, 0);
    if (!at) {
        free(made);
        return pindown_fail(-ENOMEM, "no memory for a pool slab of %zu bytes", len);
    }
    made->range = (struct pd_range_node){.start = (uintptr_t)at, .end = (uintptr_t)at + len};
    made->listing.range = made->range;
    made->generation = pd_registry_generation();
    made->run_count = run_count;
    *slab = made;
    return 0;
}

void pd_slab_publish(struct pd_slab *slab, uint32_t access)
{
    slab->listing.access = access;
    pd_registry_add(&slab->listing);
}

void pd_slab_destroy(struct pd_slab *slab)
{
    if (!pd_slab_inherited(slab)) {
        /* Before the unmap, or a cache could mistake the next mapping here for this slab. */
        pd_registry_remove(&slab->listing);
        unmap((char *)slab->range.start, slab_len(slab));
    }
    free(slab);
}

void pd_slab_abandon(struct pd_slab *slab)
{
    /* If this fails, the untouched mapping holds the place just as well. */
    (void)mmap((void *)slab->range.start, slab_len(slab), PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    free(slab);
}

bool pd_slab_inherited(const struct pd_slab *slab)
{
    return slab->generation != pd_registry_generation();
}

struct pd_bin *pd_slab_add_bin(struct pd_slab *slab, size_t buffer_size)
{
    const bool alone = buffer_size >= PD_RUN_SIZE;
    const size_t count = alone && slab->run_count > 1 ? buffer_size / PD_RUN_SIZE : 1;
    for (size_t first = 0; first + count <= slab->run_count; first++) {
        const uint32_t runs = (uint32_t)(((UINT64_C(1) << count) - 1) << first);
        if (slab->used_runs & runs)
            continue;
        slab->used_runs |= runs;
        slab->bins[first] = (struct pd_bin){
            .slab = slab,
            .buffer_size = buffer_size,
            .runs = runs,
            .capacity = alone ? 1 : (uint16_t)(PD_RUN_SIZE / buffer_size),
        };
        return &slab->bins[first];
    }
    return NULL;
}

void *pd_bin_take(struct pd_bin *bin)
{
    size_t word = 0;
    while (bin->taken[word] == UINT64_MAX)
        word++;
    const unsigned bit = (unsigned)__builtin_ctzll(~bin->taken[word]);
    bin->taken[word] |= UINT64_C(1) << bit;
    bin->used++;
    const size_t run = (size_t)(bin - bin->slab->bins);
    return (char *)bin->slab->range.start + run * PD_RUN_SIZE +
           (word * 64 + bit) * bin->buffer_size;
}

struct pd_bin *pd_slab_give_back(struct pd_slab *slab, uintptr_t buffer)
{
    const size_t run = (buffer - slab->range.start) / PD_RUN_SIZE;
    const size_t offset = (buffer - slab->range.start) % PD_RUN_SIZE;
    if (run >= slab->run_count)
        return NULL;
    struct pd_bin *const bin = &slab->bins[run];
    if (bin->used == 0 || offset % bin->buffer_size != 0)
        return NULL;
    const size_t index = offset / bin->buffer_size;
    const uint64_t bit = UINT64_C(1) << index % 64;
    if (!(bin->taken[index / 64] & bit))
        return NULL;
    bin->taken[index / 64] &= ~bit;
    if (--bin->used == 0)
        slab->used_runs &= ~bin->runs;
    return bin;
}
