/* SPDX-License-Identifier: MIT */
/* Tests limits, eviction, and a backend that fails. */
#include "recorder.h"

#include <sys/resource.h>
#include <unistd.h>

static const char *const limit_kinds[] = {"max_regions", "max_bytes", "device", NULL};

static void open_with_room_for(size_t pages, int kind)
{
    size_t *const limits[] = {&recorder.options.max_regions, &recorder.options.max_bytes,
                              &recorder.backend.max_regions};
    *limits[kind] = kind == 1 ? pages * page : pages;
    open_cache(PINDOWN_MONITOR_AUTO);
}

TEST_EACH(a_limit_is_never_passed_even_for_a_moment, limit_kinds)
{
    open_with_room_for(8, variant);
    char *const buffer = map_pages(200);
    for (size_t i = 0; i < 100; i++)
        use(buffer + 2 * i * page, page, 0);
    CHECK_EQ(recorder.most_live, 8);
    CHECK_EQ(stats().evictions, 100 - recorder.live);
    CHECK(cached(buffer + 198 * page, page, 0));
}

TEST_EACH(held_registrations_are_never_evicted, limit_kinds)
{
    open_with_room_for(2, variant);
    struct pindown_ref *const first = hold(map_pages(1), page, 0);
    struct pindown_ref *const second = hold(map_pages(1), page, 0), *ref;
    char *const third = map_pages(1);
    CHECK_FAILS(try_get(third, page, 0, 0, &ref), -ENOSPC, "limit");
    CHECK_EQ(recorder.live, 2);
    pindown_put(first);
    use(third, page, 0);
    CHECK(pin_of(second)->live);
}

TEST_EACH(dead_and_exact_registrations_count_while_held, limit_kinds)
{
    open_with_room_for(2, variant);
    char *const buffer = map_pages(1);
    struct pindown_ref *const dead = hold(buffer, page, 0), *ref;
    replace_pages(buffer, page);
    hold_with(buffer, 1, 0, PINDOWN_REQUEST_EXACT);
    CHECK_EQ(try_get(buffer, page, 0, 0, &ref), -ENOSPC);
    pindown_put(dead);
    use(buffer, page, 0);
}

TEST(bytes_are_counted_in_whole_pages_and_overlaps_twice)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(2);
    hold(buffer + page - 1, 2, PINDOWN_REMOTE_READ);
    CHECK_EQ(stats().bytes_pinned, 2 * page);
    hold(buffer + page - 1, 2, PINDOWN_REMOTE_WRITE);
    CHECK_EQ(stats().bytes_pinned, 4 * page);
    CHECK_EQ(stats().regions, 2);
}

TEST(what_can_never_fit_is_refused_before_anything_is_evicted)
{
    recorder.options.max_bytes = 4 * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const idle = use(map_pages(1), page, 0);
    char *const buffer = map_pages(5);
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(buffer, 5 * page, 0, 0, &ref), -EMSGSIZE, "limit");
    CHECK_EQ(try_get(buffer + 1, 4 * page, 0, 0, &ref), -EMSGSIZE);
    CHECK(idle->live);
    use(buffer, 4 * page, 0);
    CHECK(!idle->live);
}

TEST(a_request_that_fits_is_served_when_its_merge_would_not)
{
    recorder.options.max_bytes = 5 * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(4);
    hold(buffer, 3 * page, 0);
    use(buffer + 2 * page, 2 * page, 0);
    CHECK_OP(recorder.most_bytes, <=, 5 * page);
}

TEST(an_entry_in_constant_use_outlasts_those_used_once)
{
    open_with_room_for(32, 0);
    char *const hot = map_pages(1), *const cold = map_pages(2000);
    for (size_t i = 0; i < 1000; i++) {
        use(hot, page, 0);
        use(cold + 2 * i * page, page, 0);
    }
    CHECK_OP(stats().hits, >=, 995);
}

static int refusal;

static int refuse_past_four(const struct pindown_request *req)
{
    (void)req;
    return recorder.live < 4 ? 0 : pindown_fail(refusal, "the device is full");
}

static const char *const shortages[] = {"ENOMEM", "ENOSPC", "EAGAIN", NULL};

TEST_EACH(a_full_device_causes_eviction_and_another_try, shortages)
{
    refusal = (int[]){-ENOMEM, -ENOSPC, -EAGAIN}[variant];
    recorder.before_pin = refuse_past_four;
    open_cache(PINDOWN_MONITOR_AUTO);
    for (size_t i = 0; i < 20; i++)
        use(map_pages(1), page, 0);
    CHECK_OP(stats().failed_pins, >, 0);

    for (size_t i = 0; i < 4; i++)
        hold(map_pages(1), page, 0);
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(map_pages(1), page, 0, 0, &ref), refusal, "the device is full");
    CHECK_EQ(stats().regions, 4);
}

