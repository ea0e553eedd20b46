/* SPDX-License-Identifier: MIT */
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

unsigned roll(struct dice *dice, unsigned sides)
{
    return (unsigned)(test_random(&dice->state) % sides);
}

static bool goes_raw(struct dice *dice, unsigned kind)
{
    return (dice->raw & kind) && roll(dice, 2);
}

static char *map(void *addr, size_t len, int flags, bool raw)
{
    char *const mapped = raw ? raw_mmap(addr, len, ANONYMOUS | flags)
                             : mmap(addr, len, READ_WRITE, ANONYMOUS | flags, -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static void unmap(void *addr, size_t len, struct dice *dice)
{
    if (goes_raw(dice, RAW_UNMAP))
        CHECK_EQ(raw_munmap(addr, len), 0);
    else if (roll(dice, 4) == 0)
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

/* malloc maps a block of this size by itself, once torture() has fixed the threshold. */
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

void buffer_make(struct buffer *buffer, enum source source, struct dice *dice)
{
    *buffer = (struct buffer){.source = source};
    if (source == FROM_HEAP || source == FROM_MAPPED_CHUNK)
        adopt_block(buffer, malloc(block_size(source)));
    else if (source == FROM_SYSV)
        buffer->pages = attach_segment();
    if (!buffer->pages) {
        buffer->source = FROM_MMAP;
        buffer->pages = map(NULL, bytes(BUFFER_PAGES), 0, goes_raw(dice, RAW_MAP));
    }
}

void buffer_free(struct buffer *buffer, struct dice *dice)
{
    if (buffer->source == FROM_MMAP) {
        const size_t first = bytes(roll(dice, BUFFER_PAGES));
        if (first)
            unmap(buffer->pages, first, dice);
        unmap(buffer->pages + first, bytes(BUFFER_PAGES) - first, dice);
    } else if (buffer->source == FROM_SYSV) {
        CHECK_EQ(shmdt(buffer->pages), 0);
    } else {
        free(buffer->block);
#ifdef __GLIBC__
        if (roll(dice, 4) == 0)
            malloc_trim(0);
#endif
    }
}

static char *some_pages(const struct buffer *buffer, struct dice *dice, size_t *len)
{
    const unsigned first = roll(dice, BUFFER_PAGES);
    *len = bytes(1 + roll(dice, BUFFER_PAGES - first));
    return buffer->pages + bytes(first);
}

void buffer_discard(struct buffer *buffer, struct dice *dice)
{
    size_t len;
    char *const addr = some_pages(buffer, dice, &len);
    const int advice = roll(dice, 8) ? MADV_DONTNEED : MADV_FREE;
    if (goes_raw(dice, RAW_DISCARD))
        CHECK_EQ(raw_syscall(SYS_madvise, (long)addr, (long)len, advice, 0, 0, 0), 0);
    else
        CHECK_EQ(madvise(addr, len, advice), 0);
}

void buffer_map_over(struct buffer *buffer, struct dice *dice)
{
    size_t len;
    char *const addr = some_pages(buffer, dice, &len);
    map(addr, len, MAP_FIXED, goes_raw(dice, RAW_UNMAP));
}

void page_vacate(char *page, struct dice *dice)
{
    unmap(page, bytes(1), dice);
}

bool page_refill(char *page, struct dice *dice)
{
    if (msync(page, bytes(1), MS_ASYNC) == 0)
        return false;
    CHECK(map(page, bytes(1), 0, goes_raw(dice, RAW_MAP)) == page);
    return true;
}

static void move_page(char *from, char *to, int flags)
{
    CHECK(mremap(from, bytes(1), bytes(1), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
}

static void remap_onto(struct buffer *buffer, struct dice *dice)
{
    move_page(map(NULL, bytes(1), 0, false), buffer->pages + bytes(roll(dice, BUFFER_PAGES)), 0);
}

/* Page by page, since older kernels move only one mapping at a time. */
static void remap_away(struct buffer *buffer, struct dice *dice)
{
    char *const to = map(NULL, bytes(BUFFER_PAGES), 0, false);
    const bool keeps_old = roll(dice, 2);
    for (size_t offset = 0; offset < bytes(BUFFER_PAGES); offset += bytes(1))
        move_page(buffer->pages + offset, to + offset, keeps_old ? REMAP_DONTUNMAP : 0);
    if (keeps_old)
        unmap(to, bytes(BUFFER_PAGES), dice);
    else
        buffer->pages = to;
}

static void reallocate(struct buffer *buffer, struct dice *dice)
{
    const size_t size = block_size(buffer->source) + bytes(roll(dice, 16));
    adopt_block(buffer, realloc(buffer->block, size));
}

static void renew(struct buffer *buffer, struct dice *dice)
{
    buffer_free(buffer, dice);
    buffer_make(buffer, roll(dice, 2) ? FROM_MMAP : (enum source)roll(dice, SOURCES), dice);
}

void buffer_release(struct buffer *buffer, struct dice *dice)
{
    static void (*const ways[SOURCES][8])(struct buffer *, struct dice *) = {
        [FROM_MMAP] = {buffer_discard, buffer_map_over, remap_onto, remap_away},
        [FROM_HEAP] = {buffer_discard, reallocate},
        [FROM_MAPPED_CHUNK] = {buffer_discard, reallocate},
    };
    void (*const way)(struct buffer *, struct dice *) = ways[buffer->source][roll(dice, 8)];
    (way ? way : renew)(buffer, dice);
}
