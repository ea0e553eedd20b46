/* SPDX-License-Identifier: MIT */
/*
 * The lock, the clock, and sleeping. One waiter, the leader, sleeps on the provider. The others
 * sleep on a condition of their own, so that a completion wakes only the thread that wants it.
 */
#include "inside.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static _Thread_local int callers_cancel_state;

static struct timespec to_timespec(int64_t ms)
{
    return (struct timespec){ms / 1000, ms % 1000 * 1000000};
}

/*
 * Advances now and awake. While nobody polls we cannot hear a peer, so awake, the clock of the
 * peers' timeouts, stops one ping period after the last poll.
 */
void pd_read_clock(struct pd_core *core)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
    const int64_t horizon = core->turned_at + core->clock.ping_ms + 1;
    core->clock.awake += pd_earlier(now, horizon) - pd_earlier(core->clock.now, horizon);
    core->clock.now = now;
}

int64_t pd_deadline(struct pd_core *core, int64_t timeout_ms)
{
    if (timeout_ms < 0)
        return PD_NEVER;
    pd_read_clock(core);
    /* The clock rounds down, and a limit must not end early. */
    return core->clock.now + timeout_ms + (timeout_ms > 0);
}

void pd_tick_in(struct pd_core *core, int64_t ms)
{
    if (core->clock.now + ms < core->next_tick) {
        core->next_tick = core->clock.now + ms;
        core->wakeup_pending = true;
    }
}

bool pd_take_tick(struct pd_core *core)
{
    const bool due = core->clock.now >= core->next_tick;
    if (due)
        core->next_tick = PD_NEVER;
    return due;
}

static int descriptor_error(void)
{
    return pindown_fail(-errno, "cannot make the endpoint's descriptors: %s", strerror(errno));
}

int pd_include_fd(const struct pd_core *core, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    return epoll_ctl(core->user_fd, EPOLL_CTL_ADD, fd, &event) ? descriptor_error() : 0;
}

