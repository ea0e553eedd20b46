/* SPDX-License-Identifier: MIT */
/* Tests which entries a shortage evicts, in which caches, and which errors count as one. */
#include "recorder.h"

#include <pindown/pool.h>

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ENTRIES = 8, GUARD_INSTALL = 102 };

static int refusal = -ENOMEM;
static size_t room[2] = {SIZE_MAX, SIZE_MAX}; /* in pages, for the host's memory and a device's */
static size_t regions = SIZE_MAX;
static char *device_memory;

static size_t live_pages(bool device)
{
    size_t count = 0;
    for (const struct pin *pin = recorder.pins; pin < recorder.pins + recorder.count; pin++)
        if (pin->live && !(pin->flags & PINDOWN_REQUEST_DEVICE) == !device)
            count += (pin->len + page - 1) / page;
    return count;
}

static int pin_if_room(const struct pindown_request *req)
{
    const bool device = req->flags & PINDOWN_REQUEST_DEVICE;
    const size_t needed = live_pages(device) + (req->len + page - 1) / page;
    return needed <= room[device] && recorder.live < regions ? 0 : refusal;
}

/* Each page of device_memory is an allocation. */
static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx;
    const size_t index = ((uintptr_t)addr - (uintptr_t)device_memory) / page;
    if (index >= 2 * (size_t)ENTRIES)
        return -ENOENT;
    *allocation = (struct pindown_allocation){device_memory + index * page, page, index + 1};
    return 0;
}

static struct pindown_cache *open_another(void)
{
    if (!device_memory)
        device_memory = map_pages(2 * (size_t)ENTRIES);
    recorder.backend.flags |= PINDOWN_BACKEND_ANY_THREAD;
    recorder.options.identify = identify;
    recorder.before_pin = pin_if_room;
    open_cache(PINDOWN_MONITOR_AUTO);
    return cache;
}

static void fill(bool device)
{
    for (size_t i = 0; i < ENTRIES; i++)
        use(device ? device_memory + i * page : map_pages(1), page, 0);
}

TEST(idle_entries_are_evicted_from_every_cache_that_has_any)
{
    room[false] = 16;
    open_another();
    hold(map_pages(5), 5 * page, 0);
    for (int i = 0; i < 3; i++) {
        open_another();
        use(map_pages(1), page, 0);
    }
    open_another();
    hold(map_pages(11), 11 * page, 0);
}

static void *expect_no_room(void *unused)
{
    struct pindown_ref *ref;
    CHECK_EQ(try_get(map_pages(1), page, 0, 0, &ref), -ENOMEM);
    return unused;
}

TEST(a_cache_that_belongs_to_one_thread_gives_room_only_to_that_thread)
{
    room[false] = ENTRIES;
    recorder.before_pin = pin_if_room;
    recorder.backend.flags = PINDOWN_BACKEND_PINNING_THREAD;
    open_cache(PINDOWN_MONITOR_AUTO);
    fill(false);
    open_cache(PINDOWN_MONITOR_AUTO);
    thread_join(thread_start(expect_no_room, NULL));
    CHECK_EQ(recorder.live, ENTRIES);
    hold(map_pages(ENTRIES), ENTRIES * page, 0);
}

static const char *const kinds[] = {"host", "device", NULL};

TEST_EACH(a_shortage_of_one_kind_of_memory_leaves_the_other_kind, kinds)
{
    const bool device = variant;
    struct pindown_cache *const first = open_another();
    fill(device);
    open_another();
    fill(!device);
    room[device] = ENTRIES;
    for (size_t i = 0; i < ENTRIES; i++)
        hold(device ? device_memory + (ENTRIES + i) * page : map_pages(1), page, 0);
    CHECK_EQ(live_pages(!device), ENTRIES);

    /* Only one goes in case the table of regions is what is full, however often a get fails. */
    struct pindown_ref *ref;
    for (int i = 0; i < 3; i++)
        CHECK_FAILS(try_get(device ? device_memory : map_pages(1), page, 0, 0, &ref), -ENOMEM,
                    "nothing left to evict");
    CHECK_EQ(live_pages(!device), ENTRIES - 1);
    cache = first;
    CHECK_EQ(stats().regions, 0);
}

