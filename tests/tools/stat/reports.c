/* SPDX-License-Identifier: MIT */
/* Tests what a report says, and the command line. */
#include "command.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void check_monitor(const json_t *shown)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    CHECK_EQ(strcmp(text_at(shown, "monitor"), pindown_monitor_name(info.monitor)), 0);
    CHECK_OP(strlen(text_at(shown, "why")), >, 10);
    check_has(info.why, text_at(shown, "why"));
}

static void check_counts(const json_t *shown)
{
    const struct pindown_stats own = stats();
    CHECK_EQ(number_at(shown, "total/gets"), own.hits + own.misses);
    CHECK_EQ(number_at(shown, "total/fast_hits"), own.fast_hits);
    CHECK_EQ(number_at(shown, "total/slow_hits"), own.slow_hits);
    CHECK_EQ(number_at(shown, "total/misses"), own.misses);
    CHECK_EQ(number_at(shown, "total/evictions"), own.evictions);
    CHECK_EQ(number_at(shown, "total/invalidations"), own.invalidations);
    CHECK_EQ(number_at(shown, "total/failed_pins"), own.failed_pins);
    CHECK_EQ(number_at(shown, "total/failed_unpins"), own.failed_unpins);
    CHECK_EQ(number_at(shown, "pinned/regions/used"), recorder.live);
    CHECK_EQ(number_at(shown, "pinned/bytes/used"), recorder.live_bytes);
}

static void check_rate(const json_t *shown, const char *path, uint64_t hits)
{
    CHECK_EQ(json_real_value(at(shown, path)) * 1000 + 0.5, hits * 10);
}

TEST_EACH(it_shows_the_monitor_and_the_hit_rates, all_monitors)
{
    open_cache(variant);
    CHECK(at(cache_of(getpid()), "total/hit_rate") == json_null());
    char *const buffer = map_pages(1);
    for (int i = 0; i < 100; i++)
        use(buffer, page, 0);
    const json_t *const shown = cache_of(getpid());
    check_monitor(shown);
    check_counts(shown);
    CHECK_EQ(stats().hits, variant == PINDOWN_MONITOR_DISABLED ? 0 : 99);
    check_rate(shown, "total/hit_rate", stats().hits);
    check_rate(shown, "total/fast_hit_rate", stats().fast_hits);
    check_rate(shown, "total/slow_hit_rate", stats().slow_hits);
    CHECK(json_is_null(at(shown, "recent")));
    if (variant == PINDOWN_MONITOR_DISABLED)
        CHECK_EQ(number_at(shown, "total/uncached/disabled"), 100);
}

TEST(the_text_has_every_part)
{
    recorder.options.max_bytes = 1 << 20;
    recorder.options.max_regions = 7;
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    char *const buffer = map(1 << 18);
    for (int i = 0; i < 9; i++)
        use(buffer, 1 << 18, 0);
    use(map_pages_as(1, PROT_READ | PROT_WRITE, MAP_SHARED), page, PINDOWN_REMOTE_READ);
    CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
    check_has(output, "(test-stat): 1 cache\n"
                      "cache 1\n"
                      "  monitor    memhooks\n"
                      "  why        libc hooks alone: asked for by name\n"
                      "  total      10 gets: 80.0% hits (70.0% fast, 10.0% slow), 2 missed\n"
                      "  pinned     256 KiB of 1 MiB\n"
                      "  regions    1 of 7; 0 evicted, 0 invalidated\n"
                      "  fork       keeps idle registrations, unless the program calls "
                      "pindown_trim() first, as the Python\n"
                      "             package does\n"
                      "  uncached   1 shared: shared or file memory that is neither");
    check_has(output, "\n  warning    shared and file memory is not cached");
}

TEST(it_says_why_auto_has_fallen_back)
{
    deny_userfaultfd();
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(3);
    const json_t *const shown = cache_of(getpid());
    check_has(text_at(shown, "monitor"), "memhooks");
    check_has(text_at(shown, "why"), "allow userfaultfd");
}

