/* SPDX-License-Identifier: MIT */
/* Tests references that move between threads, and backend calls that are slow or cancelled. */
#include "recorder.h"

#include <unistd.h>

/* This many references fill several blocks of slots. */
enum { MANY = 100 };

static char *buffer;
static struct pindown_ref *refs[MANY];

static void run_to_end(void *(*run)(void *))
{
    thread_join(thread_start(run, NULL));
}

static void *get_all(void *arg)
{
    for (size_t i = 0; i < MANY; i++)
        refs[i] = hold(buffer + i % 10 * 2 * page, page, 0);
    return arg;
}

static void *put_all(void *arg)
{
    for (size_t i = 0; i < MANY; i++) {
        CHECK(pin_of(refs[i])->live && pin_of(refs[i])->addr == buffer + i % 10 * 2 * page);
        pindown_put(refs[i]);
    }
    return arg;
}

static void *churn(void *arg)
{
    for (size_t i = 0; i < MANY; i++)
        use(buffer + (20 + i % 10) * page, page, 0);
    return arg;
}

static void check_held(void)
{
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(recorder.live, 10);
    CHECK_EQ(pindown_close(cache), -EBUSY);
}

TEST(another_thread_may_put)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    buffer = map_pages(30);
    for (unsigned round = 0; round < 3; round++) {
        get_all(NULL);
        check_held();
        run_to_end(put_all);
    }
    CHECK_OK(pindown_close(cache));
    CHECK_EQ(recorder.live, 0);
}

TEST(references_outlive_their_thread_and_the_threads_that_follow_it)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    buffer = map_pages(30);
    run_to_end(get_all);
    for (unsigned i = 0; i < 3; i++)
        run_to_end(churn);
    check_held();
    CHECK_EQ(stats().hits + stats().misses, 4 * MANY);
    CHECK_OK(pindown_invalidate(cache, buffer, 30 * page));
    put_all(NULL);
    CHECK_EQ(recorder.live, 0);
    CHECK_OK(pindown_close(cache));
}

static void use_at_exit(void *arg)
{
    get_all(arg);
}

static void *exit_with_destructor(void *arg)
{
    pthread_key_t key;
    churn(arg);
    CHECK_EQ(pthread_key_create(&key, use_at_exit), 0);
    CHECK_EQ(pthread_setspecific(key, &recorder), 0);
    return arg;
}

TEST(a_thread_may_get_from_its_exit_handlers)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    buffer = map_pages(30);
    run_to_end(exit_with_destructor);
    run_to_end(churn);
    check_held();
    put_all(NULL);
    CHECK_OK(pindown_close(cache));
}

TEST(close_may_overlap_the_last_puts)
{
    buffer = map_pages(30);
    for (unsigned round = 0; round < 50; round++) {
        open_cache(PINDOWN_MONITOR_MANUAL);
        get_all(NULL);
        if (round % 2)
            CHECK_OK(pindown_invalidate(cache, buffer, 30 * page));
        const pthread_t putter = thread_start(put_all, NULL);
        int error;
        while ((error = pindown_close(cache)) == -EBUSY)
            continue;
        CHECK_OK(error);
        CHECK_EQ(recorder.live, 0);
        thread_join(putter);
    }
}

static sem_t entered, may_return;

static int pin_slowly(const struct pindown_request *req)
{
    (void)req;
    recorder.before_pin = NULL;
    sem_post(&entered);
    return sem_wait(&may_return);
}

static int unpin_slowly(const struct pin *pin)
{
    (void)pin;
    recorder.before_unpin = NULL;
    sem_post(&entered);
    return sem_wait(&may_return);
}

static void *use_exact(void *arg)
{
    pindown_put(hold_with(buffer, page, 0, PINDOWN_REQUEST_EXACT));
    return arg;
}

static void *use_first_page(void *arg)
{
    use(buffer, page, 0);
    return arg;
}

static const char *const slow_calls[] = {"pin", "unpin", NULL};

/* Returns once the thread is inside the backend. */
static pthread_t start_slow_call(int call)
{
    buffer = map_pages(1);
    sem_init(&entered, 0, 0);
    sem_init(&may_return, 0, 0);
    recorder.before_pin = call == 0 ? pin_slowly : NULL;
    recorder.before_unpin = call == 1 ? unpin_slowly : NULL;
    const pthread_t thread = thread_start(call == 0 ? use_first_page : use_exact, NULL);
    await(&entered);
    return thread;
}

TEST_EACH(a_slow_backend_call_holds_up_no_other_thread, slow_calls)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const other = map_pages(1);
    const struct pin *const pin = use(other, page, 0);
    const pthread_t slow = start_slow_call(variant);

    CHECK(use(other, page, 0) == pin);
    replace_pages(other, page);
    CHECK(use(other, page, 0) != pin);
    sem_post(&may_return);
    thread_join(slow);
    CHECK_OK(pindown_close(cache));
    CHECK_EQ(recorder.live, 0);
}

TEST_EACH(a_thread_that_is_cancelled_in_the_backend_finishes_its_call, slow_calls)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    const pthread_t slow = start_slow_call(variant);
    CHECK_EQ(pthread_cancel(slow), 0);
    usleep(10000);
    sem_post(&may_return);
    thread_join(slow);
    CHECK_OK(pindown_close(cache));
    CHECK(recorder.count == 1 && recorder.live == 0);
}

static void *let_return_later(void *arg)
{
    usleep(50000);
    sem_post(&may_return);
    return arg;
}

TEST(invalidate_waits_for_an_unpin_that_another_thread_has_begun)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    const pthread_t slow = start_slow_call(1), helper = thread_start(let_return_later, NULL);
    CHECK_OK(pindown_invalidate(cache, buffer, page));
    CHECK_EQ(recorder.live, 0);
    thread_join(slow);
    thread_join(helper);
}

static pthread_t only_thread;
static bool inside_pindown;

static int check_caller(const struct pin *pin)
{
    (void)pin;
    CHECK(inside_pindown && pthread_equal(pthread_self(), only_thread));
    return 0;
}

TEST_EACH(unpin_runs_only_inside_the_programs_own_calls, detecting_monitors)
{
    open_cache(variant);
    only_thread = pthread_self();
    recorder.before_unpin = check_caller;
    for (unsigned i = 0; i < 50; i++) {
        buffer = map_pages(1);
        inside_pindown = true;
        use(buffer, page, 0);
        inside_pindown = false;
        CHECK_EQ(munmap(buffer, page), 0);
    }
    CHECK_OP(stats().unpins, >=, 49);
}