TEST_EACH(a_table_that_is_full_of_the_other_kind_of_memory_gets_room, kinds)
{
    regions = ENTRIES;
    open_another();
    struct pindown_ref *held[ENTRIES], *ref;
    for (size_t i = 0; i < ENTRIES; i++)
        held[i] = hold(variant ? map_pages(1) : device_memory + i * page, page, 0);
    CHECK_EQ(try_get(variant ? device_memory : map_pages(1), page, 0, 0, &ref), -ENOMEM);
    for (size_t i = 0; i < ENTRIES; i++)
        pindown_put(held[i]);
    for (size_t i = 0; i < ENTRIES; i++) {
        if (i == ENTRIES / 2)
            open_another();
        hold(variant ? device_memory + i * page : map_pages(1), page, 0);
    }
}

static struct pindown_cache *inner;
static bool in_outer_pin;

static int get_from_inner(const struct pindown_request *req)
{
    if (in_outer_pin)
        return pin_if_room(req);
    struct pindown_ref *ref;
    in_outer_pin = true;
    const int error = pindown_get(inner, req->addr, req->len, 0, &ref);
    in_outer_pin = false;
    return error;
}

static int expect_no_pin_running(const struct pin *pin)
{
    (void)pin;
    CHECK(!in_outer_pin);
    return 0;
}

TEST(a_get_from_inside_a_pin_leaves_the_evicting_to_the_outer_one)
{
    room[false] = ENTRIES;
    inner = open_another();
    open_another();
    fill(false);
    recorder.before_pin = get_from_inner;
    recorder.before_unpin = expect_no_pin_running;
    hold(map_pages(1), page, 0);
    CHECK_EQ(stats().evictions, 1);
}

TEST(unmapped_memory_is_unpinned_by_a_hit_in_another_cache)
{
    open_another();
    char *const gone = map_pages(1), *const hot = map_pages(1);
    const struct pin *const pin = use(gone, page, 0);
    recorder.backend.flags = 0;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const stays = map_pages(1);
    const struct pin *const not_ours_to_unpin = use(stays, page, 0);
    open_cache(PINDOWN_MONITOR_AUTO);
    use(hot, page, 0);
    use(hot, page, 0);
    replace_pages(gone, page);
    replace_pages(stays, page);
    use(hot, page, 0);
    CHECK(!pin->live && not_ours_to_unpin->live);
    const uint64_t slow = stats().slow_hits;
    use(hot, page, 0);
    CHECK_EQ(stats().slow_hits, slow);
}