TEST(any_other_pin_error_is_returned_and_evicts_nothing)
{
    refusal = -EACCES;
    recorder.before_pin = refuse_past_four;
    open_cache(PINDOWN_MONITOR_AUTO);
    for (size_t i = 0; i < 4; i++)
        use(map_pages(1), page, 0);
    char *const buffer = map_pages(1);
    struct pindown_ref *ref = NULL;
    CHECK_FAILS(try_get(buffer, page, 0, 0, &ref), -EACCES, "the device is full");
    CHECK(!ref && !cached(buffer, page, 0));
    CHECK_EQ(recorder.live, 4);
    CHECK_EQ(stats().failed_pins, 1);
    CHECK_EQ(stats().bytes_pinned, 4 * page);
}

static int refuse_silently(const struct pindown_request *req)
{
    (void)req;
    return -EACCES;
}

TEST(a_pin_that_gives_no_message_is_not_given_an_old_one)
{
    recorder.before_pin = refuse_silently;
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_ref *ref;
    pindown_fail(-EIO, "an earlier failure");
    CHECK_EQ(try_get(map_pages(1), page, 0, 0, &ref), -EACCES);
    CHECK(strstr(pindown_last_error(), strerror(EACCES)));
    CHECK(!strstr(pindown_last_error(), "earlier"));
}

static int refuse_first_pin(const struct pin *pin)
{
    return pin == recorder.pins ? -EIO : 0;
}

TEST(a_failed_unpin_stays_counted_and_is_tried_again)
{
    open_with_room_for(2, 0);
    char *const buffer = map_pages(1);
    const struct pin *const stuck = use(buffer, page, 0);
    const struct pin *const other = use(map_pages(1), page, 0);
    recorder.before_unpin = refuse_first_pin;
    CHECK_FAILS(pindown_trim(cache), -EIO, "");
    CHECK(stuck->live && !other->live);
    CHECK_EQ(stats().regions, 1);
    CHECK_OP(stats().failed_unpins, >=, 1);

    struct pindown_ref *const held = hold(map_pages(1), page, 0), *ref;
    CHECK_EQ(try_get(map_pages(1), page, 0, 0, &ref), -ENOSPC);
    pindown_put(held);
    CHECK_FAILS(pindown_close(cache), -EIO, "");

    recorder.before_unpin = NULL;
    hold(map_pages(1), page, 0);
    hold(map_pages(1), page, 0);
    CHECK(!stuck->live);
    CHECK_EQ(recorder.most_live, 2);
}

static void enforce_lock_limit(size_t pages)
{
    const struct rlimit limit = {pages * page, pages * page};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (geteuid() == 0 && setuid(65534) != 0))
        test_skip("cannot set a lock limit of %zu pages: %s", pages, strerror(errno));
    char *const more = map_pages(pages + 1);
    if (mlock(more, (pages + 1) * page) == 0)
        test_skip("the lock limit is not enforced");
}

static const char *const thread_rules[] = {"any-thread", "own-calls-only", NULL};

TEST_EACH(idle_pins_of_all_caches_stay_under_half_the_lock_limit, thread_rules)
{
    enforce_lock_limit(64);
    recorder.backend.flags = variant == 0 ? PINDOWN_BACKEND_ANY_THREAD : 0;
    for (unsigned caches = 0; caches < 3; caches++) {
        open_cache(PINDOWN_MONITOR_AUTO);
        char *buffer = NULL;
        for (size_t i = 0; i < 40; i++) {
            use(buffer = map_pages(2), 2 * page, 0);
            CHECK_OP(recorder.live_bytes, <=, 32 * page);
        }
        if (variant == 0 || caches == 0)
            CHECK(cached(buffer, 2 * page, 0));
    }
}

TEST(held_pins_may_pass_half_the_lock_limit)
{
    enforce_lock_limit(64);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use(map_pages(48), 48 * page, 0)->live);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_LOCK_LIMIT], 1);

    struct pindown_ref *refs[6];
    for (size_t i = 0; i < 6; i++)
        refs[i] = hold(map_pages(8), 8 * page, 0);
    for (size_t i = 0; i < 6; i++)
        pindown_put(refs[i]);
    CHECK_OP(recorder.live_bytes, <=, 32 * page);
}

TEST(a_byte_limit_that_is_given_replaces_the_lock_limit_rule)
{
    enforce_lock_limit(64);
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(use(map_pages(48), 48 * page, 0)->live);
}
