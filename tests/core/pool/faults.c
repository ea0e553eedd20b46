/* SPDX-License-Identifier: MIT */
/* Tests the pool when its first allocation or mapping fails, then its second, and so on. */
#include "pools.h"

#include "os/test_points.h"
#include "pool/check.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static unsigned calls, first_failure, failures;
static bool keep_failing;

/* The linker sends the pool's calls here. */
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(free) __real_free, __wrap_free;
static _Thread_local long blocks;

void *__wrap_calloc(size_t count, size_t size)
{
    void *const block = __real_calloc(count, size);
    blocks += block != NULL;
    return block;
}

void __wrap_free(void *block)
{
    blocks -= block != NULL;
    __real_free(block);
}

static int fault(long nr, long arg0, long arg1)
{
    (void)nr, (void)arg0, (void)arg1;
    if (++calls < first_failure || (calls > first_failure && !keep_failing))
        return 0;
    failures++;
    return -ENOMEM;
}

static bool worked(int result)
{
    CHECK(result == 0 ||
          (result == -ENOMEM && failures > 0 && strstr(pindown_last_error(), "no memory")));
    return result == 0;
}

static void exercise(uint32_t flags)
{
    static const size_t sizes[] = {64, 5000, SLAB / 2, SLAB / 2, 64, 3 * SLAB, HUGE_SLAB + 1, 64};
    enum { COUNT = sizeof sizes / sizeof *sizes };
    const struct pindown_pool_options options = {.size = sizeof options, .flags = flags};
    struct pindown_pool *pool = NULL;
    if (!worked(pindown_pool_open(&options, &pool))) {
        CHECK(!pool);
        return;
    }
    void *buffers[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        if (worked(pindown_pool_alloc(pool, sizes[i], &buffers[i])))
            *(int *)buffers[i] = i;
        else
            CHECK(!buffers[i]);
        CHECK_POOL(pool);
    }
    for (int i = 0; i < COUNT; i++) {
        CHECK(!buffers[i] || *(int *)buffers[i] == i);
        CHECK_OK(pindown_pool_free(pool, buffers[i]));
        CHECK_POOL(pool);
    }
    pindown_pool_close(pool);
}

static long mapped_pages(void)
{
    char text[64] = "";
    const int fd = open("/proc/self/statm", O_RDONLY);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        test_skip("no /proc");
    close(fd);
    return strtol(text, NULL, 10);
}

static void sweep(uint32_t flags)
{
    first_failure = 0;
    do {
        first_failure++;
        calls = failures = 0;
        exercise(flags);
        CHECK_EQ(blocks, 0);
    } while (failures > 0);
    CHECK_OP(first_failure, >, 6);
}

static const char *const sweeps[] = {"once", "from-then-on", "huge-once", "huge-from-then-on",
                                     NULL};

TEST_EACH(every_failure_is_reported_and_leaks_nothing, sweeps)
{
    const uint32_t flags = variant >= 2 ? PINDOWN_POOL_HUGE_PAGES : 0;
    keep_failing = variant % 2;
    pd_testing.fault = fault;
    sweep(flags); /* the first use of malloc maps its heap */
    const long pages = mapped_pages();
    sweep(flags);
    CHECK_EQ(mapped_pages(), pages);
}

__typeof__(pthread_atfork) __real_pthread_atfork, __wrap_pthread_atfork;
static bool refuse_handlers;

int __wrap_pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    return refuse_handlers ? ENOMEM : __real_pthread_atfork(before, in_parent, in_child);
}

TEST(a_refused_fork_handler_fails_only_that_open)
{
    struct pindown_pool *pool;
    refuse_handlers = true;
    CHECK_EQ(pindown_pool_open(NULL, &pool), -ENOMEM);
    refuse_handlers = false;
    CHECK_OK(pindown_pool_open(NULL, &pool));
    pindown_pool_close(pool);
}
