/* SPDX-License-Identifier: MIT */
/*
 * Tests device memory, which the cache validates through the identify callback. The allocator here
 * stands in for a GPU driver: it hands out the same addresses again with other pages behind them,
 * and no monitor sees it happen. Its pages are those of a memfd, replaced by hole punching, and
 * io_uring really pins them.
 */
#include "support/harness.h"
#include "support/pinned.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOTS = 64, SLOT_SIZE = 64 << 10 };

typedef int identify_fn(void *ctx, const void *addr, struct pindown_allocation *allocation);

static struct {
    int fd;
    char *arena;
    pthread_mutex_t lock; /* guards the rest */
    struct pindown_allocation slots[SLOTS];
    uint64_t last_id;
} driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_uint queries;

static char *driver_alloc(size_t slot, size_t offset, size_t len)
{
    char *const base = driver.arena + slot * SLOT_SIZE + offset;
    pthread_mutex_lock(&driver.lock);
    driver.slots[slot] = (struct pindown_allocation){base, len, ++driver.last_id};
    pthread_mutex_unlock(&driver.lock);
    return base;
}

static void driver_free(size_t slot)
{
    pthread_mutex_lock(&driver.lock);
    driver.slots[slot] = (struct pindown_allocation){0};
    CHECK_EQ(fallocate(driver.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                       (off_t)(slot * SLOT_SIZE), SLOT_SIZE),
             0);
    pthread_mutex_unlock(&driver.lock);
}

static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    CHECK(ctx == &driver);
    atomic_fetch_add(&queries, 1);
    const uintptr_t offset = (uintptr_t)addr - (uintptr_t)driver.arena;
    if (offset >= (size_t)SLOTS * SLOT_SIZE)
        return -ENOENT;
    pthread_mutex_lock(&driver.lock);
    *allocation = driver.slots[offset / SLOT_SIZE];
    pthread_mutex_unlock(&driver.lock);
    return (uintptr_t)addr - (uintptr_t)allocation->base < allocation->len ? 0 : -ENXIO;
}

/* A driver that gives a new allocation the id of an old one. */
static int identify_without_ids(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    const int error = identify(ctx, addr, allocation);
    allocation->id = 1;
    return error;
}

static struct pindown_options start_driver(identify_fn *callback)
{
    driver.fd = memfd_create("device", 0);
    CHECK_EQ(ftruncate(driver.fd, SLOTS * SLOT_SIZE), 0);
    driver.arena = mmap(NULL, SLOTS * SLOT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, driver.fd, 0);
    CHECK(driver.arena != MAP_FAILED);
    return (struct pindown_options){
        .size = sizeof(struct pindown_options), .identify = callback, .ctx = &driver};
}

static struct device *open_with(identify_fn *callback)
{
    const struct pindown_options options = start_driver(callback);
    return pinned_open_with(&options);
}

static const char *const drivers[] = {"new-ids", "control-same-id", NULL};

TEST_EACH(an_address_that_comes_back_is_registered_anew, drivers)
{
    enum { ROUNDS = 50 };
    struct device *const device = open_with(variant ? identify_without_ids : identify);
    unsigned stale = 0;
    for (int i = 0; i < ROUNDS; i++) {
        char *const buffer = driver_alloc(0, 0, SLOT_SIZE);
        stale += !pinned_use(device, buffer, SLOT_SIZE);
        stale += !pinned_use(device, buffer + 5000, 100);
        driver_free(0);
    }
    CHECK_EQ(stale, variant ? 2 * (ROUNDS - 1) : 0);
    CHECK_EQ(pinned_stats(device).pins, variant ? 1 : ROUNDS);
    CHECK_OP(pinned_stats(device).regions, <=, 2);
    CHECK_OP(queries, >=, 2 * ROUNDS);
    pinned_close(device);
}

