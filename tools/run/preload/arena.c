/* SPDX-License-Identifier: MIT */
/* A small allocator with power-of-two size classes, on memory that it maps itself. */
#include "arena.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

enum { SMALLEST = 128, CLASSES = 12, LARGEST = SMALLEST << (CLASSES - 1), CHUNK = 1 << 20 };

struct free_block {
    struct free_block *next;
};

static struct {
    pthread_mutex_t lock; /* guards all below; nothing else is taken under it */
    struct free_block *free[CLASSES];
    char *chunk; /* where new blocks are carved from; NULL stands for "first" */
    size_t used;
    _Alignas(SMALLEST) char first[CHUNK];
} * arena;

void *arena_map(size_t size)
{
    void *const memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    if (madvise(memory, size, MADV_WIPEONFORK) != 0) {
        munmap(memory, size);
        return NULL;
    }
    madvise(memory, size, MADV_NOHUGEPAGE); /* it is used sparsely */
    return memory;
}

bool arena_start(void)
{
    arena = arena_map(sizeof *arena);
    return arena != NULL;
}

static unsigned class_of(size_t size)
{
    unsigned size_class = 0;
    while ((size_t)SMALLEST << size_class < size)
        size_class++;
    return size_class;
}

static void *carve(size_t size)
{
    if (arena->used + size > CHUNK) {
        char *const chunk = arena_map(CHUNK);
        if (!chunk)
            return NULL;
        arena->chunk = chunk;
        arena->used = 0;
    }
    arena->used += size;
    return (arena->chunk ? arena->chunk : arena->first) + arena->used - size;
}

void *arena_alloc(size_t size)
{
    if (size > LARGEST)
        return arena_map(size);
    const unsigned size_class = class_of(size);
    pthread_mutex_lock(&arena->lock);
    struct free_block *const reused = arena->free[size_class];
    if (reused)
        arena->free[size_class] = reused->next;
    void *const block = reused ? reused : carve((size_t)SMALLEST << size_class);
    pthread_mutex_unlock(&arena->lock);
    return reused ? memset(block, 0, size) : block;
}

void arena_free(void *block, size_t size)
{
    if (size > LARGEST) {
        munmap(block, size);
        return;
    }
    struct free_block **const list = &arena->free[class_of(size)];
    pthread_mutex_lock(&arena->lock);
    ((struct free_block *)block)->next = *list;
    *list = block;
    pthread_mutex_unlock(&arena->lock);
}