static char *map_shared(size_t len, int fd)
{
    char *const memory =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static const char *const other_errors[] = {"EFAULT", "EIO", NULL};

TEST_EACH(a_device_that_is_full_may_say_so_with_another_error, other_errors)
{
    refusal = variant ? -EIO : -EFAULT;
    regions = ENTRIES;
    open_another();
    fill(false);
    hold(map_pages(1), page, PINDOWN_LOCAL_WRITE);
    hold(map_pages_as(1, PROT_READ, MAP_PRIVATE), page, 0);
    hold(map_shared(page, -1), page, PINDOWN_LOCAL_WRITE);
    hold(device_memory, page, PINDOWN_LOCAL_WRITE);
    CHECK_EQ(stats().evictions, 4);
}

static char *map_disk_file(void)
{
    char name[] = "pinned-XXXXXX";
    const int fd = mkstemp(name);
    struct stat file, shm = {0};
    if (fd < 0 || unlink(name) != 0 || ftruncate(fd, (off_t)page) != 0 || fstat(fd, &file) != 0 ||
        (stat("/dev/shm", &shm) == 0 && shm.st_dev == file.st_dev))
        test_skip("cannot make a file on a disk here");
    return map_shared(page, fd);
}

static char *guard_page(void)
{
    char *const memory = map_pages(1);
    if (madvise(memory, page, GUARD_INSTALL) != 0)
        test_skip("guard pages need Linux 6.13");
    return memory;
}

static char *past_the_end_of_a_file(void)
{
    char *const memory = map_shared(page, memfd_create("empty", 0));
    if (madvise(memory, 0, 22 /* MADV_POPULATE_READ */) != 0)
        test_skip("only Linux 5.14 and later tell");
    return memory;
}

static char *read_only(void)
{
    return map_pages_as(1, PROT_READ, MAP_PRIVATE);
}

static char *inaccessible(void)
{
    return map_pages_as(1, PROT_NONE, MAP_PRIVATE);
}

static char *unmapped(void)
{
    char *const memory = map_pages(1);
    unmap(memory, page);
    return memory;
}

static const char *const bad_ranges[] = {"unmapped",   "inaccessible", "read-only", "disk-file",
                                         "guard-page", "past-the-end", NULL};

TEST_EACH(a_bad_pointer_evicts_nothing, bad_ranges)
{
    char *(*const make[])(void) = {unmapped,      inaccessible, read_only,
                                   map_disk_file, guard_page,   past_the_end_of_a_file};
    refusal = -EFAULT;
    regions = ENTRIES;
    open_another();
    fill(false);
    struct pindown_ref *ref;
    CHECK_EQ(try_get(make[variant](), page, PINDOWN_LOCAL_WRITE, 0, &ref), -EFAULT);
    CHECK_EQ(recorder.live, ENTRIES);
}

TEST(a_backend_with_plain_errors_is_taken_at_its_word)
{
    refusal = -EFAULT;
    regions = ENTRIES;
    recorder.backend.flags = PINDOWN_BACKEND_PLAIN_ERRORS;
    open_another();
    fill(false);
    struct pindown_ref *ref;
    CHECK_EQ(try_get(map_pages(1), page, 0, 0, &ref), -EFAULT);
    CHECK_EQ(recorder.live, ENTRIES);
}

static const char *const widenings[] = {"merge", "slab", "allocation", NULL};

static int identify_as_one(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx;
    *allocation = (struct pindown_allocation){device_memory, 8 * page, 1};
    return (uintptr_t)addr - (uintptr_t)device_memory < 8 * page ? 0 : -ENOENT;
}

/* Returns whether the rest of the limit can be had while two pages are held. */
static bool the_rest_fits(int widening, uint32_t flags)
{
    const size_t limit = 1024;
    recorder.options.max_bytes = limit * page;
    recorder.options.flags = flags;
    recorder.options.identify = identify_as_one;
    device_memory = map_pages(8);
    open_cache(PINDOWN_MONITOR_AUTO);
    char *buffer = widening == 0 ? map_pages(3) : device_memory;
    struct pindown_pool *pool;
    CHECK_OK(pindown_pool_open(NULL, &pool));
    if (widening == 1)
        CHECK_OK(pindown_pool_alloc(pool, 4 * page, (void **)&buffer));
    use(buffer, 2 * page, 0);
    hold(buffer + page, 2 * page, 0);
    struct pindown_ref *ref;
    return try_get(map_pages(limit - 2), (limit - 2) * page, 0, 0, &ref) == 0;
}

TEST_EACH(under_a_limit_a_miss_pins_only_the_pages_that_were_asked_for, widenings)
{
    CHECK(the_rest_fits(variant, 0));
    CHECK(!the_rest_fits(variant, PINDOWN_OPTION_WIDEN));
}

static const char *const loops[] = {"plain", "each-twice", "in-flight", NULL};

TEST_EACH(a_loop_a_little_larger_than_the_cache_keeps_most_of_its_hits, loops)
{
    enum { ROOM = 200, LOOP = 220, LAPS = 40, IN_FLIGHT = 16 };
    recorder.options.max_regions = ROOM;
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_ref *refs[IN_FLIGHT] = {0};
    /* The second loop must take the first one's place. */
    for (int loop = 0; loop < 2; loop++) {
        char *const array = map_pages(LOOP);
        const size_t before = recorder.count;
        for (size_t i = 0; i < (size_t)LOOP * LAPS; i++) {
            struct pindown_ref **const ref = &refs[variant == 2 ? i % IN_FLIGHT : 0];
            pindown_put(*ref);
            *ref = hold(array + i % LOOP * page, page, 0);
            if (variant == 1)
                use(array + i % LOOP * page, page, 0);
        }
        CHECK_OP(recorder.count - before, <, LOOP * LAPS / 3);
    }
}
