/* SPDX-License-Identifier: MIT */
/* Tests one cache over several domains. Each is the recorder, with a count of its own. */
#include "recorder.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DOMAINS = 4 };

static struct domain {
    struct pindown_backend backend;
    _Atomic unsigned pins, live, releases;
    int pin_error, unpin_error;
} domains[DOMAINS];
static void (*in_pin)(void);

static int pin_in(void *ctx, const struct pindown_request *req, void **handle)
{
    struct domain *const domain = ctx;
    if (in_pin)
        in_pin();
    if (domain->pin_error)
        return pindown_fail(domain->pin_error, "this NIC refuses");
    domain->pins++;
    domain->live++;
    return recorder.backend.pin(&recorder, req, handle);
}

static int unpin_in(void *ctx, void *handle)
{
    struct domain *const domain = ctx;
    domain->live -= !domain->unpin_error;
    return domain->unpin_error ? domain->unpin_error : recorder.backend.unpin(&recorder, handle);
}

static void release(void *ctx)
{
    ((struct domain *)ctx)->releases++;
}

static int try_open_many(size_t count, uint64_t flags)
{
    const struct pindown_backend *backends[PINDOWN_MAX_DOMAINS + 1];
    void *ctxs[PINDOWN_MAX_DOMAINS + 1];
    for (size_t i = 0; i < count; i++) {
        struct pindown_backend *const backend = &domains[i % DOMAINS].backend;
        backend->size = sizeof *backend;
        backend->pin = pin_in, backend->unpin = unpin_in, backend->release = release;
        backend->flags |= flags;
        backends[i] = backend, ctxs[i] = &domains[i % DOMAINS];
    }
    return pindown_open_many(backends, ctxs, count, &recorder.options, &cache);
}

static void open_many(enum pindown_monitor monitor, uint64_t flags)
{
    open_cache(monitor);
    CHECK_OK(pindown_close(cache));
    CHECK_OK(try_open_many(DOMAINS, flags));
}

static struct pindown_ref *get(void *addr, size_t len, unsigned access)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, addr, len, access, &ref));
    return ref;
}

static const struct pin *pin_on(const struct pindown_ref *ref, unsigned domain)
{
    const struct pindown_ref *view;
    CHECK_OK(pindown_ref_on(ref, domain, &view));
    CHECK(pin_of(view)->live);
    return pin_of(view);
}

static int try_add(size_t count)
{
    const struct pindown_request request = {sizeof request, map_pages(count), count * page, REMOTE,
                                            0};
    struct pindown_arena *arena;
    return pindown_arena_add(cache, &request, &arena);
}

static void close_many(void)
{
    CHECK_OK(pindown_close(cache));
    for (size_t i = 0; i < DOMAINS; i++)
        CHECK(domains[i].live == 0 && domains[i].releases == 1);
}

TEST_EACH(a_buffer_has_one_entry_and_is_registered_where_it_is_needed, caching_monitors)
{
    open_many(variant, 0);
    char *const buffer = map_pages(1);
    struct pindown_ref *const first = get(buffer, page, PINDOWN_REMOTE_READ);
    CHECK_EQ(recorder.count, 0);
    const struct pin *const on_two = pin_on(first, 2);
    CHECK(on_two->addr == buffer && on_two->access == PINDOWN_REMOTE_READ && domains[2].pins == 1);
    pindown_put(first);
    struct pindown_ref *const second = get(buffer, 8, PINDOWN_REMOTE_READ);
    CHECK(pin_on(second, 2) == on_two && pin_on(second, 1) != on_two &&
          pin_on(second, 1)->len == page);
    pindown_put(second);
    CHECK(stats().regions == 1 && stats().pins == 2 && stats().hits == 1 && domains[0].pins == 0);
    CHECK_OK(pindown_invalidate(cache, buffer, 1));
    CHECK(recorder.live == 0 && stats().unpins == 2);
    close_many();
}

static char *target;

static void replace_target(void)
{
    replace_pages(target, page);
}

static const char *const moments[] = {"before", "during-the-pin", "by-another-process", NULL};

