/* SPDX-License-Identifier: MIT */
/* Tests arenas. shared_memory.c has them on pinned pages, and domains.c on several domains. */
#include "recorder.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PAGES = 16 };

static char *pool;
static struct pindown_arena *arena;
static unsigned changes;
static const struct pin *new_key;
static char warning[512];

static void note_change(void *ctx, const struct pindown_ref *ref)
{
    CHECK(ctx == &changes && pindown_ref_stale(ref) == 0);
    changes++;
    new_key = pin_of(ref);
}

static void keep_warning(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    if (strstr(message, "arena"))
        snprintf(warning, sizeof warning, "%s", message);
}

static int try_add(void *addr, size_t len, unsigned access, unsigned flags)
{
    return pindown_arena_add(
        cache, &(struct pindown_request){sizeof(struct pindown_request), addr, len, access, flags},
        &arena);
}

/* Returns the first registration. */
static const struct pin *add(size_t count, unsigned access, unsigned flags)
{
    const size_t first = recorder.count;
    pool = pool ? pool : map_pages(count);
    CHECK_OK(try_add(pool, count * page, access, flags));
    CHECK_OK(pindown_arena_notify(arena, note_change, &changes));
    return &recorder.pins[first];
}

static bool has_fast_path(void)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    return !(info.uses & PINDOWN_USES_PROBE);
}

static const char *const kinds[] = {"small", "large", "trusted", NULL};

TEST_EACH(an_arena_serves_all_fewer_rights_on_the_fast_path, kinds)
{
    const size_t count = variant == 1 ? (40 << 20) / page : 3 * PAGES;
    open_cache(PINDOWN_MONITOR_AUTO);
    if (variant == 2)
        pool = map_pages_as(count, PROT_READ | PROT_WRITE, MAP_SHARED);
    const struct pin *const whole = add(count, REMOTE, variant == 2 ? PINDOWN_REQUEST_SHARED : 0);
    CHECK(whole->addr == pool && whole->len == count * page && whole->access == ALL_RIGHTS);
    CHECK_EQ(stats().hits + stats().misses, 0);
    use(pool, 1, 0);
    uint64_t seed = 1;
    for (unsigned i = 0; i < 2000; i++) {
        const size_t len = 1 + test_random(&seed) % (2 * PAGES * page);
        CHECK(use(pool + test_random(&seed) % (count * page - len + 1), len, i % 16) == whole);
    }
    CHECK(recorder.count == 1 && stats().hits == 2001);
    if (has_fast_path())
        CHECK_EQ(stats().fast_hits, 2000);
}

TEST(an_arena_gives_no_right_and_no_byte_that_it_lacks)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages(PAGES);
    CHECK_OK(try_add(pool + 10, 4 * page, PINDOWN_REMOTE_READ, 0));
    const struct pin *const whole = &recorder.pins[0];
    CHECK(whole->addr == pool + 10 && whole->len == 4 * page &&
          whole->access == PINDOWN_REMOTE_READ);
    CHECK(use(pool + 10, 8, 0) == whole);
    CHECK_EQ(use(pool + 10, 8, PINDOWN_REMOTE_WRITE)->len, 8);
    CHECK_EQ(use(pool + 9, 8, PINDOWN_REMOTE_READ)->len, 8);
    CHECK(use(pool + 10, 8, PINDOWN_LOCAL_WRITE) != whole && whole->live);
}

TEST(an_exact_get_is_never_served_by_an_arena)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const whole = add(PAGES, REMOTE, 0);
    struct pindown_ref *const ref = hold_with(pool, PAGES * page, REMOTE, PINDOWN_REQUEST_EXACT);
    const struct pin *const own = pin_of(ref);
    pindown_put(ref);
    CHECK(own != whole && !own->live && whole->live);
}

static const struct pin *use_for_peer(void *addr, size_t len, unsigned access)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_for_peer(cache, addr, len, access, &ref));
    const struct pin *const pin = pin_of(ref);
    pindown_put(ref);
    return pin;
}