int pd_core_open(struct pd_core *core, const struct pd_loop *loop)
{
    core->loop = loop;
    pthread_mutex_init(&core->lock, NULL);
    TAILQ_INIT(&core->waiters);
    TAILQ_INIT(&core->completed);
    TAILQ_INIT(&core->timed);
    core->provider_fd = core->wakeup_fd = core->user_fd = core->timer_fd = -1;
    core->next_tick = core->next_deadline = PD_NEVER;
    pd_read_clock(core);
    bool *const page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return pindown_fail(-ENOMEM, "no memory for an endpoint");
    madvise(page, 1, MADV_WIPEONFORK);
    *page = true;
    core->ours = page;
    if ((core->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (core->user_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (core->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return descriptor_error();
    return pd_include_fd(core, core->timer_fd);
}

void pd_core_close(struct pd_core *core)
{
    const int fds[] = {core->wakeup_fd, core->user_fd, core->timer_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (core->ours)
        munmap((void *)core->ours, 1);
    pthread_mutex_destroy(&core->lock);
}

void pd_set_timer(const struct pd_core *core, int64_t at)
{
    struct itimerspec timer = {{0, 0}, {0, 0}};
    if (at != PD_NEVER)
        timer.it_value = to_timespec(at > 0 ? at : 1);
    timerfd_settime(core->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
}

void pd_wake(struct pd_core *core, struct pd_waiter *waiter)
{
    if (waiter == core->leader)
        core->wakeup_pending = true;
    else if (waiter->follows)
        pthread_cond_signal(&waiter->cond);
    PD_REMOVE(&core->waiters, waiter, link);
}

void pd_wake_all(struct pd_core *core)
{
    PD_EACH (struct pd_waiter, waiter, &core->waiters)
        pd_wake(core, waiter);
}

void pd_wake_collector(struct pd_core *core)
{
    core->wakeup_pending |= core->armed;
    PD_EACH (struct pd_waiter, waiter, &core->waiters) {
        if (waiter->collects) {
            pd_wake(core, waiter);
            return;
        }
    }
}

void pd_wake_leader(struct pd_core *core)
{
    core->wakeup_pending = true;
}

void pd_made_room(struct pd_core *core)
{
    if (core->gave_eagain) {
        atomic_fetch_add_explicit(&core->wakes, 1, memory_order_relaxed);
        core->wakeup_pending = true;
    }
    if (core->gave_eagain || core->blocked)
        pd_wake_all(core);
    core->gave_eagain = false;
}

void pd_deliver_wakeup(struct pd_core *core)
{
    if (core->wakeup_pending && core->leader && !core->wakeup_written)
        core->wakeup_written = eventfd_write(core->wakeup_fd, 1) == 0;
    if (core->wakeup_pending && core->armed) {
        core->armed = false;
        pd_set_timer(core, 0);
    }
    core->wakeup_pending = false;
}

int pd_enter(struct pd_core *core)
{
    if (!core)
        return pindown_fail(-EINVAL, "the endpoint is NULL");
    if (!*core->ours)
        return pindown_fail(-ECHILD, "the endpoint came through fork(): open one in the child");
    callers_cancel_state = pd_forbid_cancel();
    pthread_mutex_lock(&core->lock);
    return 0;
}

void pd_unlock(struct pd_core *core)
{
    pd_deliver_wakeup(core);
    struct pd_waiter *const next = TAILQ_FIRST(&core->waiters);
    if (next && !core->leader)
        pd_wake(core, next);
    pthread_mutex_unlock(&core->lock);
}

void pd_relock(struct pd_core *core)
{
    pthread_mutex_lock(&core->lock);
}

int pd_leave(struct pd_core *core, int result)
{
    pd_unlock(core);
    return pd_restore_cancel(callers_cancel_state, result);
}

static void turn(struct pd_core *core)
{
    pd_read_clock(core);
    core->turned_at = core->clock.now;
    core->loop->turn(core);
    const unsigned wakes = atomic_load_explicit(&core->wakes, memory_order_relaxed);
    if (wakes != core->wakes_broadcast) {
        core->wakes_broadcast = wakes;
        pd_wake_all(core);
    }
}

int64_t pd_next_work(struct pd_core *core)
{
    const int64_t at = pd_earlier(core->next_tick, core->next_deadline);
    return at <= core->clock.now || !core->loop->may_sleep(core) ? core->clock.now : at;
}

static void allow_cancel(const struct pd_waiter *waiter, bool on)
{
    if (waiter->abandon)
        pthread_setcancelstate(on ? callers_cancel_state : PTHREAD_CANCEL_DISABLE, NULL);
}

static void lead(struct pd_core *core, struct pd_waiter *waiter, int64_t deadline)
{
    const int64_t until = pd_earlier(deadline, pd_next_work(core));
    const int timeout = (int)pd_earlier(until - core->clock.now, INT_MAX);
    /* With epoll each packet would wake one more set, even while nobody sleeps. */
    struct pollfd fds[] = {{core->wakeup_fd, POLLIN, 0}, {core->provider_fd, POLLIN, 0}};
    core->leader = waiter;
    pthread_mutex_unlock(&core->lock);
    allow_cancel(waiter, true);
    if (timeout > 0)
        poll(fds, 2, timeout);
    else
        pthread_testcancel();
    allow_cancel(waiter, false);
    pthread_mutex_lock(&core->lock);
    core->leader = NULL;
    if (core->wakeup_written || fds[0].revents)
        eventfd_read(core->wakeup_fd, &(eventfd_t){0});
    core->wakeup_written = false;
}

static void follow(struct pd_core *core, struct pd_waiter *waiter, int64_t deadline)
{
    /* The clock is an attribute, since glibc 2.28 has no pthread_cond_clockwait(). */
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&waiter->cond, &monotonic);
    pthread_condattr_destroy(&monotonic);

    const struct timespec until = to_timespec(deadline);
    waiter->follows = true;
    allow_cancel(waiter, true);
    if (deadline == PD_NEVER)
        pthread_cond_wait(&waiter->cond, &core->lock);
    else
        pthread_cond_timedwait(&waiter->cond, &core->lock, &until);
    allow_cancel(waiter, false);
    waiter->follows = false;
    pthread_cond_destroy(&waiter->cond);
}

/* A follower comes here with the lock, which its condition has taken again; a leader without. */
static void canceled(void *arg)
{
    struct pd_waiter *const waiter = arg;
    struct pd_core *const core = waiter->core;
    allow_cancel(waiter, false);
    if (waiter->follows) {
        pthread_cond_destroy(&waiter->cond);
    } else {
        pthread_mutex_lock(&core->lock);
        core->leader = NULL;
    }
    waiter->follows = false;
    PD_REMOVE(&core->waiters, waiter, link);
    waiter->abandon(core, waiter->arg);
    pd_leave(core, 0);
}

static void sleep_as(struct pd_waiter *waiter, int64_t deadline)
{
    struct pd_core *const core = waiter->core;
    pd_deliver_wakeup(core);
    TAILQ_INSERT_TAIL(&core->waiters, waiter, link);
    pthread_cleanup_push(canceled, waiter);
    if (core->leader)
        follow(core, waiter, deadline);
    else
        lead(core, waiter, deadline);
    pthread_cleanup_pop(false);
    PD_REMOVE(&core->waiters, waiter, link);
}

bool pd_wait_as(struct pd_core *core, struct pd_waiter *waiter, int64_t deadline)
{
    waiter->core = core;
    for (;;) {
        turn(core);
        if (waiter->ready(core, waiter->arg))
            return true;
        if (core->clock.now >= deadline)
            return false;
        sleep_as(waiter, deadline);
    }
}

bool pd_wait_cancelable(struct pd_core *core, int64_t deadline, pd_ready_fn *ready,
                        pd_abandon_fn *abandon, void *arg)
{
    struct pd_waiter waiter = {.ready = ready, .abandon = abandon, .arg = arg};
    return pd_wait_as(core, &waiter, deadline);
}

bool pd_wait(struct pd_core *core, int64_t deadline, pd_ready_fn *ready, void *arg)
{
    return pd_wait_cancelable(core, deadline, ready, NULL, arg);
}
