/* SPDX-License-Identifier: MIT */
/*
 * Tests how cost grows with entries that overlap, and with entries that a call is not about.
 */
#include "growth.h"

#include <errno.h>
#include <sys/resource.h>

static struct pindown_ref *get_remote(struct pindown_cache *cache, void *addr, size_t len,
                                      unsigned flags)
{
    const struct pindown_request request = {sizeof request, addr, len, PINDOWN_REMOTE_READ, flags};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(cache, &request, &ref));
    return ref;
}

/* No window holds another. Each is held, and so stays in the index after it has left the cache. */
static void slide(struct pindown_cache *cache, size_t count, size_t len, size_t step)
{
    const size_t size = pages(count * step / pages(1) + len / pages(1) + 3);
    char *const array = map(size), *const beside = array + size - pages(1);
    struct pindown_ref **const refs = (void *)map(count * sizeof(struct pindown_ref *));
    for (size_t i = 0; i < count; i++)
        refs[i] = get_remote(cache, array + i * step, len, 0);
    for (size_t i = 0; i < count; i++)
        pindown_put(get_remote(cache, array + i * 7919 % count * step, len, 0));
    CHECK_OP(counted_live(), >=, count);
    note_peak();
    for (size_t i = 0; i < count / 10; i++)
        map_at(beside, pages(1));
    map_at(array, size);
    for (size_t i = 0; i < count; i++)
        pindown_put(refs[i]);
    pindown_put(get_remote(cache, array, len, 0));
    CHECK_EQ(counted_live(), 1);
}

static void long_windows(struct pindown_cache *cache, size_t count)
{
    slide(cache, count, 2000000, 8);
}

TEST_EACH_FOR(a_hundred_thousand_windows_of_2_mb, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"windows", long_windows, 100000, 512}, variant);
}

static void short_windows(struct pindown_cache *cache, size_t count)
{
    slide(cache, count, 100, 1);
}

TEST_EACH_FOR(a_hundred_thousand_short_windows, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"windows", short_windows, 100000, 512}, variant);
}

/* Each registration is one that no later get may use: it is exact, or its pages have gone. */
static void held_on_one_buffer(struct pindown_cache *cache, size_t count)
{
    char *const buffer = map_apart(pages(1));
    struct pindown_ref **const refs = (struct pindown_ref **)map(count * sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        refs[i] = get_remote(cache, buffer, 8, i < count / 2 ? 0 : PINDOWN_REQUEST_EXACT);
        if (i < count / 2)
            map_at(buffer, pages(1));
        else
            pindown_put(get_remote(cache, buffer + i % 2 * 8, 8, 0));
    }
    CHECK_EQ(counted_live(), count + 2);
    note_peak();
    for (size_t i = 0; i < count; i++)
        pindown_put(refs[i]);
}

TEST_EACH_FOR(fifty_thousand_registrations_are_held_on_one_buffer, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"references", held_on_one_buffer, 50000, 512}, variant);
}

static void caches_on_one_buffer(struct pindown_cache *first, size_t count)
{
    enum { ROUNDS = 100 };
    struct pindown_cache **const caches = (struct pindown_cache **)map(count * sizeof(void *));
    char *const buffer = map_apart(pages(1));
    caches[0] = first;
    for (size_t i = 1; i < count; i++)
        caches[i] = counting_open_with(NULL);
    size_t missed_again = 0;
    for (int round = 0; round < ROUNDS; round++) {
        map_at(buffer, pages(1));
        for (size_t i = 0; i < count; i++) {
            CHECK(!touch(caches[i], buffer, 8));
            if (!touch(caches[i], buffer, 8)) {
                CHECK(uncached(caches[i], PINDOWN_UNCACHED_MAP_COUNT) > 0);
                missed_again++;
            }
        }
    }
    /* Older kernels ration the reading of the list of mappings, and each cache adds two to it. */
    CHECK_OP(missed_again, <=, has_maps_query() ? 0 : ROUNDS * count / 50);
    note_peak();
    for (size_t i = 1; i < count; i++)
        CHECK_OK(pindown_close(caches[i]));
}

TEST_EACH_FOR(two_thousand_caches_on_one_buffer, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"caches", caches_on_one_buffer, 1999, 32 << 10}, variant);
}

/* The calls are more with more entries, so that any cost for each entry is quadratic. */
static void large_unrelated_calls(struct pindown_cache *cache, size_t count)
{
    const size_t large = (size_t)8 << 30;
    char *const array = map(pages(count));
    for (size_t i = 0; i < count; i++)
        touch(cache, array + pages(i), 8);
    note_peak();
    for (size_t i = 0; i < count / 100; i++) {
        if (i == count / 200) {
            CHECK_OK(pindown_invalidate(cache, array + pages(1), pages(count - 1)));
            CHECK_EQ(counted_live(), 1);
        }
        char *const other = mmap(NULL, large, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(other != MAP_FAILED);
        unmap(other, large);
    }
    CHECK(touch(cache, array, 8));
}

TEST_EACH_FOR(unrelated_calls_of_8_gib_at_and_after_a_peak, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"regions", large_unrelated_calls, 1000000, 512}, variant);
}

static struct pindown_allocation device_memory;

static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx;
    const uintptr_t offset = (uintptr_t)addr - (uintptr_t)device_memory.base;
    *allocation = (struct pindown_allocation){(void *)addr, pages(1), 1 + offset};
    return offset < device_memory.len ? 0 : -ENOENT;
}

/*
 * The budget has room for four of the host's buffers. First they are idle, and then they are held.
 */
static void misses_at_the_budget(struct pindown_cache *unused, size_t count)
{
    (void)unused;
    const size_t limit = 8 << 20, len = limit / 8;
    set_limit(RLIMIT_MEMLOCK, limit);
    become_ordinary_user();
    device_memory = (struct pindown_allocation){map(pages(count)), pages(count), 0};
    struct pindown_cache *const cache = counting_open_with(
        &(struct pindown_options){.size = sizeof(struct pindown_options), .identify = identify});
    char *const array = map(64 * len);
    for (size_t i = 0; i < count; i++)
        touch(cache, (char *)device_memory.base + pages(i), 8);
    note_peak();
    struct pindown_ref *held[4] = {0};
    for (size_t i = 0; i < count; i++) {
        if (i >= count / 2 && i < count / 2 + 4)
            held[i % 4] = hold(cache, array + (60 + i % 4) * len, len);
        CHECK(!touch(cache, array + i % 60 * len, len));
    }
    CHECK_EQ(counted_live(), count + 4);
    for (size_t i = 0; i < 4; i++)
        pindown_put(held[i]);
    CHECK_OK(pindown_close(cache));
}

TEST_EACH_FOR(host_misses_at_the_budget_beside_many_entries_of_a_device, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"entries", misses_at_the_budget, 100000, 512}, variant);
}
