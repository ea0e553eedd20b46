/* SPDX-License-Identifier: MIT */
/* Tests how registrations end: invalidate, notify, the staleness query, trim and close. */
#include "recorder.h"

TEST(invalidate_ends_what_overlaps_and_nothing_else)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(4);
    const struct pin *pins[4];
    for (size_t i = 0; i < 4; i++)
        pins[i] = use(buffer + i * page, page, PINDOWN_REMOTE_READ);
    CHECK_OK(pindown_invalidate(cache, buffer + page, page + 1));
    CHECK(pins[0]->live && !pins[1]->live && !pins[2]->live && pins[3]->live);
    CHECK_EQ(stats().invalidations, 2);
    CHECK_OK(pindown_invalidate(cache, buffer + page, page));
    CHECK_EQ(stats().invalidations, 2);
}

TEST(invalidate_takes_a_range_as_large_as_the_address_space)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pin *const pin = use(map_pages(1), page, 0);
    CHECK_OK(pindown_invalidate(cache, (void *)page, SIZE_MAX / 2));
    CHECK(!pin->live);
}

TEST(invalidate_leaves_other_caches_alone)
{
    char *const buffer = map_pages(1);
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_cache *const first = cache;
    const struct pin *const pin = use(buffer, page, 0);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(use(buffer, page, 0) != pin);
    CHECK_OK(pindown_invalidate(first, buffer, page));
    CHECK(!pin->live && cached(buffer, page, 0));
}

static const char *const causes[] = {"invalidated", "released", NULL};

TEST_EACH(a_dead_registration_ends_at_its_last_put, causes)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    struct pindown_ref *const first = hold(buffer, page, 0), *const second = hold(buffer, page, 0);
    const struct pin *const pin = pin_of(first);
    if (variant == 0)
        CHECK_OK(pindown_invalidate(cache, buffer, 1));
    else
        replace_pages(buffer, page);
    CHECK(use(buffer, page, 0) != pin);
    pindown_put(first);
    CHECK(pin->live && pin_of(second) == pin);
    pindown_put(second);
    CHECK(!pin->live);
}

TEST_EACH(released_memory_is_unpinned_by_the_next_get_even_a_hit, detecting_monitors)
{
    open_cache(variant);
    char *const kept = map_pages(1), *const freed = map_pages(1);
    use(kept, page, 0);
    const struct pin *const pin = use(freed, page, 0);
    CHECK_EQ(munmap(freed, page), 0);
    CHECK(pin->live);
    CHECK(use(kept, page, 0) == recorder.pins);
    CHECK(!pin->live);
}

TEST_EACH(a_holder_can_ask_whether_its_pages_are_gone, detecting_monitors)
{
    open_cache(variant);
    for (unsigned flags = 0; flags <= PINDOWN_REQUEST_EXACT; flags++) {
        char *const buffer = map_pages(3);
        struct pindown_ref *const ref = hold_with(buffer, 2 * page, 0, flags);
        CHECK_EQ(pindown_ref_stale(ref), 0);
        replace_pages(buffer + 2 * page, page);
        CHECK_EQ(pindown_ref_stale(ref), 0);
        CHECK_EQ(madvise(buffer + page, page, MADV_DONTNEED), 0);
        CHECK_EQ(pindown_ref_stale(ref), 1);
    }
}

TEST(an_invalidated_registration_is_stale)
{
    open_cache(PINDOWN_MONITOR_MANUAL);
    char *const buffer = map_pages(1);
    struct pindown_ref *const ref = hold(buffer, page, 0);
    CHECK_EQ(pindown_ref_stale(ref), 0);
    CHECK_OK(pindown_invalidate(cache, buffer, page));
    CHECK_EQ(pindown_ref_stale(ref), 1);
}

TEST(a_held_registration_that_a_wider_one_replaced_is_still_monitored)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(4);
    struct pindown_ref *const ref = hold(buffer + page, page, 0);
    use(buffer, 4 * page, 0);
    CHECK_EQ(pindown_ref_stale(ref), 0);
    replace_pages(buffer + page, page);
    CHECK_EQ(pindown_ref_stale(ref), 1);
}

TEST(unmonitored_memory_has_no_answer)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_ref *ref =
        hold(map_pages_as(1, PROT_READ, MAP_SHARED), page, PINDOWN_REMOTE_READ);
    CHECK_FAILS(pindown_ref_stale(ref), -ENODATA, "");
    open_cache(PINDOWN_MONITOR_DISABLED);
    ref = hold(map_pages(1), page, 0);
    CHECK_EQ(pindown_ref_stale(ref), -ENODATA);
}

struct notice {
    unsigned calls;
    size_t live;
};

