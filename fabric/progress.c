/* SPDX-License-Identifier: MIT */
/*
 * The lock, the clock, and sleeping. One waiter, the leader, sleeps on the provider. The others
 * sleep on a condition of their own, so that a completion wakes only the thread that wants it.
 */
#include "endpoint.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static struct timespec to_timespec(int64_t ms)
{
    return (struct timespec){ms / 1000, ms % 1000 * 1000000};
}

/*
 * Advances now and awake. While nobody polls we cannot hear a peer, so awake, the clock of the
 * peers' timeouts, stops one ping period after the last poll.
 */
static void read_clock(struct pindown_fabric *f)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
    const int64_t horizon = f->progressed_at + f->ping_ms + 1;
    f->awake += earlier(now, horizon) - earlier(f->now, horizon);
    f->now = now;
}

int64_t pd_deadline(struct pindown_fabric *f, int64_t timeout_ms)
{
    if (timeout_ms < 0)
        return PD_NEVER;
    read_clock(f);
    /* The clock rounds down, and a limit must not end early. */
    return f->now + timeout_ms + (timeout_ms > 0);
}

void pd_tick_in(struct pindown_fabric *f, int64_t ms)
{
    if (f->now + ms < f->next_tick) {
        f->next_tick = f->now + ms;
        f->wakeup_pending = true;
    }
}