TEST(host_memory_in_the_same_cache_is_still_monitored)
{
    struct device *const device = open_with(identify);
    char *const host =
        mmap(NULL, SLOT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *const buffer = driver_alloc(0, 0, SLOT_SIZE);
    for (int i = 0; i < 4; i++) {
        if (i == 2)
            CHECK_EQ(madvise(host, SLOT_SIZE, MADV_DONTNEED), 0);
        CHECK(pinned_use(device, host, SLOT_SIZE));
        CHECK(pinned_use(device, buffer, SLOT_SIZE));
    }
    CHECK_EQ(pinned_stats(device).hits, 5);
    pinned_close(device);
}

static bool handed_to_host;

static int identify_until_handed_over(void *ctx, const void *addr,
                                      struct pindown_allocation *allocation)
{
    return handed_to_host ? -ENOENT : identify(ctx, addr, allocation);
}

TEST(addresses_that_pass_from_the_device_to_the_host_miss)
{
    struct device *const device = open_with(identify_until_handed_over);
    char *const buffer = driver_alloc(0, 0, SLOT_SIZE);
    CHECK(pinned_use(device, buffer, SLOT_SIZE));
    driver_free(0);
    handed_to_host = true;
    CHECK(pinned_use(device, buffer, SLOT_SIZE));
    CHECK_EQ(pinned_stats(device).hits, 0);
    pinned_close(device);
}

TEST(a_held_registration_outlives_its_allocation_and_serves_nobody_else)
{
    struct device *const device = open_with(identify);
    char *const buffer = driver_alloc(0, 0, SLOT_SIZE);
    struct pindown_ref *old;
    CHECK_OK(pindown_get(device->cache, buffer, SLOT_SIZE, 0, &old));
    driver_free(0);
    driver_alloc(0, 0, SLOT_SIZE);
    CHECK(pinned_use(device, buffer, SLOT_SIZE));
    CHECK(!pinned_fresh(device, old, buffer, SLOT_SIZE));
    CHECK_EQ(pinned_stats(device).unpins, 0);
    pindown_put(old);
    CHECK(pinned_use(device, buffer, SLOT_SIZE));
    CHECK_EQ(pinned_stats(device).regions, 1);
    pinned_close(device);
}

TEST(a_registration_stays_inside_its_allocation)
{
    struct device *const device = open_with(identify);
    char *const buffer = driver_alloc(0, 512, 1024);
    struct pindown_ref *ref;
    void *start;
    size_t len;
    CHECK_OK(pindown_get(device->cache, buffer + 100, 100, 0, &ref));
    pindown_ref_range(ref, &start, &len);
    CHECK((char *)start >= buffer && (char *)start + len <= buffer + 1024);
    pindown_put(ref);
    CHECK_OK(pindown_get(device->cache, buffer + 100, 100, PINDOWN_REMOTE_READ, &ref));
    pindown_ref_range(ref, &start, &len);
    CHECK(start == buffer + 100 && len == 100);
    pindown_put(ref);

    CHECK_OP(pindown_get(device->cache, buffer + 1000, 25, 0, &ref), <, 0);
    CHECK(strstr(pindown_last_error(), "allocation"));
    CHECK_EQ(pinned_stats(device).pins, 2);
    pinned_close(device);
}

TEST(an_error_of_the_driver_fails_the_get_even_on_a_hit)
{
    struct device *const device = open_with(identify);
    char *const buffer = driver_alloc(0, 0, SLOT_SIZE);
    CHECK(pinned_use(device, buffer, 64));
    driver_free(0);
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(device->cache, buffer, 64, 0, &ref), -ENXIO);
    CHECK(strstr(pindown_last_error(), "cannot identify"));
    pinned_close(device);
}

/* Nothing tells the cache of a free, and these addresses never come back. */
TEST(dead_entries_stay_bounded_with_no_limit_set)
{
    struct pindown_options options = start_driver(identify);
    options.max_bytes = options.max_regions = SIZE_MAX;
    struct device *const device = pinned_open_with(&options);
    char *const lasting = driver_alloc(0, 0, 64);
    CHECK(pinned_use(device, lasting, 64));
    uint64_t most = 0;
    for (size_t i = 0; i < (size_t)(SLOTS - 1) * 16; i++) {
        const size_t slot = 1 + i / 16;
        CHECK(pinned_use(device, driver_alloc(slot, i % 16 * 4096, 64), 64));
        driver_free(slot);
        const uint64_t regions = pinned_stats(device).regions;
        most = regions > most ? regions : most;
    }
    CHECK_OP(most, <=, 100);
    const uint64_t hits = pinned_stats(device).hits;
    CHECK(pinned_use(device, lasting, 64));
    CHECK_EQ(pinned_stats(device).hits, hits + 1);
    pinned_close(device);
}

static struct device *reentered;

/* Each of these calls takes the cache's lock. */
static int identify_and_reenter(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    static char elsewhere;
    pinned_stats(reentered);
    CHECK_OK(pindown_invalidate(reentered->cache, &elsewhere, 1));
    return identify(ctx, addr, allocation);
}

TEST(the_driver_is_asked_with_no_lock_held)
{
    reentered = open_with(identify_and_reenter);
    for (size_t i = 0; i < 200; i++) {
        char *const buffer = driver_alloc(i % SLOTS, 0, 64);
        CHECK(pinned_use(reentered, buffer, 64));
        CHECK(pinned_use(reentered, buffer, 64));
        driver_free(i % SLOTS);
    }
    CHECK_EQ(pinned_stats(reentered).hits, 200);
    pinned_close(reentered);
}

enum { THREADS = 4, SHARED_SLOTS = 3, THREAD_ROUNDS = 1000 };

static void *reuse_addresses(void *device)
{
    static pthread_mutex_t owners[SHARED_SLOTS] = {
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    static atomic_uint next_seed;
    uint64_t seed = atomic_fetch_add(&next_seed, 1);
    for (int i = 0; i < THREAD_ROUNDS; i++) {
        const size_t slot = test_random(&seed) % SHARED_SLOTS, len = 4096 << test_random(&seed) % 3;
        pthread_mutex_lock(&owners[slot]);
        char *const buffer = driver_alloc(slot, test_random(&seed) % 3 * 4096, len);
        CHECK(pinned_use(device, buffer, len));
        CHECK(pinned_use(device, buffer, len));
        driver_free(slot);
        pthread_mutex_unlock(&owners[slot]);
    }
    return NULL;
}

TEST(threads_that_get_each_others_addresses_see_their_own_pages)
{
    struct device *const device = open_with(identify);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, reuse_addresses, device), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK_OP(pinned_stats(device).hits, >, THREADS * THREAD_ROUNDS / 2);
    pinned_close(device);
}