static void note_unpinned(void *ctx)
{
    struct notice *const notice = ctx;
    notice->calls++;
    notice->live = recorder.live;
    /* This would hang if a lock were held. */
    CHECK_OK(pindown_invalidate(cache, notice, 1));
}

TEST(notify_calls_back_at_once_if_nothing_is_held)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    struct notice notice = {0};
    CHECK_OK(pindown_invalidate_notify(cache, buffer, page, note_unpinned, &notice));
    CHECK_EQ(notice.calls, 1);
    use(buffer, page, 0);
    CHECK_OK(pindown_invalidate_notify(cache, buffer, page, note_unpinned, &notice));
    CHECK(notice.calls == 2 && notice.live == 0);
}

TEST(notify_waits_for_every_kind_of_registration_but_not_for_later_ones)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    for (size_t last = 0; last < 4; last++) {
        char *const buffer = map_pages_as(2, PROT_READ, MAP_SHARED);
        replace_pages(buffer, page);
        struct pindown_ref *refs[4] = {hold(buffer, page, 0)};
        replace_pages(buffer, page);
        refs[1] = hold(buffer, page, 0);
        refs[2] = hold_with(buffer, 1, 0, PINDOWN_REQUEST_EXACT);
        refs[3] = hold(buffer + page, page, 0);

        struct notice one = {0}, two = {0};
        CHECK_OK(pindown_invalidate_notify(cache, buffer, 2 * page, note_unpinned, &one));
        CHECK_OK(pindown_invalidate_notify(cache, buffer, 2 * page, note_unpinned, &two));
        struct pindown_ref *const later = hold(buffer, page, 0);
        for (size_t i = 1; i <= 4; i++) {
            CHECK_EQ(one.calls + two.calls, 0);
            pindown_put(refs[(last + i) % 4]);
        }
        CHECK(one.calls == 1 && two.calls == 1 && one.live == 1);
        pindown_put(later);
        CHECK_OK(pindown_trim(cache));
        CHECK_EQ(one.calls + two.calls, 2);
    }
}

static int refuse_unpin(const struct pin *pin)
{
    (void)pin;
    return -EIO;
}

TEST(notify_waits_for_an_unpin_that_failed)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    use(buffer, page, 0);
    recorder.before_unpin = refuse_unpin;
    struct notice notice = {0};
    CHECK_OK(pindown_invalidate_notify(cache, buffer, page, note_unpinned, &notice));
    CHECK_EQ(notice.calls, 0);
    recorder.before_unpin = NULL;
    CHECK_OK(pindown_trim(cache));
    CHECK(notice.calls == 1 && notice.live == 0);
}

TEST(trim_unpins_all_that_nobody_holds)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const held = map_pages(1);
    const struct pin *const pin = pin_of(hold(held, page, 0));
    for (size_t i = 0; i < 300; i++)
        use(map_pages(1), page, 0);
    CHECK_OK(pindown_trim(cache));
    CHECK(recorder.live == 1 && pin->live);
    CHECK(cached(held, page, 0));
}

static unsigned releases;

static void count_release(void *ctx)
{
    CHECK(ctx == &recorder && recorder.live == 0);
    releases++;
}

TEST_EACH(close_is_refused_while_a_reference_is_held, detecting_monitors)
{
    recorder.backend.release = count_release;
    open_cache(variant);
    char *const buffer = map_pages(1);
    for (unsigned flags = 0; flags <= PINDOWN_REQUEST_EXACT; flags++) {
        struct pindown_ref *const ref = hold_with(buffer, page, 0, flags);
        CHECK_FAILS(pindown_close(cache), -EBUSY, "held");
        CHECK(pin_of(ref)->live && releases == 0);
        use(buffer, page, 0);
        CHECK(cached(buffer, page, 0));
        pindown_put(ref);
    }
    CHECK_OK(pindown_close(cache));
    CHECK_EQ(releases, 1);
}

TEST(a_failed_open_does_not_release_the_backend)
{
    recorder.backend.release = count_release;
    recorder.options.flags = 1 << 30;
    CHECK_EQ(try_open(), -E2BIG);
    CHECK_EQ(releases, 0);
}

TEST(a_new_cache_knows_nothing_of_a_closed_one)
{
    char *const buffer = map_pages(1);
    for (unsigned i = 0; i < 3; i++) {
        open_cache(PINDOWN_MONITOR_AUTO);
        CHECK(!cached(buffer, page, 0));
        CHECK_EQ(stats().hits + stats().misses + stats().pins, 0);
        CHECK(use(buffer, page, 0) == use(buffer, page, 0));
        CHECK_OK(pindown_close(cache));
    }
}
