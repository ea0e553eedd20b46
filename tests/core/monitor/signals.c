/* SPDX-License-Identifier: MIT */
/* Tests signal handlers that release memory, stop a thread or jump away, at any instruction. */
#include "fixture.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

enum { SIGNALS = 300 };

static struct fixture fixture;
static char *buffer;
static _Atomic size_t handled;

static void handle(int number, void (*handler)(int), int flags)
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    CHECK_EQ(sigaction(number, &action, NULL), 0);
}

/* The timer fires only once, so that even a slow machine makes progress between two signals. */
static void alarm_soon(void)
{
    const struct itimerval soon = {.it_value.tv_usec = 20 + (long)(handled * 37 % 100)};
    CHECK_EQ(setitimer(ITIMER_REAL, &soon, NULL), 0);
}

static void replace_buffer(int number)
{
    (void)number;
    const int saved = errno;
    if (handled % 2)
        map_at(buffer, pages(1));
    else
        CHECK_EQ(madvise(buffer, pages(1), MADV_DONTNEED), 0);
    handled++;
    errno = saved;
}

/* The signal lands in a get, a put, an eviction, a hook or the backend's malloc. */
TEST_EACH(a_signal_handler_unmaps, detecting_monitors)
{
    fixture.options.max_regions = 2;
    fixture_open(&fixture, variant);
    buffer = map(pages(1));
    handle(SIGALRM, replace_buffer, 0);
    uint64_t random = 1;
    for (size_t round = 0; round < rounds(SIGNALS); round++) {
        alarm_soon();
        while (handled == round) {
            pindown_put(fixture_get(&fixture, buffer, pages(1), 0));
            if (round % 3 == 0)
                step_use_new_buffer(&fixture, &random);
            if (round % 3 == 1)
                map_at(buffer, pages(1));
        }
        fixture_use(&fixture, buffer, pages(1));
        CHECK(fixture_use(&fixture, buffer, pages(1)));
    }
    fixture_close(&fixture);
}

static size_t stack_used_by_handler(void)
{
    enum { SIZE = 256 << 10, PAINT = 0x5a };
    const stack_t stack = {.ss_sp = memset(map(SIZE), PAINT, SIZE), .ss_size = SIZE};
    CHECK_EQ(sigaltstack(&stack, NULL), 0);
    raise(SIGUSR1);
    raise(SIGUSR1);
    size_t untouched = 0;
    while (((const char *)stack.ss_sp)[untouched] == PAINT)
        untouched++;
    return SIZE - untouched;
}

/* Alternate signal stacks and coroutines have a few KiB to spare. */
TEST_EACH(a_hook_needs_little_stack, detecting_monitors)
{
    buffer = map(pages(1));
    handle(SIGUSR1, replace_buffer, SA_ONSTACK);
    stack_used_by_handler(); /* binds the symbols */
    const size_t before = stack_used_by_handler();
    fixture_open(&fixture, variant);
    fixture_use(&fixture, buffer, 1);
    CHECK_OP(stack_used_by_handler(), <=, before + 4096);
    CHECK(!fixture_use(&fixture, buffer, 1));
    fixture_close(&fixture);
}

static sem_t stopped, resumed;
static int resume_pipe[2];

static void stand_still(int number)
{
    (void)number;
    const int saved = errno;
    char byte;
    sem_post(&stopped);
    CHECK_EQ(read(resume_pipe[0], &byte, 1), 1);
    sem_post(&resumed);
    errno = saved;
}

/* A garbage collector stops threads by a signal, wherever they are and whatever locks they hold. */
TEST_EACH(a_collector_stops_the_world_and_unmaps, detecting_monitors)
{
    enum { THREADS = 2 };
    fixture_open(&fixture, variant);
    buffer = map(pages(1));
    sem_init(&stopped, 0, 0);
    sem_init(&resumed, 0, 0);
    CHECK_EQ(pipe(resume_pipe), 0);
    handle(SIGUSR1, stand_still, 0);
    struct workers workers = {0};
    workers_add(&workers, THREADS, step_use_new_buffer, &fixture);
    for (size_t round = 0; round < rounds(60); round++) {
        fixture_use(&fixture, buffer, pages(1));
        for (size_t i = 0; i < THREADS; i++) {
            CHECK_EQ(pthread_kill(workers.each[i].thread, SIGUSR1), 0);
            await(&stopped);
        }
        replace_buffer(0);
        unmap(map(pages(2)), pages(2));
        CHECK_EQ(write(resume_pipe[1], "go", THREADS), THREADS);
        for (size_t i = 0; i < THREADS; i++)
            await(&resumed);
    }
    workers_finish(&workers, 1);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static sigjmp_buf timed_out;

static void jump_out(int number)
{
    (void)number;
    handled++;
    siglongjmp(timed_out, 1);
}

/*
 * Programs implement a timeout by jumping out of a system call's wrapper. The hook then never
 * returns.
 */
TEST_EACH(a_signal_handler_jumps_out_of_a_hook, detecting_monitors)
{
    fixture_open(&fixture, variant);
    buffer = map(pages(1));
    handle(SIGALRM, jump_out, 0);
    sigsetjmp(timed_out, 1);
    while (handled < SIGNALS) {
        fixture_use(&fixture, buffer, pages(1));
        alarm_soon();
        for (;;)
            madvise(buffer, pages(1), MADV_DONTNEED);
    }
    char *const other = map(pages(1));
    for (int round = 0; round < 2; round++) {
        CHECK(!fixture_use(&fixture, other, 1));
        map_at(other, pages(1));
    }
    fixture_close(&fixture);
}

/* A program that waits with sigwait() or signalfd() blocks a signal in every thread it knows. */
TEST_EACH(the_event_thread_takes_no_signal, event_monitors)
{
    fixture_open(&fixture, variant);
    for (int number = 1; number <= SIGRTMAX; number++) {
        sigset_t one;
        sigemptyset(&one);
        if (number == SIGKILL || number == SIGSTOP || (number > SIGSYS && number < SIGRTMIN))
            continue;
        sigaddset(&one, number);
        CHECK_EQ(pthread_sigmask(SIG_BLOCK, &one, NULL), 0);
        CHECK_EQ(kill(getpid(), number), 0);
        fixture_expect_working(&fixture);
        const struct timespec at_once = {0};
        CHECK_EQ(sigtimedwait(&one, NULL, &at_once), number);
    }
    fixture_close(&fixture);
}

/*
 * Batch systems and debuggers stop and continue a process, which interrupts the event thread's
 * wait.
 */
TEST_EACH(the_monitor_survives_stop_and_continue, detecting_monitors)
{
    fixture_open(&fixture, variant);
    const pid_t parent = getpid(), child = child_start();
    if (child == 0) {
        for (int i = 0; i < 20; i++) {
            kill(parent, SIGSTOP);
            usleep(500);
            kill(parent, SIGCONT);
            usleep(500);
        }
        child_done();
    }
    const uint32_t uses = fixture_info(&fixture).uses;
    struct workers workers = {0};
    workers_add(&workers, 1, step_use_new_buffer, &fixture);
    child_wait(child);
    workers_finish(&workers, 1);
    CHECK_EQ(fixture_info(&fixture).uses, uses);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}
