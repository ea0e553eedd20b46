/* SPDX-License-Identifier: MIT */
#include "trial.h"

#include <dlfcn.h>
#include <limits.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAP_FROM = CHUNK_BYTES / 2,
    HEAP_ONLY = 4 * CHUNK_BYTES,
    SPARE_BYTES = 64 * 1024,
    REUSE_TRIES = 256,
};

void trial_tune_malloc(struct trial *trial, int map_from, int trim_from)
{
#ifdef M_MMAP_THRESHOLD
    if (mallopt(M_MMAP_THRESHOLD, map_from) && mallopt(M_TRIM_THRESHOLD, trim_from) &&
        mallopt(M_TOP_PAD, 0))
        return;
#endif
    trial_end(trial, VERDICT_UNAVAILABLE, "malloc cannot be set to map from %d and trim from %d",
              map_from, trim_from);
}

/* tcmalloc and mimalloc keep a smaller block for its thread, where no purge reaches it. */
static size_t block_size(const struct trial *trial)
{
    return trial->way->preload ? 16 * CHUNK_BYTES : CHUNK_BYTES;
}

/* Leaves a gap below the block, so that a driver's own allocations do not land above it. */
static void *allocate_on_top(void *arg)
{
    struct trial *const trial = arg;
    void *volatile const gap = malloc(SPARE_BYTES);
    trial->block = malloc(block_size(trial));
    free(gap);
    return NULL;
}

static void use_block(struct trial *trial)
{
    trial_need(trial, trial->block != NULL, "malloc");
    trial->addr = trial->block;
    trial->len = CHUNK_BYTES;
}

/* Blocks at other addresses stay allocated, so that the allocator moves on to the one we want. */
static void *allocate_again(void *arg)
{
    struct trial *const trial = arg;
    for (unsigned i = 0; i < REUSE_TRIES; i++) {
        trial->block = malloc(block_size(trial));
        if (!trial->block || trial_narrow(trial, trial->block, block_size(trial)))
            return NULL;
    }
    trial->block = NULL;
    return NULL;
}

static void need_reuse(struct trial *trial)
{
    if (!trial->block)
        trial_end(trial, VERDICT_UNAVAILABLE, "the allocator did not reuse the addresses");
}

static void take_block(struct trial *trial)
{
    allocate_on_top(trial);
    use_block(trial);
}

static void take_block_again(struct trial *trial)
{
    allocate_again(trial);
    need_reuse(trial);
}

static void mapped_chunk(struct trial *trial)
{
    trial_tune_malloc(trial, MAP_FROM, MAP_FROM);
    take_block(trial);
}

static void top_of_heap(struct trial *trial)
{
    trial_tune_malloc(trial, HEAP_ONLY, MAP_FROM);
    take_block(trial);
}

static void free_block(struct trial *trial)
{
    free(trial->block);
    take_block_again(trial);
}

/* An ended thread's arena goes to the next new thread. */
static void top_of_arena(struct trial *trial)
{
    trial_tune_malloc(trial, HEAP_ONLY, MAP_FROM);
    pthread_join(trial_start_thread(trial, 0, allocate_on_top, trial), NULL);
    use_block(trial);
}

static void *free_and_allocate(void *arg)
{
    free(((struct trial *)arg)->block);
    return allocate_again(arg);
}

static void free_in_arena(struct trial *trial)
{
    pthread_join(trial_start_thread(trial, 0, free_and_allocate, trial), NULL);
    need_reuse(trial);
}

static void inside_heap(struct trial *trial)
{
    static void *volatile above;
    trial_tune_malloc(trial, HEAP_ONLY, INT_MAX);
    take_block(trial);
    above = malloc(CHUNK_BYTES);
    trial_need(trial, above != NULL, "malloc");
}

static void free_and_trim(struct trial *trial)
{
    free(trial->block);
#ifdef M_TRIM_THRESHOLD
    malloc_trim(0);
#endif
    take_block_again(trial);
}