TEST(a_peer_gets_no_arenas_key_that_can_write)
{
    recorder.backend.flags = PINDOWN_BACKEND_FORK_HOLES;
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages_as(PAGES, PROT_READ | PROT_WRITE, MAP_SHARED);
    for (unsigned writes = PINDOWN_REMOTE_WRITE; writes <= PINDOWN_REMOTE_ATOMIC; writes *= 2) {
        const struct pin *const whole = add(PAGES, PINDOWN_REMOTE_READ | writes, 0);
        const struct pin *const own = use_for_peer(pool, 100, PINDOWN_REMOTE_READ);
        CHECK(own->len == 100 && own->access == PINDOWN_REMOTE_READ && own->flags == 0);
        CHECK(use_for_peer(pool, 100, PINDOWN_REMOTE_READ) == own);
        CHECK(use_for_peer(pool, 100, whole->access) != whole);
        CHECK_OK(pindown_arena_remove(arena));
        CHECK_EQ(recorder.live, 0);
    }
    const struct pin *const whole = add(PAGES, PINDOWN_REMOTE_READ | PINDOWN_LOCAL_WRITE, 0);
    CHECK(use_for_peer(pool, 100, PINDOWN_REMOTE_READ) == whole);
}

TEST(one_registration_is_invalidated_and_the_arena_around_it_stays)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const whole = add(PAGES, REMOTE, 0);
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_for_peer(cache, pool, 100, PINDOWN_REMOTE_READ, &ref));
    const struct pin *const own = pin_of(ref);
    pindown_ref_invalidate(ref);
    pindown_ref_invalidate(NULL);
    CHECK(use_for_peer(pool, 100, PINDOWN_REMOTE_READ) != own && own->live);
    pindown_put(ref);
    CHECK(!own->live && whole->live);
}

TEST(nothing_evicts_an_arena)
{
    recorder.options.max_regions = 3;
    recorder.backend.flags = PINDOWN_BACKEND_FORK_UNPINS | PINDOWN_BACKEND_FORK_HOLES;
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const whole = add(PAGES, 0, 0);
    for (int i = 0; i < 20; i++)
        use_for_peer(map_pages(1), page, 0);
    CHECK_OK(pindown_trim(cache));
    const pid_t child = child_start();
    if (child == 0) {
        CHECK_OK(pindown_arena_remove(arena));
        child_done();
    }
    child_wait(child);
    hold(map_pages(1), page, 0), hold(map_pages(1), page, 0);
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(map_pages(1), page, 0, 0, &ref), -ENOSPC, "3 regions");
    CHECK(use(pool, 8, 0) == whole);
}

TEST(an_arena_takes_nothing_from_the_caches_half_of_the_lock_limit)
{
    become_ordinary_user();
    set_limit(RLIMIT_MEMLOCK, 4 * PAGES * page);
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const whole = add(3 * PAGES, 0, 0);
    CHECK(use(map_pages(PAGES), PAGES * page, 0)->live && use(pool, 8, 0) == whole);
}

TEST_EACH(after_a_release_the_next_get_registers_the_arena_again, caching_monitors)
{
    open_cache(variant);
    const struct pin *const first = add(PAGES, REMOTE, 0);
    struct pindown_ref *const held = hold(pool, 8, 0);
    replace_pages(pool + 3 * page, page);
    if (variant == PINDOWN_MONITOR_MANUAL)
        CHECK_OK(pindown_invalidate(cache, pool + 3 * page, page));
    CHECK(!cached(pool, 8, 0) && changes == 0 && pindown_ref_stale(held) == 1);
    const struct pin *const second = use(pool + page, 8, PINDOWN_REMOTE_READ);
    CHECK(second->len == first->len && second->access == first->access);
    CHECK(changes == 1 && new_key == second && use(pool, 8, 0) == second && first->live);
    pindown_put(held);
    CHECK(!first->live && changes == 1);
}

static void step_use_pool(void *unused, uint64_t *random)
{
    (void)unused;
    use(pool + test_random(random) % PAGES * page, 8, 0);
}

static int pin_slowly(const struct pindown_request *req)
{
    (void)req;
    return usleep(20000);
}

