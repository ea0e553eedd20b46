/* SPDX-License-Identifier: MIT */
/*
 * Tests scans and rings: how many blocks of slots a scan reads, how large a ring gets, and that
 * entries are unpinned at the right time without membarrier(), with two caches, or after a fork.
 */
#include "cache/threads.h"
#include "support/harness.h"

#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MANY = 100000, BLOCKS = MANY / PD_SLOTS, FEW_BLOCKS = 8, PAGE = 64 << 10 };

static struct pindown_cache *cache;
static struct pindown_ref *refs[MANY];
static size_t blocks_read, pinned;

static void count_blocks(enum pd_test_point point)
{
    blocks_read += point == PD_AT_SCAN_BLOCK;
}

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)req;
    *handle = ctx;
    pinned++;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    pinned--;
    return 0;
}

static void open_cache(size_t max_regions)
{
    const struct pindown_backend backend = {
        .size = sizeof backend, .pin = pin, .unpin = unpin, .flags = PINDOWN_BACKEND_FORK_SAFE};
    const struct pindown_options options = {.size = sizeof options,
                                            .max_bytes = SIZE_MAX,
                                            .max_regions = max_regions,
                                            .monitor = PINDOWN_MONITOR_MANUAL};
    CHECK_OK(pindown_open(&backend, NULL, &options, &cache));
    pd_testing.at_point = count_blocks;
}

static char *buffer(size_t index)
{
    static char *memory;
    if (!memory)
        memory = (char *)pd_reserve((size_t)(MANY + 1) * PAGE, 0);
    CHECK((long)memory > 0);
    return memory + index * PAGE;
}

/* Returns a reference in a slot. That takes two gets, since the reference of a miss is a count. */
static struct pindown_ref *hold(size_t index)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, buffer(index), 1, 0, &ref));
    pindown_put(ref);
    CHECK_OK(pindown_get(cache, buffer(index), 1, 0, &ref));
    return ref;
}

static size_t cost_of_a_reap(void)
{
    pindown_put(hold(MANY));
    const size_t before = pinned;
    blocks_read = 0;
    CHECK_OK(pindown_invalidate(cache, buffer(MANY), 1));
    CHECK_EQ(pinned, before - 1);
    return blocks_read;
}

static void *hold_many(void *arg)
{
    for (size_t i = 0; i < MANY; i++)
        refs[i] = hold(0);
    return arg;
}

/* Puts the oldest of the references in flight and gets a new one, in each round. */
static void cycle_references(size_t in_flight, size_t rounds)
{
    for (size_t i = 0; i < rounds; i++) {
        pindown_put(refs[i % in_flight]);
        refs[i % in_flight] = hold(0);
    }
}

static size_t ring_size(void)
{
    size_t size = 1;
    const struct pd_block *const current = pd_self.thread->ring.current;
    for (const struct pd_block *block = current->next; block != current; block = block->next)
        size++;
    return size;
}

TEST(a_reap_reads_a_reference_once_however_long_it_is_held)
{
    open_cache(0);
    hold_many(NULL);
    CHECK_OP(cost_of_a_reap(), >=, BLOCKS);
    CHECK_OP(cost_of_a_reap(), <=, FEW_BLOCKS);
}

TEST(an_eviction_does_not_read_the_references_in_flight_again)
{
    open_cache(4);
    hold_many(NULL);
    for (size_t i = 1; i < 100; i++) {
        blocks_read = 0;
        pindown_put(hold(i));
        CHECK(i <= 4 || blocks_read <= FEW_BLOCKS);
    }
    CHECK_EQ(pinned, 4);
}

static const char *const getters[] = {"idle", "ended", NULL};

TEST_EACH(a_full_scan_reads_no_more_blocks_than_are_in_use, getters)
{
    open_cache(0);
    pthread_t thread;
    if (variant)
        CHECK(pthread_create(&thread, NULL, hold_many, NULL) == 0 &&
              pthread_join(thread, NULL) == 0);
    else
        hold_many(NULL);
    CHECK_OK(pindown_trim(cache));
    for (size_t i = 0; i < MANY; i++)
        if (i % (MANY / 3) != 1)
            pindown_put(refs[i]);
    CHECK_OK(pindown_trim(cache));
    blocks_read = 0;
    CHECK_OK(pindown_trim(cache));
    CHECK_OP(blocks_read, <=, FEW_BLOCKS);
    CHECK_EQ(pinned, 1);
}

TEST(the_put_of_a_dead_entry_reads_no_other_slot)
{
    enum { ENTRIES = 1000 };
    open_cache(0);
    for (size_t i = 0; i < 2 * ENTRIES; i++)
        refs[i] = hold(i % ENTRIES);
    CHECK_OK(pindown_invalidate(cache, buffer(0), (size_t)ENTRIES * PAGE));
    blocks_read = 0;
    for (size_t i = 0; i < 2 * ENTRIES; i++) {
        CHECK_EQ(pinned, i < ENTRIES ? ENTRIES : 2 * ENTRIES - i);
        pindown_put(refs[i]);
    }
    CHECK_EQ(pinned + blocks_read, 0);
}

