/* SPDX-License-Identifier: MIT */
/* Tests that the library leaves the program's threads, descriptors, signals and output alone. */
#include "recorder.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

TEST_EACH(the_one_thread_exists_only_while_events_are_in_use, detecting_monitors)
{
    const size_t descriptors = count_descriptors();
    CHECK_EQ(count_threads(), 1);
    open_cache(variant);
    struct pindown_cache *const first = cache;
    open_cache(variant);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    const unsigned threads = info.uses & PINDOWN_USES_EVENTS ? 2 : 1;
    expect_threads(threads);
    CHECK_OK(pindown_close(first));
    expect_threads(threads);
    use(map_pages(1), page, 0);
    CHECK_OK(pindown_close(cache));
    expect_threads(1);
    CHECK_EQ(count_descriptors(), descriptors);
}

TEST(the_librarys_thread_takes_no_signal)
{
    open_cache(PINDOWN_MONITOR_USERFAULTFD);
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    CHECK_EQ(sigprocmask(SIG_BLOCK, &term, NULL), 0);
    CHECK_EQ(kill(getpid(), SIGTERM), 0);
    CHECK_EQ(sigwaitinfo(&term, NULL), SIGTERM);
}

struct host {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG];
    size_t variables;
};

static void describe_host(struct host *host)
{
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        host->handlers[number] = action.sa_handler;
        host->blocked[number] = sigismember(&mask, number) == 1;
    }
    while (environ[host->variables])
        host->variables++;
}

/*
 * Returns how many bytes reach stdout and stderr while a cache is opened, used, made to fail a get,
 * and closed.
 */
static off_t bytes_printed(enum pindown_monitor monitor)
{
    const int file = memfd_create("output", 0), out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
    CHECK(file >= 0 && dup2(file, STDOUT_FILENO) >= 0 && dup2(file, STDERR_FILENO) >= 0);
    open_cache(monitor);
    char *const buffer = map_pages(1);
    use(buffer, page, 0);
    CHECK_EQ(munmap(buffer, page), 0);
    struct pindown_ref *ref;
    CHECK_EQ(try_get(buffer, page, 0, 0, &ref), -EFAULT);
    CHECK_OK(pindown_close(cache));
    fflush(NULL);
    CHECK(dup2(out, STDOUT_FILENO) >= 0 && dup2(err, STDERR_FILENO) >= 0);
    return lseek(file, 0, SEEK_END);
}

TEST_EACH(nothing_is_printed_and_no_signal_or_variable_is_changed, detecting_monitors)
{
    static struct host before, after;
    describe_host(&before);
    open_cache(variant);
    CHECK_EQ(bytes_printed(variant), 0);
    describe_host(&after);
    CHECK_EQ(memcmp(before.handlers, after.handlers, sizeof after.handlers), 0);
    CHECK_EQ(memcmp(before.blocked, after.blocked, sizeof after.blocked), 0);
    CHECK_EQ(before.variables, after.variables);
}

static void count_message(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)level;
    (void)message;
    ++*(unsigned *)ctx;
}

TEST(pindown_log_prints_unless_a_callback_or_an_option_says_otherwise)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    setenv("PINDOWN_LOG", " Info", 1);
    CHECK_OP(bytes_printed(PINDOWN_MONITOR_AUTO), >, 0);
    recorder.options.log_level = PINDOWN_LOG_OFF;
    CHECK_EQ(bytes_printed(PINDOWN_MONITOR_AUTO), 0);

    static unsigned messages;
    recorder.options.log_level = PINDOWN_LOG_DEFAULT;
    recorder.options.log = count_message;
    recorder.options.ctx = &messages;
    CHECK_EQ(bytes_printed(PINDOWN_MONITOR_AUTO), 0);
    CHECK_OP(messages, >, 0);
}