TEST_EACH(a_reference_that_has_lost_pages_gets_no_further_domain, moments)
{
    open_many(PINDOWN_MONITOR_AUTO, 0);
    target = map_pages_as(1, PROT_READ | PROT_WRITE, variant == 2 ? MAP_SHARED : MAP_PRIVATE);
    struct pindown_ref *const ref = get(target, page, 0);
    const struct pin *const old = pin_on(ref, 0);
    if (variant == 0)
        replace_target();
    in_pin = variant == 1 ? replace_target : NULL;
    const pid_t child = variant == 2 ? child_start() : -1;
    if (child == 0) {
        CHECK_EQ(madvise(target, page, MADV_REMOVE), 0);
        child_done();
    }
    if (child > 0)
        child_wait(child);
    const struct pindown_ref *view = NULL;
    for (int i = 0; i < 2; i++)
        CHECK_FAILS(pindown_ref_on(ref, 1, &view), -ESTALE, "lost pages");
    CHECK(!view && pin_on(ref, 0) == old && domains[1].pins == (variant == 1));
    in_pin = NULL;
    pindown_put(ref);
    struct pindown_ref *const again = get(target, page, 0);
    CHECK(pin_on(again, 1) && recorder.live == 1);
}

TEST(memory_that_is_not_monitored_is_registered_everywhere_at_once)
{
    open_many(PINDOWN_MONITOR_DISABLED, 0);
    struct pindown_ref *const ref = get(map_pages(1), page, 0);
    CHECK(recorder.live == DOMAINS && pin_on(ref, DOMAINS - 1) && recorder.count == DOMAINS);
    pindown_put(ref);
    CHECK_EQ(recorder.live, 0);
}

static void pause_in_pin(void)
{
    usleep(20000);
}

static void step_use_every_domain(void *buffer, uint64_t *random)
{
    struct pindown_ref *const ref = get(buffer, page, 0);
    pin_on(ref, (unsigned)(test_random(random) % DOMAINS));
    pindown_put(ref);
}

TEST(threads_that_need_a_domain_together_register_once)
{
    open_many(PINDOWN_MONITOR_AUTO, 0);
    in_pin = pause_in_pin;
    struct workers workers = {0};
    workers_add(&workers, 6, step_use_every_domain, map_pages(1));
    workers_finish(&workers, 1000);
    CHECK_EQ(recorder.count, DOMAINS);
    close_many();
}

static int allow_two(const struct pindown_request *req)
{
    (void)req;
    return recorder.live < 2 ? 0 : -ENOSPC;
}

TEST(a_domain_that_is_full_has_entries_evicted_and_one_that_refuses_is_named)
{
    open_many(PINDOWN_MONITOR_AUTO, 0);
    recorder.before_pin = allow_two;
    for (int i = 0; i < 10; i++) {
        struct pindown_ref *const ref = get(map_pages(1), page, 0);
        pin_on(ref, 3);
        pindown_put(ref);
    }
    recorder.before_pin = NULL;
    domains[1].pin_error = -EACCES;
    struct pindown_ref *const ref = get(map_pages(1), page, 0);
    const struct pindown_ref *view;
    CHECK_FAILS(pindown_ref_on(ref, 1, &view), -EACCES, "domain 1");
    CHECK(strstr(pindown_last_error(), "this NIC refuses") && pin_on(ref, 2));
    CHECK_FAILS(pindown_ref_on(ref, DOMAINS, &view), -EINVAL, "no domain 4");
}

TEST(no_merge_asks_a_domain_to_write_to_what_was_only_read)
{
    open_many(PINDOWN_MONITOR_AUTO, 0);
    char *const array = map_pages(2);
    pindown_put(get(array, 2 * page, 0));
    CHECK(pin_on(get(array + page, page, PINDOWN_LOCAL_WRITE), 0)->addr == array + page);
}

static pthread_barrier_t all_pinning;
static pthread_t caller;

/* It returns only if all domains are in their pins at the same time. */
static void meet_the_others(void)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK_EQ(sigismember(&blocked, SIGTERM), !pthread_equal(pthread_self(), caller));
    pthread_barrier_wait(&all_pinning);
}

TEST(an_arena_is_registered_with_all_domains_at_once)
{
    open_many(PINDOWN_MONITOR_AUTO, PINDOWN_BACKEND_ANY_THREAD);
    pthread_barrier_init(&all_pinning, NULL, DOMAINS);
    caller = pthread_self();
    in_pin = meet_the_others;
    CHECK_OK(try_add(4));
    replace_pages(recorder.pins[0].addr, page);
    pindown_put(get(recorder.pins[0].addr, 8, 0));
    CHECK(recorder.count == 2 * DOMAINS && recorder.live == DOMAINS);
    close_many();
}

static void expect_caller(void)
{
    CHECK(pthread_equal(pthread_self(), caller));
}