TEST(it_follows_a_monitor_that_stops_and_recovers_even_in_an_idle_cache)
{
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    char *const buffer = map_pages(1), *const code = (char *)((uintptr_t)munmap & -page);
    use(buffer, page, 0);
    CHECK_EQ(mprotect(code, page, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    use(buffer, page, 0);
    const json_t *report = report_of(getpid());
    check_has(text_at(report, "caches/0/monitor"), "disabled");
    check_has(text_at(report, "caches/1/why"), "left its code writable");
    CHECK_EQ(number_at(report, "caches/1/total/uncached/disabled"), 1);

    CHECK_EQ(mprotect(code, page, PROT_READ | PROT_EXEC), 0);
    make_hits(3);
    report = report_of(getpid());
    check_has(text_at(report, "caches/0/monitor"), "memhooks");
    check_has(text_at(report, "caches/1/monitor"), "memhooks");
}

static int refuse_pin(const struct pindown_request *req)
{
    (void)req;
    return -EPERM;
}

static int refuse_unpin(const struct pin *pin)
{
    (void)pin;
    return -EBUSY;
}

TEST(pinned_bytes_follow_evictions_failures_and_unpins)
{
    recorder.options.max_bytes = pages(4);
    recorder.options.max_regions = 9;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *buffer = NULL;
    for (int i = 0; i < 6; i++)
        use(buffer = map_pages(1), page, 0);
    const json_t *const shown = cache_of(getpid());
    check_counts(shown);
    CHECK_EQ(number_at(shown, "total/evictions"), 2);
    CHECK_EQ(number_at(shown, "pinned/bytes/limit"), pages(4));
    CHECK_EQ(number_at(shown, "pinned/regions/limit"), 9);
    CHECK(json_is_null(at(shown, "pinned/budget")));

    CHECK_OK(pindown_invalidate(cache, buffer, page));
    check_counts(cache_of(getpid()));
    recorder.before_pin = refuse_pin;
    struct pindown_ref *ref;
    CHECK_EQ(try_get(buffer, page, 0, 0, &ref), -EPERM);
    check_counts(cache_of(getpid()));
    recorder.before_unpin = refuse_unpin;
    CHECK_EQ(pindown_trim(cache), -EBUSY);
    check_counts(cache_of(getpid()));
    CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
    check_has(output, "  failed     1 pins, 3 unpins\n");
}

TEST(what_a_fork_has_unpinned_is_not_shown_as_pinned)
{
    recorder.backend.flags = PINDOWN_BACKEND_FORK_UNPINS;
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    use(map(4 << 20), 4 << 20, 0);
    CHECK_EQ(recorder.live, 1);
    const json_t *const shown = cache_of(getpid()); /* it forks */
    CHECK_EQ(recorder.live, 0);
    check_counts(shown);
    CHECK(json_is_null(at(shown, "pinned/bytes/limit")));
}

static const char *const fork_rules[] = {"unpins_idle", "kept_by_backend", "kept_by_option", NULL};

TEST_EACH(it_says_why_idle_registrations_stay_pinned_at_a_fork, fork_rules)
{
    recorder.backend.flags = variant == 1 ? 0 : PINDOWN_BACKEND_FORK_UNPINS;
    recorder.options.flags = variant == 2 ? PINDOWN_OPTION_KEEP_AT_FORK : 0;
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    use(map(4 << 20), 4 << 20, 0);
    const json_t *const shown = cache_of(getpid()); /* it forks */
    check_has(text_at(shown, "fork"), fork_rules[variant]);
    CHECK_EQ(number_at(shown, "pinned/bytes/used"), variant ? 4 << 20 : 0);
}

static char *device;

static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx;
    *allocation = (struct pindown_allocation){device, pages(2), 1};
    return addr == device ? 0 : -ENOENT;
}

TEST(the_host_and_the_devices_are_shown_against_their_own_limits)
{
    recorder.options.identify = identify;
    recorder.options.max_host_bytes = 1 << 20;
    recorder.options.max_device_bytes = 2 << 20;
    device = map_pages(2);
    open_cache(PINDOWN_MONITOR_AUTO);
    use(device, pages(2), 0);
    make_hits(3);
    const json_t *const shown = cache_of(getpid());
    check_counts(shown);
    CHECK_EQ(number_at(shown, "pinned/host_bytes/used"), pages(1));
    CHECK_EQ(number_at(shown, "pinned/host_bytes/limit"), 1 << 20);
    CHECK_EQ(number_at(shown, "pinned/device_bytes/used"), pages(2));
    CHECK_EQ(number_at(shown, "pinned/device_bytes/limit"), 2 << 20);
    CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
    check_has(output, "KiB of 1 MiB\n  devices    ");
    check_has(output, "KiB of 2 MiB for each\n");
}

static const char *const charges[] = {"to-the-process", "to-the-user", NULL};

TEST_EACH(the_lock_limit_shows_as_a_budget_and_as_a_reason, charges)
{
    set_limit(RLIMIT_MEMLOCK, pages(16));
    become_user(0);
    recorder.backend.flags = variant ? PINDOWN_BACKEND_USER_LIMIT : 0;
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(3);
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(3);
    use(map_pages(9), pages(9), 0);
    const json_t *const shown = at(report_of(getpid()), "caches/1");
    CHECK_EQ(number_at(shown, "pinned/budget/limit"), stats().max_bytes);
    CHECK_EQ(number_at(shown, "pinned/budget/limit"), pages(8));
    CHECK_EQ(number_at(shown, "pinned/budget/used"), pages(2));
    CHECK_EQ(number_at(shown, "pinned/bytes/used"), pages(1));
    CHECK_EQ(
        number_at(at(shown, "total/uncached"), pindown_uncached_name(PINDOWN_UNCACHED_LOCK_LIMIT)),
        1);
    check_has(text_at(shown, "warnings/0"), "raise ulimit -l");
    CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
    check_has(output, "from half of the lock limit\n");
}

TEST(each_reason_for_an_uncached_get_has_its_count_and_its_remedy)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(3);
    for (int i = 0; i < 2; i++)
        pindown_put(hold_with(map_pages(1), page, 0, PINDOWN_REQUEST_EXACT));
    for (int i = 0; i < 3; i++)
        use(map_pages_as(1, PROT_READ | PROT_WRITE, MAP_SHARED), page, PINDOWN_REMOTE_READ);
    use(map_pages_as(1, PROT_NONE, MAP_PRIVATE), page, 0);
    const json_t *const shown = cache_of(getpid());
    CHECK_EQ(json_object_size(at(shown, "total/uncached")), 3);
    CHECK_EQ(number_at(shown, "total/uncached/exact"), 2);
    CHECK_EQ(number_at(shown, "total/uncached/shared"), 3);
    CHECK_EQ(number_at(shown, "total/uncached/inaccessible"), 1);
    CHECK_EQ(json_array_size(at(shown, "warnings")), 2);
    check_has(text_at(shown, "warnings/0"), "PINDOWN_SHARED=check");
    check_has(text_at(shown, "warnings/1"), "pindown_cuda_attach()");
}