static void resize(struct trial *trial, size_t size)
{
    void *const block = realloc(trial->block, size);
    trial_need(trial, block != NULL, "realloc");
    trial->block = block;
}

static void shrink_and_grow(struct trial *trial)
{
    resize(trial, trial->page);
    resize(trial, CHUNK_BYTES);
    if (!trial_narrow(trial, trial->block, CHUNK_BYTES))
        take_block_again(trial);
}

static void extend_break(struct trial *trial)
{
    /* With room to spare, malloc leaves the break alone while the buffer lies below it. */
    void *volatile const spare = malloc(SPARE_BYTES);
    free(spare);
    const size_t padding = -(uintptr_t)sbrk(0) % trial->page;
    char *const start = sbrk((intptr_t)(padding + trial->len));
    trial_need(trial, start != (char *)-1, "sbrk");
    trial->addr = start + padding;
}

static void need_break_at_end(struct trial *trial)
{
    if (sbrk(0) != trial->addr + trial->len)
        trial_end(trial, VERDICT_UNAVAILABLE, "the allocator moved the break");
}

static void move_by_brk(struct trial *trial)
{
    need_break_at_end(trial);
    trial_need(trial, brk(trial->addr) == 0 && brk(trial->addr + trial->len) == 0, "brk");
}

static void move_by_sbrk(struct trial *trial)
{
    need_break_at_end(trial);
    const intptr_t len = (intptr_t)trial->len;
    trial_need(trial, sbrk(-len) != (void *)-1 && sbrk(len) == trial->addr, "sbrk");
}

void way_set_environment(const struct way *way)
{
    setenv("LD_PRELOAD", way->preload, 1);
    /* jemalloc and mimalloc are told to purge here; tcmalloc by a call. */
    setenv("MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0", 1);
    setenv("MIMALLOC_DECOMMIT_DELAY", "0", 1);
    setenv("MIMALLOC_PURGE_DELAY", "0", 1);
}

static void preloaded_block(struct trial *trial)
{
    if (!dlopen(trial->way->preload, RTLD_LAZY | RTLD_NOLOAD))
        trial_end(trial, VERDICT_UNAVAILABLE, "%s is not installed", trial->way->preload);
    take_block(trial);
}

static void free_and_purge(struct trial *trial)
{
    void (*release_free_memory)(void);
    *(void **)&release_free_memory = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    free(trial->block);
    if (release_free_memory)
        release_free_memory();
    take_block_again(trial);
}

const struct way heap_ways[] = {
    {"brk", "heap", "lower the break and raise it", .prepare = extend_break,
     .replace = move_by_brk},
    {"sbrk", "heap", "the same with sbrk", .prepare = extend_break, .replace = move_by_sbrk},
    {"free-mapped", "heap", "free a chunk that malloc mapped", .prepare = mapped_chunk,
     .replace = free_block},
    {"free-top", "heap", "free the top of the heap", .prepare = top_of_heap, .replace = free_block},
    {"free-arena", "heap", "free the top of a thread's arena", .prepare = top_of_arena,
     .replace = free_in_arena},
    {"malloc-trim", "heap", "free inside the heap, then malloc_trim", .prepare = inside_heap,
     .replace = free_and_trim},
    {"realloc", "heap", "shrink a mapped chunk and grow it", .prepare = mapped_chunk,
     .replace = shrink_and_grow},
    {"jemalloc", "allocators", "free and purge in jemalloc", .prepare = preloaded_block,
     .replace = free_and_purge, .preload = "libjemalloc.so.2"},
    {"tcmalloc", "allocators", "free and purge in tcmalloc", .prepare = preloaded_block,
     .replace = free_and_purge, .preload = "libtcmalloc_minimal.so.4"},
    {"mimalloc", "allocators", "free and purge in mimalloc", .prepare = preloaded_block,
     .replace = free_and_purge, .preload = "libmimalloc.so.2"},
    {0},
};