TEST(a_backend_that_is_tied_to_a_thread_is_called_on_no_other)
{
    domains[0].backend.flags = PINDOWN_BACKEND_ANY_THREAD;
    open_many(PINDOWN_MONITOR_AUTO, 0);
    caller = pthread_self();
    in_pin = expect_caller;
    CHECK_OK(try_add(4));
    CHECK_EQ(recorder.live, DOMAINS);
}

static int expect_resident(const struct pindown_request *req)
{
    static unsigned char resident[(80 << 20) / 4096];
    CHECK_EQ(mincore(req->addr, req->len, resident), 0);
    CHECK(!memchr(resident, 0, req->len / page));
    return 0;
}

TEST(a_large_arena_is_faulted_in_before_any_pin)
{
    open_many(PINDOWN_MONITOR_AUTO, PINDOWN_BACKEND_ANY_THREAD);
    if (stats().max_bytes < 40 << 20)
        test_skip("needs a lock limit of 80 MiB");
    recorder.before_pin = expect_resident;
    CHECK_OK(try_add((80 << 20) / page));
}

TEST(an_arena_that_one_domain_refuses_is_taken_from_the_others)
{
    open_many(PINDOWN_MONITOR_AUTO, PINDOWN_BACKEND_ANY_THREAD);
    domains[2].pin_error = -EACCES;
    CHECK_FAILS(try_add(4), -EACCES, "domain 2");
    CHECK(recorder.count == DOMAINS - 1 && recorder.live == 0 && stats().regions == 0);

    domains[1].unpin_error = -EIO;
    CHECK_FAILS(try_add(4), -EACCES, "this NIC refuses");
    CHECK(recorder.live == 1 && pindown_close(cache) == -EIO);
    domains[1].unpin_error = 0;
    close_many();
}

TEST(an_unpin_that_fails_on_one_domain_is_repeated_only_there)
{
    open_many(PINDOWN_MONITOR_AUTO, 0);
    struct pindown_ref *const ref = get(map_pages(1), page, 0);
    pin_on(ref, 0), pin_on(ref, 1), pin_on(ref, 2);
    pindown_put(ref);
    domains[1].unpin_error = -EIO;
    CHECK(pindown_trim(cache) == -EIO && recorder.live == 1);
    domains[1].unpin_error = 0;
    close_many();
}

TEST(each_domain_counts_against_the_lock_limit)
{
    become_ordinary_user();
    set_limit(RLIMIT_MEMLOCK, 16 * DOMAINS * page);
    open_many(PINDOWN_MONITOR_AUTO, 0);
    for (int i = 0; i < 50; i++) {
        struct pindown_ref *const ref = get(map_pages(1), page, 0);
        for (unsigned domain = 0; domain < DOMAINS; domain++)
            pin_on(ref, domain);
        pindown_put(ref);
    }
    CHECK_EQ(recorder.live_bytes, 8 * DOMAINS * page);
}

TEST(a_cache_has_the_strictest_limits_and_every_implied_right)
{
    domains[1].backend.max_len = 2 * page;
    domains[2].backend.max_regions = 7;
    domains[3].backend.implied_always = PINDOWN_REMOTE_READ;
    open_many(PINDOWN_MONITOR_AUTO, 0);
    struct pindown_ref *ref;
    CHECK_FAILS(pindown_get(cache, map_pages(3), 3 * page, 0, &ref), -EMSGSIZE, "largest region");
    CHECK(stats().max_regions == 7 && pin_on(get(map_pages(1), 8, 0), 3)->len == 8);
}

TEST(one_domain_is_an_ordinary_cache_and_bad_domains_are_refused)
{
    CHECK_FAILS(try_open_many(0, 0), -EINVAL, "1 to 16 domains");
    CHECK_FAILS(try_open_many(PINDOWN_MAX_DOMAINS + 1, 0), -EINVAL, "not 17");
    domains[1].backend.alignment = 3;
    CHECK_FAILS(try_open_many(2, 0), -EINVAL, "domain 1");
    domains[1].backend.alignment = 0;
    CHECK_FAILS(try_open_many(2, PINDOWN_BACKEND_USER_LIMIT), -EINVAL, "a cache of its own");
    CHECK_EQ(domains[0].releases, 0);
    CHECK_OK(try_open_many(1, 0));
    const struct pindown_ref *const ref = hold(map_pages(1), page, 0), *view;
    CHECK(pindown_ref_on(ref, 0, &view) == 0 && view == ref);
}