TEST(a_ring_shrinks_with_the_traffic_and_reuses_its_blocks)
{
    open_cache(0);
    size_t used = 0;
    for (int round = 0; round < 3; round++) {
        hold_many(NULL);
        CHECK_OP(ring_size(), >=, BLOCKS);
        CHECK_OP(ring_size(), <=, 2 * BLOCKS + FEW_BLOCKS);
        for (size_t i = 3; i < MANY; i++)
            pindown_put(refs[i]);
        cycle_references(3, 2 * MANY);
        CHECK_OP(ring_size(), <=, FEW_BLOCKS);
        CHECK(round == 0 ||
              pd_self.thread->ring.zone->used <= used + FEW_BLOCKS * sizeof(struct pd_block));
        used = pd_self.thread->ring.zone->used;
        for (size_t i = 0; i < 3; i++)
            pindown_put(refs[i]);
    }
}

TEST(blocks_that_stay_full_do_not_make_a_ring_grow_for_ever)
{
    enum { FULL_BLOCKS = 40 };
    open_cache(0);
    for (size_t i = 0; i < 3 + FULL_BLOCKS * PD_SLOTS; i++)
        refs[i] = hold(0);
    cycle_references(3, 10 * MANY);
    CHECK_OP(ring_size(), <=, 2 * FULL_BLOCKS + FEW_BLOCKS);
}

static int refuse_membarrier(long nr, long arg0, long arg1)
{
    (void)arg0, (void)arg1;
    return nr == SYS_membarrier ? -EPERM : 0;
}

static const char *const refusals[] = {"from-the-start", "later", NULL};

TEST_EACH(references_in_flight_stay_pinned_without_membarrier, refusals)
{
    enum { HELD = 1000 };
    pd_testing.fault = variant ? NULL : refuse_membarrier;
    open_cache(0);
    for (size_t i = 0; i < HELD; i++)
        refs[i] = hold(0);
    pd_testing.fault = refuse_membarrier;
    struct pindown_ref *const dead = hold(1);
    CHECK_OK(pindown_invalidate(cache, buffer(1), 1));
    pindown_put(dead);

    cycle_references(HELD / 2, 10 * HELD);
    CHECK(((struct pd_ref *)refs[0])->id & PD_REF_SLOW);
    CHECK_OK(pindown_invalidate(cache, buffer(0), 1));
    for (size_t i = 0; i < HELD; i++) {
        CHECK_EQ(pinned, 1);
        pindown_put(refs[i]);
    }
    CHECK_EQ(pinned, 0);
}

TEST(a_trim_unpins_an_entry_whose_unfenced_put_saw_it_live)
{
    open_cache(0);
    struct pd_ref *const slot = (struct pd_ref *)hold(0);
    pd_testing.fault = refuse_membarrier;
    CHECK_OK(pindown_invalidate(cache, buffer(0), 1));
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(pinned, 1);
    /* Such a put only clears the slot, and that store was still buffered when the reaper looked. */
    slot->id = PD_REF_FREE;
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(pinned, 0);
}

static _Atomic bool stop;

static void *trim_until_stopped(void *other)
{
    while (!stop)
        CHECK_OK(pindown_trim(other));
    return NULL;
}

/* All caches share the scans, so a scan for another cache may be the one that finds the puts. */
TEST(scans_for_another_cache_hide_no_idle_entry)
{
    enum { HELD = 200, ROUNDS = 5000 };
    open_cache(0);
    struct pindown_cache *const other = cache;
    open_cache(0);
    pd_testing.at_point = NULL;
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, trim_until_stopped, other), 0);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < HELD; i++)
            refs[i] = hold(0);
        CHECK_OK(pindown_trim(cache));
        for (size_t i = 0; i < HELD; i++)
            pindown_put(refs[i]);
        CHECK_OK(round % 2 ? pindown_trim(cache) : pindown_invalidate(cache, buffer(0), 1));
        CHECK_EQ(pinned, 0);
    }
    stop = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

static volatile pid_t child = -1;

static void fork_before_the_slot_is_taken(enum pd_test_point point)
{
    if (point == PD_AT_HIT_FOUND && child < 0)
        child = fork();
}

/* A signal handler may fork. The child must not go on with a slot that no scan reads. */
TEST(a_child_that_is_forked_inside_a_hit_keeps_what_it_holds)
{
    open_cache(0);
    pindown_put(hold(0));
    pd_testing.at_point = fork_before_the_slot_is_taken;
    pindown_put(hold(0));
    const size_t inherited = pinned;
    struct pindown_ref *const held = hold(1);
    CHECK_OK(pindown_invalidate(cache, buffer(1), 1));
    CHECK_EQ(pinned, inherited + 1);
    pindown_put(held);
    if (child == 0)
        _exit(0);
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
}