TEST(threads_that_miss_in_an_arena_register_it_once)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    add(PAGES, REMOTE, 0);
    replace_pages(pool, page);
    recorder.before_pin = pin_slowly;
    struct workers workers = {0};
    workers_add(&workers, 4, step_use_pool, NULL);
    workers_finish(&workers, 100);
    CHECK(recorder.count == 2 && changes == 1);
}

TEST(an_arena_with_a_hole_does_without_until_that_is_mapped_again)
{
    recorder.options.log = keep_warning;
    open_cache(PINDOWN_MONITOR_AUTO);
    add(PAGES, REMOTE, 0);
    unmap(pool + 3 * page, page);
    for (size_t i = 4; i < PAGES; i++)
        CHECK_EQ(use(pool + i * page, 8, PINDOWN_REMOTE_READ)->len, 8);
    CHECK(strstr(warning, "cannot be registered again") && changes == 0);
    replace_pages(pool + 3 * page, page);
    CHECK_EQ(use(pool, 8, 0)->len, PAGES * page);
    CHECK(changes == 1 && recorder.live == 1);
}

TEST(an_arena_that_has_no_room_is_not_tried_at_each_miss)
{
    enum { SLICES = 100 };
    recorder.options.max_bytes = 3 * SLICES * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    add(2 * SLICES, 0, 0);
    struct pindown_ref *const held = hold(pool, 8, 0);
    replace_pages(pool, page);
    for (size_t i = 0; i < 20 * SLICES; i++)
        use(pool + i % (SLICES - 1) * page, 8, 0);
    CHECK_OP(recorder.count, <, 4 * SLICES);
    pindown_put(held);
    CHECK_EQ(use(pool + SLICES * page, 8, 0)->len, 2 * SLICES * page);
}

static int add_flags(void *flags, const struct pindown_entry *entry)
{
    *(unsigned *)flags |= entry->flags;
    return 0;
}

TEST(an_arena_replaces_the_entries_in_it_and_is_listed_as_one)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages(PAGES);
    const struct pin *const fewer = use(pool, 8, 0), *const more = use(pool, 8, REMOTE);
    const struct pin *const whole = add(PAGES, PINDOWN_REMOTE_READ, 0);
    CHECK(!fewer->live && more->live && use(pool, 8, 0) == whole);
    unsigned flags = 0;
    CHECK_OK(pindown_list(cache, add_flags, &flags));
    CHECK(flags & PINDOWN_ENTRY_ARENA);
}

TEST(a_removed_arena_is_unpinned_at_its_last_put_and_spares_its_neighbour)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages(1);
    CHECK_OK(try_add(pool + 100, 100, 0, 0));
    CHECK_OK(try_add(pool, 100, 0, 0));
    struct pindown_ref *const held = hold(pool, 8, 0);
    const struct pin *const whole = pin_of(held);
    CHECK_OK(pindown_arena_remove(arena));
    CHECK(whole->live && !cached(pool, 8, 0) && pindown_ref_stale(held) == 0);
    CHECK_EQ(pindown_close(cache), -EBUSY);
    pindown_put(held);
    CHECK(!whole->live && cached(pool + 100, 8, 0));
    CHECK_OK(pindown_arena_remove(NULL));
    CHECK_OK(pindown_close(cache));
    CHECK_EQ(recorder.live, 0);
}

static int refuse_unpin(const struct pin *pin)
{
    (void)pin;
    return -EIO;
}

TEST(a_key_that_a_removal_cannot_end_is_reported_and_ends_later)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const whole = add(PAGES, REMOTE, 0);
    recorder.before_unpin = refuse_unpin;
    CHECK_FAILS(pindown_arena_remove(arena), -EIO, "cannot unpin");
    recorder.before_unpin = NULL;
    CHECK_OK(pindown_trim(cache));
    CHECK(!whole->live);
}

