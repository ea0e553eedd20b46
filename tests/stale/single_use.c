/* SPDX-License-Identifier: MIT */
/* Mappings that are used once and unmapped, and what becomes of those that are not. */
#include "host.h"
#include "support/harness.h"
#include "support/pinned.h"
#include "support/secluded.h"

#include "../../tools/common/raw_syscall.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { STREAK = 64, NOTED = 16 };
#define LEN pages(4)

static const char *const hooked_names[] = {"auto", "strict", "memhooks", NULL};
static const enum pindown_monitor hooked[] = {PINDOWN_MONITOR_AUTO, PINDOWN_MONITOR_STRICT,
                                              PINDOWN_MONITOR_MEMHOOKS};
static struct device *device;

static void open_with(enum pindown_monitor monitor, uint32_t flags)
{
    const struct pindown_options options = {sizeof options, .monitor = monitor, .flags = flags};
    device = pinned_open_with(&options);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(device->cache, &info));
    if (monitor == PINDOWN_MONITOR_AUTO && !(info.uses & PINDOWN_USES_HOOKS))
        test_skip("no hooks here: %s", info.why);
}

static void open_default(enum pindown_monitor monitor)
{
    CHECK_EQ(unsetenv("PINDOWN_FIRST_USE"), 0);
    open_with(monitor, 0);
}

/* Readable all the same. Nothing else has this protection, so it merges with nothing else. */
static char *map_buffer_near(void *hint)
{
    char *const buffer = mmap(hint, LEN, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    return buffer;
}

static char *map_buffer(void)
{
    return map_buffer_near(NULL);
}

static uint64_t skips(void)
{
    return pinned_stats(device).uncached[PINDOWN_UNCACHED_SINGLE_USE];
}

enum fate { HIT, MISS, SKIP };

static enum fate use(char *addr, size_t len)
{
    const uint64_t hits = pinned_stats(device).hits, skipped = skips();
    CHECK(pinned_use(device, addr, len));
    return pinned_stats(device).hits > hits ? HIT : skips() > skipped ? SKIP : MISS;
}

static enum fate use_once(void)
{
    char *const buffer = map_buffer();
    const enum fate fate = use(buffer, LEN);
    unmap(buffer, LEN);
    return fate;
}

/* How many buffers are cached before one is not, up to a limit. */
static unsigned streak_needed(void)
{
    unsigned count = 0;
    while (count < 8 * STREAK && use_once() == MISS)
        count++;
    return count;
}

/* The get that learns of the last unmap comes after its own mmap, which was not noted yet. */
static void start_skipping(unsigned streak)
{
    CHECK_EQ(streak_needed(), streak + 1);
}

TEST_EACH(single_use_mappings_stop_being_cached_after_a_streak, hooked_names)
{
    open_default(hooked[variant]);
    start_skipping(STREAK);
    for (unsigned i = 0; i < 4 * NOTED; i++) {
        CHECK_EQ(use_once(), SKIP);
        CHECK_EQ(pinned_stats(device).regions, 0);
    }
}

TEST(single_use_is_learnt_of_blocks_that_malloc_maps)
{
    enum { BLOCK = 1 << 20 };
    /* Under an ordinary user's lock limit, a block this large would always be cached. */
    CHECK_EQ(setenv("PINDOWN_MAX_BYTES", "unlimited", 1), 0);
    open_default(PINDOWN_MONITOR_AUTO);
#ifdef M_MMAP_THRESHOLD
    if (!mallopt(M_MMAP_THRESHOLD, BLOCK / 2))
        test_skip("this allocator cannot be told to map its blocks");
#endif
    for (unsigned i = 0; i < 2 * STREAK; i++) {
        char *const block = malloc(BLOCK);
        CHECK(block && use(block, BLOCK) != HIT);
        free(block);
    }
    CHECK_OP(skips(), >, STREAK / 2);
}

TEST(single_use_is_not_expected_while_some_buffers_are_hit)
{
    open_default(PINDOWN_MONITOR_AUTO);
    for (unsigned i = 1; i <= 4 * STREAK; i++) {
        char *const buffer = map_buffer();
        CHECK_EQ(use(buffer, LEN), MISS);
        CHECK(i % STREAK || use(buffer, LEN) == HIT);
        unmap(buffer, LEN);
    }
}

TEST_EACH(single_use_guessed_wrongly_costs_one_pin_and_doubles_the_streak, hooked_names)
{
    open_default(hooked[variant]);
    for (unsigned streak = STREAK; streak <= 4 * STREAK; streak *= 2) {
        start_skipping(streak);
        char *const buffer = map_buffer();
        CHECK_EQ(use(buffer, LEN), SKIP);
        CHECK_EQ(use(buffer, LEN), MISS);
        CHECK_EQ(use(buffer, LEN), HIT);
        unmap(buffer, LEN);
    }
}

TEST(single_use_is_guessed_of_only_so_many_buffers_at_once)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    char *buffers[3 * NOTED];
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        CHECK_EQ(use(buffers[i] = map_buffer(), LEN), i < NOTED ? SKIP : MISS);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        CHECK_EQ(use(buffers[i], LEN), i < NOTED ? MISS : HIT);
}

TEST(single_use_is_still_noticed_among_mappings_that_are_never_registered)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    for (unsigned i = 0; i < 3 * NOTED; i++) {
        map_buffer();
        CHECK_EQ(use_once(), SKIP);
    }
}

