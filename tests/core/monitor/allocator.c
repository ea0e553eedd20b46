/* SPDX-License-Identifier: MIT */
/*
 * Tests that neither a hook nor the event thread allocates. This program has a malloc of its own,
 * which releases memory on every call while it holds its one lock, so either would deadlock at
 * once.
 */
#include "fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *_Atomic scratch; /* a cached page, discarded by every call */

static void enter(void)
{
    pthread_mutex_lock(&lock);
    if (scratch)
        madvise(scratch, pages(1), MADV_DONTNEED);
}

/* A block is a mapping of its own, after one page that holds the size. */
void *malloc(size_t size)
{
    enter();
    char *const header = map(pages(1) + size);
    memcpy(header, &size, sizeof size);
    pthread_mutex_unlock(&lock);
    return header + pages(1);
}

size_t malloc_usable_size(void *ptr)
{
    return ptr ? *(const size_t *)((char *)ptr - pages(1)) : 0;
}

void free(void *ptr)
{
    enter();
    if (ptr)
        unmap((char *)ptr - pages(1), pages(1) + malloc_usable_size(ptr));
    pthread_mutex_unlock(&lock);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    CHECK_OP(alignment, <=, pages(1));
    return malloc(size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = aligned_alloc(alignment, size);
    return 0;
}

void *calloc(size_t nmemb, size_t size)
{
    return aligned_alloc(1, nmemb * size);
}

void *realloc(void *ptr, size_t size)
{
    void *const block = malloc(size);
    if (ptr)
        memcpy(block, ptr, size < malloc_usable_size(ptr) ? size : malloc_usable_size(ptr));
    free(ptr);
    return block;
}

static struct fixture fixture;

static void step_use_block(void *unused, uint64_t *random)
{
    (void)unused;
    const size_t len = 1 + test_random(random) % 10000;
    char *const block = malloc(len);
    pindown_put(fixture_get(&fixture, scratch, 1, 0));
    fixture_use(&fixture, block, len);
    fixture_use(&fixture, block, len);
    free(block);
}

static void run_threads(int monitor)
{
    scratch = map(pages(1));
    fixture.options.max_regions = 8;
    fixture_open(&fixture, monitor);
    struct workers workers = {0};
    workers_add(&workers, 3, step_use_block, NULL);
    workers_finish(&workers, 50);
    CHECK_OP(fixture_stats(&fixture).hits, >, 0);
    CHECK_OP(fixture_stats(&fixture).invalidations, >, 0);
    fixture_close(&fixture);
}

static _Atomic size_t messages;

static void allocating_log(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    char *volatile copy = strdup(message);
    free(copy);
    messages++;
}

TEST_EACH(every_allocation_releases_and_the_log_allocates, detecting_monitors)
{
    fixture.options.log = allocating_log;
    fixture.options.log_level = PINDOWN_LOG_DEBUG;
    run_threads(variant);
    CHECK_OP(messages, >, 0);
}

TEST_EACH(every_allocation_releases_and_the_log_goes_to_stderr, detecting_monitors)
{
    const int log = memfd_create("log", 0);
    const pid_t child = child_start();
    if (child == 0) {
        CHECK_EQ(dup2(log, STDERR_FILENO), STDERR_FILENO);
        setenv("PINDOWN_LOG", "debug", 1);
        run_threads(variant);
        child_done();
    }
    child_wait(child);
    CHECK_OP(lseek(log, 0, SEEK_END), >, 0);
}
