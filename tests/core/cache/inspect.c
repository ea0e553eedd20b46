/* SPDX-License-Identifier: MIT */
/* Tests the statistics, the listing, the description, the log, names and error messages. */
#include "recorder.h"

TEST(the_counters_follow_each_event)
{
    recorder.options.max_regions = 2;
    recorder.options.max_bytes = 100 * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const first = map_pages(1), *const second = map_pages(2);
    use(first, 1, 0);
    use(first, 1, 0);
    use(second, 2 * page, 0);
    replace_pages(second, page);
    hold(second, 2 * page, 0);
    hold(map_pages(3), 3 * page, 0);

    const struct pindown_stats expected = {
        .size = sizeof expected,
        .hits = 1,
        .misses = 4,
        .evictions = 1,
        .invalidations = 1,
        .pins = 4,
        .unpins = 2,
        .bytes_registered = 8 * page,
        .regions = 2,
        .bytes_pinned = 5 * page,
        .max_regions = 2,
        .max_bytes = 100 * page,
        .slow_hits = 1, /* a thread's first hit is slow */
    };
    const struct pindown_stats found = stats();
    for (size_t i = 0; i < sizeof found / sizeof(uint64_t); i++)
        CHECK_EQ(((const uint64_t *)&found)[i], ((const uint64_t *)&expected)[i]);
}

TEST(an_entry_that_a_wider_one_replaces_is_counted_as_a_merge)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(4);
    use(buffer + page, page, 0);
    use(buffer, 4 * page, 0);
    CHECK_EQ(stats().merges, 1);
    CHECK_EQ(stats().evictions + stats().invalidations, 0);
    CHECK_EQ(recorder.live, 1);
}

TEST(the_tighter_of_the_two_region_limits_is_in_force)
{
    recorder.backend.max_regions = 10;
    recorder.options.max_regions = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(stats().max_regions, 10);
}

struct listing {
    struct pindown_entry entries[8];
    size_t count;
};

static int collect(void *ctx, const struct pindown_entry *entry)
{
    struct listing *const listing = ctx;
    CHECK_OP(listing->count, <, 8);
    listing->entries[listing->count++] = *entry;
    return 0;
}

TEST(the_listing_shows_each_registration_and_its_state_in_order)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    struct listing listing = {0};
    CHECK_OK(pindown_list(cache, collect, &listing));
    CHECK_EQ(listing.count, 0);

    char *const buffer = map_pages(8);
    const struct pin *pins[4];
    pins[2] = pin_of(hold_with(buffer + 4 * page + 1, 5, 0, PINDOWN_REQUEST_EXACT));
    pins[3] = pin_of(hold(buffer + 6 * page, page, 0));
    pins[0] = use(buffer + 3, 9, PINDOWN_REMOTE_READ);
    pins[1] = pin_of(hold(buffer + 2 * page, page, PINDOWN_LOCAL_WRITE));
    replace_pages(buffer + 6 * page, page);
    const unsigned flags[] = {PINDOWN_ENTRY_CACHED, PINDOWN_ENTRY_CACHED | PINDOWN_ENTRY_HELD,
                              PINDOWN_ENTRY_HELD, PINDOWN_ENTRY_HELD | PINDOWN_ENTRY_STALE};
    CHECK_OK(pindown_list(cache, collect, &listing));
    CHECK_EQ(listing.count, 4);
    for (size_t i = 0; i < 4; i++) {
        const struct pindown_entry *const entry = &listing.entries[i];
        CHECK(entry->handle == pins[i] && entry->addr == pins[i]->addr);
        CHECK(entry->len == pins[i]->len && entry->access == pins[i]->access);
        CHECK_EQ(entry->flags, flags[i]);
    }
}

static int trim_and_stop_at_two(void *ctx, const struct pindown_entry *entry)
{
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(entry->len, page);
    return ++*(int *)ctx == 2 ? 42 : 0;
}

TEST(a_visitor_may_call_the_cache_and_may_stop)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    for (size_t i = 0; i < 3; i++)
        use(map_pages(1), page, 0);
    int visits = 0;
    CHECK_EQ(pindown_list(cache, trim_and_stop_at_two, &visits), 42);
    CHECK_EQ(visits, 2);
}

static const char *const named_monitors[] = {"strict", "userfaultfd", "memhooks",
                                             "manual", "disabled",    NULL};

TEST_EACH(a_monitor_asked_for_by_name_is_the_one_described, named_monitors)
{
    static const unsigned mechanisms[] = {
        PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE,
        PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE, PINDOWN_USES_HOOKS, 0, 0};
    open_cache(variant + 1);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    CHECK_EQ(info.monitor, variant + 1);
    CHECK_EQ(info.uses, mechanisms[variant]);
    CHECK(strstr(info.why, "asked for"));
    CHECK_EQ(strcmp(pindown_monitor_name(info.monitor), named_monitors[variant]), 0);
}

