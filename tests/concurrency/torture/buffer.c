/* SPDX-License-Identifier: MIT */
/* Makes the torture's buffers, and releases their pages by calls that are chosen at random. */
#include "buffer.h"

#include "scenarios/memory_calls.h"
#include "support/harness.h"
#include "torture.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t bytes(size_t pages)
{
    return pages * (size_t)getpagesize();
}

unsigned random_below(struct rng *rng, unsigned limit)
{
    return (unsigned)(test_random(&rng->state) % limit);
}

static bool bypasses_libc(struct rng *rng, unsigned kind)
{
    return (rng->raw & kind) && random_below(rng, 2);
}

static char *map(void *addr, size_t len, int flags, bool raw)
{
    char *const mapped = raw ? raw_mmap(addr, len, ANONYMOUS | flags)
                             : mmap(addr, len, READ_WRITE, ANONYMOUS | flags, -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static void unmap(void *addr, size_t len, struct rng *rng)
{
    if (bypasses_libc(rng, RAW_UNMAP))
        CHECK_EQ(raw_munmap(addr, len), 0);
    else if (random_below(rng, 4) == 0)
        CHECK_EQ(syscall(SYS_munmap, addr, len), 0);
    else
        CHECK_EQ(munmap(addr, len), 0);
}

static void adopt_block(struct buffer *buffer, void *block)
{
    CHECK(block != NULL);
    buffer->block = block;
    buffer->pages = (char *)block + bytes(1) - (uintptr_t)block % bytes(1);
}

/* malloc() gives the larger size a mapping of its own, once torture() has fixed the threshold. */
static size_t block_size(enum source source)
{
    return bytes(source == FROM_HEAP ? BUFFER_PAGES + 1 : 4 * BUFFER_PAGES);
}

static char *attach_segment(void)
{
    const int id = shmget(IPC_PRIVATE, bytes(BUFFER_PAGES), 0600);
    if (id < 0)
        return NULL;
    char *const attached = shmat(id, NULL, 0);
    CHECK_EQ(shmctl(id, IPC_RMID, NULL), 0);
    CHECK(attached != MAP_FAILED);
    return attached;
}

void buffer_make(struct buffer *buffer, enum source source, struct rng *rng)
{
    *buffer = (struct buffer){.source = source};
    if (source == FROM_HEAP || source == FROM_MAPPED_CHUNK)
        adopt_block(buffer, malloc(block_size(source)));
    else if (source == FROM_SYSV)
        buffer->pages = attach_segment();
    if (!buffer->pages) {
        buffer->source = FROM_MMAP;
        buffer->pages = map(NULL, bytes(BUFFER_PAGES), 0, bypasses_libc(rng, RAW_MAP));
    }
}

void buffer_free(struct buffer *buffer, struct rng *rng)
{
    if (buffer->source == FROM_MMAP) {
        const size_t first = bytes(random_below(rng, BUFFER_PAGES));
        if (first)
            unmap(buffer->pages, first, rng);
        unmap(buffer->pages + first, bytes(BUFFER_PAGES) - first, rng);
    } else if (buffer->source == FROM_SYSV) {
        CHECK_EQ(shmdt(buffer->pages), 0);
    } else {
        free(buffer->block);
#ifdef __GLIBC__
        if (random_below(rng, 4) == 0)
            malloc_trim(0);
#endif
    }
}

static char *some_pages(const struct buffer *buffer, struct rng *rng, size_t *len)
{
    const unsigned first = random_below(rng, BUFFER_PAGES);
    *len = bytes(1 + random_below(rng, BUFFER_PAGES - first));
    return buffer->pages + bytes(first);
}

void buffer_discard(struct buffer *buffer, struct rng *rng)
{
    size_t len;
    char *const addr = some_pages(buffer, rng, &len);
    const int advice = random_below(rng, 8) ? MADV_DONTNEED : MADV_FREE;
    if (bypasses_libc(rng, RAW_DISCARD))
        CHECK_EQ(raw_syscall(SYS_madvise, (long)addr, (long)len, advice, 0, 0, 0), 0);
    else
        CHECK_EQ(madvise(addr, len, advice), 0);
}

void buffer_map_over(struct buffer *buffer, struct rng *rng)
{
    size_t len;
    char *const addr = some_pages(buffer, rng, &len);
    map(addr, len, MAP_FIXED, bypasses_libc(rng, RAW_UNMAP));
}

void page_unmap(char *page, struct rng *rng)
{
    unmap(page, bytes(1), rng);
}

bool page_map_if_free(char *page, struct rng *rng)
{
    if (msync(page, bytes(1), MS_ASYNC) == 0)
        return false;
    CHECK(map(page, bytes(1), 0, bypasses_libc(rng, RAW_MAP)) == page);
    return true;
}

static void move_page(char *from, char *to, int flags)
{
    CHECK(mremap(from, bytes(1), bytes(1), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
}

static void remap_onto(struct buffer *buffer, struct rng *rng)
{
    move_page(map(NULL, bytes(1), 0, false), buffer->pages + bytes(random_below(rng, BUFFER_PAGES)),
              0);
}

/* It goes page by page, since older kernels move only one mapping at a time. */
static void remap_away(struct buffer *buffer, struct rng *rng)
{
    char *const to = map(NULL, bytes(BUFFER_PAGES), 0, false);
    const bool keeps_old = random_below(rng, 2);
    for (size_t offset = 0; offset < bytes(BUFFER_PAGES); offset += bytes(1))
        move_page(buffer->pages + offset, to + offset, keeps_old ? REMAP_DONTUNMAP : 0);
    if (keeps_old)
        unmap(to, bytes(BUFFER_PAGES), rng);
    else
        buffer->pages = to;
}

static void reallocate(struct buffer *buffer, struct rng *rng)
{
    const size_t size = block_size(buffer->source) + bytes(random_below(rng, 16));
    adopt_block(buffer, realloc(buffer->block, size));
}

static void free_and_make(struct buffer *buffer, struct rng *rng)
{
    buffer_free(buffer, rng);
    buffer_make(buffer, random_below(rng, 2) ? FROM_MMAP : (enum source)random_below(rng, SOURCES),
                rng);
}

void buffer_release(struct buffer *buffer, struct rng *rng)
{
    static void (*const scenarios[SOURCES][8])(struct buffer *, struct rng *) = {
        [FROM_MMAP] = {buffer_discard, buffer_map_over, remap_onto, remap_away},
        [FROM_HEAP] = {buffer_discard, reallocate},
        [FROM_MAPPED_CHUNK] = {buffer_discard, reallocate},
    };
    void (*const scenario)(struct buffer *, struct rng *) =
        scenarios[buffer->source][random_below(rng, 8)];
    (scenario ? scenario : free_and_make)(buffer, rng);
}