TEST(single_use_is_not_expected_of_an_arena_or_of_an_older_buffer)
{
    open_default(PINDOWN_MONITOR_AUTO);
    char *const older = map_apart(LEN);
    start_skipping(STREAK);
    char *const arena = map(4 * LEN);
    for (char *const *at = (char *const[]){arena, arena + LEN, older, NULL}; *at; at++) {
        CHECK_EQ(use(*at, LEN), MISS);
        CHECK_EQ(use(*at, LEN), HIT);
    }
    CHECK_EQ(use_once(), SKIP);
}

/* By the cache itself, since not every device looks. */
static void check_refused(char *buffer)
{
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(device->cache, buffer, LEN, 0, &ref), -EFAULT);
    CHECK_EQ(pinned_stats(device).failed_pins, 0);
}

TEST(single_use_does_not_hide_a_hole)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    char *const room = secluded_pages(3 * LEN);
    unmap(room, 3 * LEN);
    char *buffer = map_buffer_near(room);
    unmap(buffer + pages(1), pages(1));
    check_refused(buffer);
    buffer = map_buffer_near(room + LEN);
    CHECK(mremap(buffer, LEN, pages(3), 0) == buffer);
    check_refused(buffer);

    buffer = map_buffer_near(room + 2 * LEN);
    pinned_close(device);
    unmap(buffer + pages(1), pages(1));
    open_default(PINDOWN_MONITOR_AUTO);
    check_refused(buffer);
    start_skipping(STREAK);
    check_refused(buffer);
}

TEST(single_use_ends_once_the_program_asks_about_staleness)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    for (unsigned i = 0; i < 3 * STREAK; i++) {
        char *const buffer = map_buffer();
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(device->cache, buffer, LEN, 0, &ref));
        CHECK_EQ(pindown_ref_stale(ref), i ? 0 : -ENODATA);
        unmap(buffer, LEN);
        CHECK_EQ(pindown_ref_stale(ref), 1);
        pindown_put(ref);
    }
}

TEST(single_use_ends_once_the_program_looks_up)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    for (unsigned i = 0; i < 3 * STREAK; i++) {
        char *const buffer = map_buffer();
        use(buffer, LEN);
        const struct pindown_request lookup = {sizeof lookup, buffer, LEN, device->access,
                                               PINDOWN_REQUEST_LOOKUP};
        struct pindown_ref *ref = NULL;
        CHECK_EQ(pindown_get_ex(device->cache, &lookup, &ref), i ? 0 : -ENOENT);
        pindown_put(ref);
        unmap(buffer, LEN);
    }
}

static const char *const limits[] = {"bytes", "regions", NULL};

TEST_EACH(single_use_is_not_guessed_where_a_second_pin_would_not_fit, limits)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    device = pinned_open_with(&(struct pindown_options){
        sizeof(struct pindown_options), .max_bytes = variant ? 0 : LEN, .max_regions = !!variant});
    char *const buffer = map_buffer();
    struct pindown_ref *held;
    CHECK_OK(pindown_get(device->cache, buffer, LEN, device->access, &held));
    CHECK_EQ(use(buffer, LEN), HIT);
}

TEST(single_use_is_seen_to_be_wrong_after_the_rest_of_the_mapping_has_gone)
{
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    char *const buffer = map_buffer();
    CHECK_EQ(use(buffer, pages(3)), SKIP);
    unmap(buffer + pages(3), pages(1));
    CHECK_EQ(use(buffer, pages(3)), MISS);
    CHECK_EQ(use_once(), MISS);
}

TEST(single_use_can_be_switched_off_for_one_cache)
{
    CHECK_EQ(setenv("PINDOWN_FIRST_USE", " Cache ", 1), 0);
    open_with(PINDOWN_MONITOR_AUTO, 0);
    CHECK_EQ(streak_needed(), 8 * STREAK);
    open_default(PINDOWN_MONITOR_AUTO);
    start_skipping(STREAK);
    CHECK_EQ(setenv("PINDOWN_FIRST_USE", "auto", 1), 0);
    open_with(PINDOWN_MONITOR_AUTO, PINDOWN_OPTION_CACHE_FIRST_USE);
    CHECK_EQ(streak_needed(), 8 * STREAK);
}

/* Rarely twice, so that the threads pass through the change of mind in both directions. */
static void step_use_and_release(void *past_libc, uint64_t *random)
{
    char *const buffer = map_buffer();
    const uint64_t choice = test_random(random);
    for (unsigned uses = choice % 512 ? 1 : 3; uses; uses--)
        CHECK(pinned_use(device, buffer, LEN));
    if (*(const bool *)past_libc && choice >> 32 & 1)
        CHECK_EQ(raw_syscall(SYS_munmap, (long)buffer, (long)LEN, 0, 0, 0, 0), 0);
    else
        unmap(buffer, LEN);
}

TEST_EACH(single_use_among_threads_gives_the_right_bytes, hooked_names)
{
    open_default(hooked[variant]);
    start_skipping(STREAK);
    bool past_libc = hooked[variant] != PINDOWN_MONITOR_MEMHOOKS;
    struct crew crew = {0};
    crew_add(&crew, 4, step_use_and_release, &past_libc);
    crew_finish(&crew, 4000);
    CHECK_OP(skips(), >, 1);
    CHECK_OP(pinned_stats(device).hits, >, 0);
    pinned_close(device);
}