static int add(int set, int fd)
{
    return epoll_ctl(set, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

static int descriptor_error(void)
{
    return pindown_fail(-errno, "cannot make the endpoint's descriptors: %s", strerror(errno));
}

int pd_progress_open(struct pindown_fabric *f)
{
    read_clock(f);
    if ((f->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (f->user_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (f->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        add(f->user_fd, f->timer_fd))
        return descriptor_error();
    return 0;
}

void pd_progress_close(struct pindown_fabric *f)
{
    const int fds[] = {f->wakeup_fd, f->user_fd, f->timer_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

int pd_progress_include_fd(struct pindown_fabric *f, int fd, bool on)
{
    if (f->fd_exported && on)
        return add(f->user_fd, fd) ? descriptor_error() : 0;
    if (f->fd_exported)
        epoll_ctl(f->user_fd, EPOLL_CTL_DEL, fd, NULL);
    return 0;
}

/* Setting the timer also makes its descriptor unreadable until that time. */
static void set_timer(const struct pindown_fabric *f, int64_t at)
{
    struct itimerspec timer = {{0, 0}, {0, 0}};
    if (at != PD_NEVER)
        timer.it_value = to_timespec(at > 0 ? at : 1);
    timerfd_settime(f->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
}

static void wake(struct pindown_fabric *f, struct pd_waiter *waiter)
{
    if (waiter == f->leader)
        f->wakeup_pending = true;
    else if (waiter->cond)
        pthread_cond_signal(waiter->cond);
    PD_REMOVE(&f->waiters, waiter, link);
}

void pd_wake_all(struct pindown_fabric *f)
{
    PD_EACH (struct pd_waiter, waiter, &f->waiters)
        wake(f, waiter);
}

static void wake_collector(struct pindown_fabric *f)
{
    f->wakeup_pending |= f->armed;
    PD_EACH (struct pd_waiter, waiter, &f->waiters) {
        if (waiter->collects) {
            wake(f, waiter);
            return;
        }
    }
}

void pd_wake_for_op(struct pindown_fabric *f, const struct pd_op *op)
{
    if (op->waiter)
        wake(f, op->waiter);
    else if (op->result.context != PINDOWN_BLOCK)
        wake_collector(f);
}

void pd_made_room(struct pindown_fabric *f)
{
    if (f->gave_eagain) {
        atomic_fetch_add_explicit(&f->wakes, 1, memory_order_relaxed);
        f->wakeup_pending = true;
    }
    if (f->gave_eagain || f->blocked)
        pd_wake_all(f);
    f->gave_eagain = false;
}

static void deliver_wakeup(struct pindown_fabric *f)
{
    if (f->wakeup_pending && f->leader && !f->wakeup_written)
        f->wakeup_written = eventfd_write(f->wakeup_fd, 1) == 0;
    if (f->wakeup_pending && f->armed) {
        f->armed = false;
        set_timer(f, 0);
    }
    f->wakeup_pending = false;
}

int pd_enter(struct pindown_fabric *f)
{
    if (!f)
        return pindown_fail(-EINVAL, "the endpoint is NULL");
    if (!*f->ours)
        return pindown_fail(-ECHILD, "the endpoint came through fork(): open one in the child");
    pthread_mutex_lock(&f->lock);
    return 0;
}

int pd_leave(struct pindown_fabric *f, int result)
{
    deliver_wakeup(f);
    struct pd_waiter *const next = TAILQ_FIRST(&f->waiters);
    if (next && !f->leader)
        wake(f, next);
    pthread_mutex_unlock(&f->lock);
    return result;
}

static void progress(struct pindown_fabric *f)
{
    read_clock(f);
    f->progressed_at = f->now;
    pd_provider_drain(f);
    if (f->now >= f->next_deadline)
        pd_ops_expire(f);
    if (f->now >= f->next_tick) {
        f->next_tick = PD_NEVER;
        pd_peers_tick(f);
    }
    if (!TAILQ_EMPTY(&f->syncs))
        pd_target_sync(f);
    const unsigned wakes = atomic_load_explicit(&f->wakes, memory_order_relaxed);
    if (wakes != f->wakes_broadcast) {
        f->wakes_broadcast = wakes;
        pd_wake_all(f);
    }
}

/* When there is next something to do, unless a peer brings it sooner. */
static int64_t next_work(struct pindown_fabric *f)
{
    const int64_t at = earlier(f->next_tick, f->next_deadline);
    const bool syncs = !TAILQ_EMPTY(&f->syncs) && !f->syncing;
    return at <= f->now || syncs || !pd_provider_may_sleep(f) ? f->now : at;
}

static void lead(struct pindown_fabric *f, struct pd_waiter *waiter, int64_t deadline)
{
    const int64_t until = earlier(deadline, next_work(f));
    const int timeout = (int)earlier(until - f->now, INT_MAX);
    /*
     * poll() is used, as with epoll each packet would wake one more set, even while nobody sleeps.
     */
    struct pollfd fds[] = {{f->wakeup_fd, POLLIN, 0}, {f->cq_fd, POLLIN, 0}};
    f->leader = waiter;
    pthread_mutex_unlock(&f->lock);
    if (timeout > 0)
        poll(fds, 2, timeout);
    pthread_mutex_lock(&f->lock);
    f->leader = NULL;
    if (f->wakeup_written || fds[0].revents)
        eventfd_read(f->wakeup_fd, &(eventfd_t){0});
    f->wakeup_written = false;
}

static void follow(struct pindown_fabric *f, struct pd_waiter *waiter, int64_t deadline)
{
    /* The clock is an attribute, since glibc 2.28 has no pthread_cond_clockwait(). */
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_t cond;
    pthread_cond_init(&cond, &monotonic);
    pthread_condattr_destroy(&monotonic);

    const struct timespec until = to_timespec(deadline);
    waiter->cond = &cond;
    if (deadline == PD_NEVER)
        pthread_cond_wait(&cond, &f->lock);
    else
        pthread_cond_timedwait(&cond, &f->lock, &until);
    waiter->cond = NULL;
    pthread_cond_destroy(&cond);
}

static bool wait_as(struct pindown_fabric *f, struct pd_waiter *waiter, int64_t deadline,
                    bool (*ready)(struct pindown_fabric *f, void *arg), void *arg)
{
    for (;;) {
        progress(f);
        if (ready(f, arg))
            return true;
        if (f->now >= deadline)
            return false;
        deliver_wakeup(f);
        TAILQ_INSERT_TAIL(&f->waiters, waiter, link);
        if (f->leader)
            follow(f, waiter, deadline);
        else
            lead(f, waiter, deadline);
        PD_REMOVE(&f->waiters, waiter, link);
    }
}

bool pd_wait(struct pindown_fabric *f, int64_t deadline,
             bool (*ready)(struct pindown_fabric *f, void *arg), void *arg)
{
    struct pd_waiter waiter = {0};
    return wait_as(f, &waiter, deadline, ready, arg);
}

static bool is_completed(struct pindown_fabric *f, void *arg)
{
    (void)f;
    return ((const struct pd_op *)arg)->state == PD_OP_COMPLETED;
}

void pd_wait_for_op(struct pindown_fabric *f, struct pd_op *op)
{
    struct pd_waiter waiter = {0};
    op->waiter = &waiter;
    if (op->state != PD_OP_COMPLETED)
        wait_as(f, &waiter, PD_NEVER, is_completed, op);
    op->waiter = NULL;
}

struct poller {
    size_t max;
    unsigned wakes;
};

static bool poll_may_return(struct pindown_fabric *f, void *arg)
{
    const struct poller *const poller = arg;
    return (poller->max && !TAILQ_EMPTY(&f->completed)) || !f->ep ||
           atomic_load_explicit(&f->wakes, memory_order_relaxed) != poller->wakes;
}

/*
 * A wake from a signal handler takes no lock:
 *
 *   here                      pindown_fabric_wake()
 *                             wakes++, set the timer to now
 *   set the timer to later
 *   wakes has changed: set it to now again
 */
static void arm(struct pindown_fabric *f)
{
    deliver_wakeup(f);
    set_timer(f, next_work(f));
    f->armed = true;
    f->wakeup_pending = atomic_load_explicit(&f->wakes, memory_order_relaxed) != f->wakes_taken;
}

int pindown_fabric_poll(struct pindown_fabric *fabric, size_t max, int timeout_ms,
                        struct pindown_completion *completions)
{
    struct pindown_fabric *const f = fabric;
    const int error =
        max && !completions ? pindown_fail(-EINVAL, "the output is NULL") : pd_enter(f);
    if (error)
        return error;
    struct poller poller = {max, f->wakes_taken};
    struct pd_waiter waiter = {.collects = max > 0};
    /* Polling the provider is a system call, so it is put off while completions are queued. */
    const bool has_completions = max && !TAILQ_EMPTY(&f->completed);
    if (has_completions)
        read_clock(f);
    if (!f->ep)
        pd_tick_in(f, 0);
    if (!has_completions || f->now != f->progressed_at)
        wait_as(f, &waiter, timeout_ms ? pd_deadline(f, timeout_ms) : 0, poll_may_return, &poller);
    const size_t count = pd_ops_collect(f, max, completions);
    if (!TAILQ_EMPTY(&f->completed))
        wake_collector(f);
    if (count)
        return pd_leave(f, (int)count);
    const unsigned wakes = atomic_load_explicit(&f->wakes, memory_order_relaxed);
    if (wakes != f->wakes_taken)
        pd_wake_all(f);
    f->wakes_taken = wakes;
    if (f->fd_exported)
        arm(f);
    return pd_leave(f, f->ep ? 0 : pindown_fail(-ENETDOWN, "the endpoint cannot listen again"));
}

void pindown_fabric_wake(struct pindown_fabric *fabric)
{
    if (!fabric || !*fabric->ours)
        return;
    const int saved = errno;
    atomic_fetch_add_explicit(&fabric->wakes, 1, memory_order_relaxed);
    eventfd_write(fabric->wakeup_fd, 1);
    set_timer(fabric, 0);
    errno = saved;
}

int pindown_fabric_fd(struct pindown_fabric *fabric)
{
    const int error = pd_enter(fabric);
    if (error)
        return error;
    if (!fabric->fd_exported && fabric->ep && add(fabric->user_fd, fabric->cq_fd))
        return pd_leave(fabric, descriptor_error());
    if (!fabric->fd_exported)
        set_timer(fabric, 0);
    fabric->fd_exported = true;
    return pd_leave(fabric, fabric->user_fd);
}