TEST(auto_takes_hooks_and_events_where_both_work)
{
    open_cache(PINDOWN_MONITOR_STRICT);
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    CHECK_EQ(info.monitor, PINDOWN_MONITOR_AUTO);
    CHECK_EQ(info.uses & ~PINDOWN_USES_PROBE, PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS);
    CHECK(strstr(info.why, "hooks") && strstr(info.why, "userfaultfd"));
}

static unsigned messages[PINDOWN_LOG_DEBUG + 1];

static void count_message(void *ctx, enum pindown_log_level level, const char *message)
{
    CHECK(ctx == messages && *message && !strchr(message, '\n'));
    CHECK(level >= PINDOWN_LOG_ERROR && level <= PINDOWN_LOG_DEBUG);
    messages[level]++;
    /* This would hang if a lock were held. */
    if (cache)
        stats();
}

static int refuse_unpin(const struct pin *pin)
{
    (void)pin;
    return -EIO;
}

static const char *const levels[] = {"default", "off", "error", "warn", "info", "debug", NULL};

TEST_EACH(the_log_callback_gets_messages_up_to_its_level, levels)
{
    recorder.options.log = count_message;
    recorder.options.ctx = messages;
    recorder.options.log_level = variant;
    /* "manual" never falls back, so the open logs no warning. */
    open_cache(PINDOWN_MONITOR_MANUAL);
    char *const buffer = map_pages(1);
    use(buffer, page, 0);
    recorder.before_unpin = refuse_unpin;
    CHECK_EQ(pindown_trim(cache), -EIO);

    const int loudest = variant == PINDOWN_LOG_DEFAULT ? PINDOWN_LOG_WARN : variant;
    for (int level = loudest + 1; level <= PINDOWN_LOG_DEBUG; level++)
        CHECK_EQ(messages[level], 0);
    if (loudest >= PINDOWN_LOG_WARN)
        CHECK_OP(messages[PINDOWN_LOG_ERROR] + messages[PINDOWN_LOG_WARN], >, 0);
    if (loudest >= PINDOWN_LOG_INFO)
        CHECK_OP(messages[loudest], >, 0);
}

TEST(a_release_never_logs_from_its_hook)
{
    recorder.options.log = count_message;
    recorder.options.ctx = messages;
    recorder.options.log_level = PINDOWN_LOG_DEBUG;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    use(buffer, page, 0);
    memset(messages, 0, sizeof messages);
    CHECK_EQ(munmap(buffer, page), 0);
    for (int level = 0; level <= PINDOWN_LOG_DEBUG; level++)
        CHECK_EQ(messages[level], 0);
}

TEST(every_monitor_and_reason_has_a_name_of_its_own)
{
    CHECK_EQ(strcmp(pindown_monitor_name(PINDOWN_MONITOR_AUTO), "auto"), 0);
    CHECK(!pindown_monitor_name(PINDOWN_MONITOR_DISABLED + 1) && !pindown_monitor_name(-1));
    for (int reason = 0; reason <= PINDOWN_UNCACHED_INACCESSIBLE; reason++) {
        const char *const name = pindown_uncached_name(reason);
        CHECK(name && *name && !strchr(name, ' '));
        for (int other = 0; other < reason; other++)
            CHECK(strcmp(name, pindown_uncached_name(other)) != 0);
    }
    CHECK(!pindown_uncached_name(PINDOWN_UNCACHED_SLOTS) && !pindown_uncached_name(-1));
    CHECK_EQ(strcmp(pindown_version(), PINDOWN_VERSION), 0);
}

static int other_pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)req;
    *handle = ctx;
    return 0;
}

TEST(a_backend_recognises_its_own_caches)
{
    open_cache(PINDOWN_MONITOR_DISABLED);
    CHECK(pindown_backend_ctx(cache, recorder.backend.pin) == &recorder);
    CHECK(!pindown_backend_ctx(cache, other_pin));
}

TEST(a_message_is_one_bounded_line_that_may_quote_the_last)
{
    CHECK(pindown_last_error());
    CHECK_EQ(pindown_fail(-EIO, "a\nb\033[2J%d", 7), -EIO);
    pindown_fail(-EIO, "outer: %s", pindown_last_error());
    CHECK_EQ(strcmp(pindown_last_error(), "outer: a?b?[2J7"), 0);
    pindown_fail(-EIO, "%2000s", "");
    CHECK_EQ(strlen(pindown_last_error()), 511);
}

static void *fail_elsewhere(void *arg)
{
    pindown_fail(-EIO, "another thread's");
    return arg;
}

TEST(each_thread_has_its_own_message)
{
    pindown_fail(-EIO, "mine");
    thread_join(thread_start(fail_elsewhere, NULL));
    CHECK_EQ(strcmp(pindown_last_error(), "mine"), 0);
}
