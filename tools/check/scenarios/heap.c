/* SPDX-License-Identifier: MIT */
/* Scenarios in which brk, or an allocator's free, gives pages back to the kernel. */
#include "groups.h"
#include "run.h"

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

/* tcmalloc and mimalloc keep a smaller block for its thread, where no purge reaches it. */
static size_t block_size(const struct run *run)
{
    return run->scenario->preload ? 16 * CHUNK_BYTES : CHUNK_BYTES;
}

/* Leaves a gap below the block, so that a driver's own allocations do not land above it. */
static void *allocate_on_top(void *arg)
{
    struct run *const run = arg;
    void *volatile const gap = malloc(SPARE_BYTES);
    run->block = malloc(block_size(run));
    free(gap);
    return NULL;
}

static void use_block(struct run *run)
{
    run_need(run, run->block != NULL, "malloc");
    run->addr = run->block;
    run->len = CHUNK_BYTES;
}

/* Blocks at other addresses stay allocated, so that the allocator moves on to the old buffer's. */
static void *allocate_again(void *arg)
{
    struct run *const run = arg;
    for (unsigned i = 0; i < REUSE_TRIES; i++) {
        run->block = malloc(block_size(run));
        if (!run->block || run_narrow(run, run->block, block_size(run)))
            return NULL;
    }
    run->block = NULL;
    return NULL;
}

static void need_reuse(struct run *run)
{
    if (!run->block)
        run_end(run, VERDICT_UNAVAILABLE, "the allocator did not reuse the addresses");
}

static void take_block(struct run *run)
{
    allocate_on_top(run);
    use_block(run);
}

static void take_block_again(struct run *run)
{
    allocate_again(run);
    need_reuse(run);
}

static void mapped_chunk(struct run *run)
{
    run_tune_malloc(run, MAP_FROM, MAP_FROM);
    take_block(run);
}

static void top_of_heap(struct run *run)
{
    run_tune_malloc(run, HEAP_ONLY, MAP_FROM);
    take_block(run);
}

static void free_block(struct run *run)
{
    free(run->block);
    take_block_again(run);
}

/* An ended thread's arena goes to the next new thread. */
static void top_of_arena(struct run *run)
{
    run_tune_malloc(run, HEAP_ONLY, MAP_FROM);
    pthread_join(run_start_thread(run, 0, allocate_on_top, run), NULL);
    use_block(run);
}

static void *free_and_allocate(void *arg)
{
    free(((struct run *)arg)->block);
    return allocate_again(arg);
}

static void free_in_arena(struct run *run)
{
    pthread_join(run_start_thread(run, 0, free_and_allocate, run), NULL);
    need_reuse(run);
}

static void inside_heap(struct run *run)
{
    static void *volatile above;
    run_tune_malloc(run, HEAP_ONLY, INT_MAX);
    take_block(run);
    above = malloc(CHUNK_BYTES);
    run_need(run, above != NULL, "malloc");
}

static void free_and_trim(struct run *run)
{
    free(run->block);
#ifdef M_TRIM_THRESHOLD
    malloc_trim(0);
#endif
    take_block_again(run);
}

static void resize(struct run *run, size_t size)
{
    void *const block = realloc(run->block, size);
    run_need(run, block != NULL, "realloc");
    run->block = block;
}

static void shrink_and_grow(struct run *run)
{
    resize(run, run->page);
    resize(run, CHUNK_BYTES);
    if (!run_narrow(run, run->block, CHUNK_BYTES))
        take_block_again(run);
}

static void extend_break(struct run *run)
{
    /* This leaves malloc some free room, so that it does not move the break during the run. */
    void *volatile const spare = malloc(SPARE_BYTES);
    free(spare);
    const size_t padding = -(uintptr_t)sbrk(0) % run->page;
    char *const start = sbrk((intptr_t)(padding + run->len));
    run_need(run, start != (char *)-1, "sbrk");
    run->addr = start + padding;
}

static void need_break_at_end(struct run *run)
{
    if (sbrk(0) != run->addr + run->len)
        run_end(run, VERDICT_UNAVAILABLE, "the allocator moved the break");
}

static void move_by_brk(struct run *run)
{
    need_break_at_end(run);
    run_need(run, brk(run->addr) == 0 && brk(run->addr + run->len) == 0, "brk");
}

static void move_by_sbrk(struct run *run)
{
    need_break_at_end(run);
    const intptr_t len = (intptr_t)run->len;
    run_need(run, sbrk(-len) != (void *)-1 && sbrk(len) == run->addr, "sbrk");
}

static void preloaded_block(struct run *run)
{
    if (!dlopen(run->scenario->preload, RTLD_LAZY | RTLD_NOLOAD))
        run_end(run, VERDICT_UNAVAILABLE, "%s is not installed", run->scenario->preload);
    take_block(run);
}

static void free_and_purge(struct run *run)
{
    void (*release_free_memory)(void);
    *(void **)&release_free_memory = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    free(run->block);
    if (release_free_memory)
        release_free_memory();
    take_block_again(run);
}

const struct scenario heap_scenarios[] = {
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