TEST(a_large_arena_has_pieces_that_are_registered_again_one_by_one)
{
    recorder.backend.max_len = 4 * page + 5;
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const pieces = add(10, REMOTE, 0);
    CHECK(recorder.count == 3 && pieces[1].addr == pool + 4 * page && pieces[2].len == 2 * page);
    CHECK(use(pool + 5 * page, page, 0) == &pieces[1]);
    const struct pin *const across = use(pool + 4 * page - 4, 8, PINDOWN_REMOTE_READ);
    CHECK(across->len == 8 && across->access == PINDOWN_REMOTE_READ && across->live);
    replace_pages(pool + 9 * page, page);
    CHECK(use(pool + 8 * page, 8, 0) == new_key && new_key->len == 2 * page && pieces[0].live);
}

static int refuse_third_pin(const struct pindown_request *req)
{
    (void)req;
    return recorder.count == 2 ? pindown_fail(-EACCES, "not this one") : 0;
}

TEST(a_failed_add_leaves_nothing_behind)
{
    recorder.backend.max_len = page;
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages(4);
    recorder.before_pin = refuse_third_pin;
    CHECK_FAILS(try_add(pool, 4 * page, 0, 0), -EACCES, "not this one");
    CHECK(recorder.live == 0 && !arena);
    recorder.before_pin = NULL;
    CHECK_OK(try_add(pool, 4 * page, 0, 0));
}

TEST(a_bad_arena_is_refused_with_its_cause)
{
    recorder.options.max_bytes = (PINDOWN_MAX_ARENAS + 1) * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages(4);
    CHECK_FAILS(pindown_arena_add(cache, NULL, &arena), -EINVAL, "NULL");
    CHECK_FAILS(pindown_arena_notify(NULL, note_change, NULL), -EINVAL, "NULL");
    CHECK_FAILS(try_add(pool, 0, 0, 0), -EINVAL, "length");
    CHECK_FAILS(try_add(pool, page, 16, 0), -EINVAL, "access");
    CHECK_FAILS(try_add(pool, page, 0, PINDOWN_REQUEST_EXACT), -EINVAL, "flag");
    CHECK_FAILS(try_add(pool, (size_t)1 << 40, 0, 0), -EMSGSIZE, "limit");
    unmap(pool + 3 * page, page);
    CHECK_FAILS(try_add(pool, 4 * page, 0, 0), -EFAULT, "not mapped");
    CHECK(recorder.count == 0 && !arena);
    for (size_t i = 0; i < PINDOWN_MAX_ARENAS; i++)
        CHECK_OK(try_add(pool + i * 7 % PINDOWN_MAX_ARENAS * 2, 2, 0, 0));
    CHECK_FAILS(try_add(pool + 1, 2, 0, 0), -EEXIST, "overlap");
    CHECK_FAILS(try_add(pool + page, 2, 0, 0), -ENOSPC, "1024 arenas");
}

static const char *const refusals[] = {"disabled", "never", NULL};

TEST_EACH(where_nothing_can_be_cached_an_arena_changes_nothing, refusals)
{
    recorder.options.shared = variant ? PINDOWN_SHARED_NEVER : 0;
    open_cache(variant ? PINDOWN_MONITOR_AUTO : PINDOWN_MONITOR_DISABLED);
    pool = map_pages_as(PAGES, PROT_READ | PROT_WRITE, MAP_SHARED);
    add(PAGES, REMOTE, 0);
    const struct pin *const own = use(pool, 8, PINDOWN_REMOTE_READ);
    CHECK(recorder.count == 1 && own->len == 8 && !own->live && changes == 0);
}

static uint64_t allocation_id = 1;

static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx, (void)addr;
    *allocation = (struct pindown_allocation){pool, PAGES * page, allocation_id};
    return 0;
}

TEST(an_arena_of_device_memory_follows_its_allocation)
{
    recorder.options.identify = identify;
    open_cache(PINDOWN_MONITOR_AUTO);
    pool = map_pages_as(PAGES, PROT_NONE, MAP_PRIVATE);
    const struct pin *const first = add(PAGES / 2, REMOTE, 0);
    CHECK(first->flags == PINDOWN_REQUEST_DEVICE && use(pool + page, 8, 0) == first);
    allocation_id++;
    CHECK(use(pool, 8, PINDOWN_REMOTE_READ) == new_key && new_key->len == first->len &&
          !first->live);
}