static pthread_barrier_t all_have_hit;

static void *hit_often(void *buffer)
{
    for (int i = 0; i < 1000; i++)
        use(buffer, page, 0);
    pthread_barrier_wait(&all_have_hit);
    return NULL;
}

TEST(the_hits_of_many_threads_add_up_after_those_have_ended)
{
    pthread_t threads[80]; /* more than fit in the board's first MiB */
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    use(buffer, page, 0);
    CHECK_EQ(pthread_barrier_init(&all_have_hit, NULL, COUNT_OF(threads)), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = thread_start(hit_often, buffer);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
    CHECK_EQ(stats().hits, 1000 * COUNT_OF(threads));
    check_counts(cache_of(getpid()));
}

static const char *const others[] = {"beside-another", "after-the-last", NULL};

TEST_EACH(a_new_cache_has_nothing_of_the_closed_one_whose_place_it_takes, others)
{
    if (variant == 0)
        open_cache(PINDOWN_MONITOR_AUTO);
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(50);
    use(map_pages_as(1, PROT_NONE, MAP_PRIVATE), page, 0);
    CHECK_OK(pindown_close(cache));
    if (variant == 0)
        CHECK_EQ(number_at(cache_of(getpid()), "id"), 1);
    else
        check_refused(getpid(), "shows no pindown cache");
    open_cache(PINDOWN_MONITOR_MANUAL);
    make_hits(5);
    const json_t *const shown = at(report_of(getpid()), variant ? "caches/0" : "caches/1");
    CHECK_EQ(number_at(shown, "id"), variant ? 2 : 3);
    check_monitor(shown);
    check_counts(shown);
    CHECK_EQ(number_at(shown, "total/gets"), 6);
    CHECK_EQ(json_array_size(at(shown, "warnings")), 0);
}

TEST(repeated_reports_have_the_counts_since_the_last)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    const struct command command = command_start(WORDS(word_for(getpid()), "--json", "-i", ".01"));
    CHECK(at(command_next_report(&command), "seconds") == json_null());
    json_int_t gets = 10;
    for (json_int_t made = 20; made <= 50; made += 10) {
        make_hits(9);
        while (gets < made) {
            const json_t *const report = command_next_report(&command);
            CHECK(json_real_value(at(report, "seconds")) > 0);
            gets += number_at(report, "caches/0/recent/gets");
            CHECK_EQ(number_at(report, "caches/0/total/gets"), gets);
        }
        CHECK_EQ(gets, made);
    }
    CHECK_OK(pindown_close(cache));
    while (json_array_size(at(command_next_report(&command), "caches")))
        continue;
    /* With nobody to read them, the reports end. */
    fclose(command.out);
    CHECK_EQ(waitpid(command.pid, NULL, 0), command.pid);
}

TEST(a_count_ends_the_reports)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(3);
    CHECK_EQ(run(WORDS("--count=3", "--interval=0.01", "--", word_for(getpid()))), 0);
    size_t reports = 0;
    for (const char *rest = output; (rest = strstr(rest, "  total      4 gets")); rest++)
        reports++;
    CHECK_EQ(reports, 3);
    check_has(output, "  recent     0 gets\n");
}

TEST(a_wrong_command_line_names_its_fault)
{
    const struct {
        const char *const *words;
        const char *says;
    } cases[] = {
        {WORDS("--json"), "needs the PID"},
        {WORDS("self"), "PID takes a whole number"},
        {WORDS("0"), "PID takes a whole number"},
        {WORDS("4294967297"), "PID takes a whole number"},
        {WORDS("7", "8"), "one process"},
        {WORDS("7", "-i"), "-i needs a value"},
        {WORDS("7", "-i", "0"), "--interval takes seconds"},
        {WORDS("7", "-i", "nan"), "--interval takes seconds"},
        {WORDS("7", "-i", "1m"), "--interval takes seconds"},
        {WORDS("7", "-c", "0"), "--count takes a whole number"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_EQ(run(cases[i].words), 2);
        CHECK_EQ(strlen(output), 0);
        check_has(errors, cases[i].says);
    }
}
