/* SPDX-License-Identifier: MIT */
/* Collecting completions, and the descriptor for a program's own poll loop. */
#include "inside.h"

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

/* fd is -1 while the provider's endpoint is closed. Call this before the old one is closed. */
int pd_poll_set_provider(struct pd_core *core, int fd)
{
    if (core->fd_exported && core->provider_fd >= 0)
        epoll_ctl(core->user_fd, EPOLL_CTL_DEL, core->provider_fd, NULL);
    const int error = core->fd_exported && fd >= 0 ? pd_include_fd(core, fd) : 0;
    core->provider_fd = error ? -1 : fd;
    pd_wake_leader(core);
    return error;
}

static bool is_down(const struct pd_core *core)
{
    return core->provider_fd < 0;
}

struct poller {
    size_t max;
    unsigned wakes;
};

static bool poll_may_return(struct pd_core *core, void *arg)
{
    const struct poller *const poller = arg;
    return (poller->max && !TAILQ_EMPTY(&core->completed)) || is_down(core) ||
           atomic_load_explicit(&core->wakes, memory_order_relaxed) != poller->wakes;
}

/* The thread may have been the one that was woken to collect. */
static void pass_on_completions(struct pd_core *core, void *unused)
{
    (void)unused;
    if (!TAILQ_EMPTY(&core->completed))
        pd_wake_collector(core);
}

/*
 * A wake from a signal handler takes no lock:
 *
 *   here                      pindown_fabric_wake()
 *                             wakes++, set the timer to now
 *   set the timer to later
 *   wakes has changed: set it to now again
 */
static void arm(struct pd_core *core)
{
    pd_deliver_wakeup(core);
    pd_set_timer(core, pd_next_work(core));
    core->armed = true;
    core->wakeup_pending =
        atomic_load_explicit(&core->wakes, memory_order_relaxed) != core->wakes_taken;
}

int pd_poll(struct pd_core *core, size_t max, int timeout_ms, struct pindown_completion *out)
{
    pthread_testcancel(); /* for a loop that never sleeps */
    const int error = max && !out ? pindown_fail(-EINVAL, "the output is NULL") : pd_enter(core);
    if (error)
        return error;
    struct poller poller = {max, core->wakes_taken};
    struct pd_waiter waiter = {.ready = poll_may_return,
                               .abandon = pass_on_completions,
                               .arg = &poller,
                               .collects = max > 0};
    /* Polling the provider is a system call, so it is put off while completions are queued. */
    const bool has_completions = max && !TAILQ_EMPTY(&core->completed);
    if (has_completions)
        pd_read_clock(core);
    if (is_down(core))
        pd_tick_in(core, 0);
    if (!has_completions || core->clock.now != core->turned_at)
        pd_wait_as(core, &waiter, timeout_ms ? pd_deadline(core, timeout_ms) : 0);
    const size_t count = pd_ops_collect(core, max, out);
    pass_on_completions(core, NULL);
    if (count)
        return pd_leave(core, (int)count);
    const unsigned wakes = atomic_load_explicit(&core->wakes, memory_order_relaxed);
    if (wakes != core->wakes_taken)
        pd_wake_all(core);
    core->wakes_taken = wakes;
    if (core->fd_exported)
        arm(core);
    return pd_leave(
        core, !is_down(core) ? 0 : pindown_fail(-ENETDOWN, "the endpoint cannot listen again"));
}

void pd_poll_wake(struct pd_core *core)
{
    if (!core || !*core->ours)
        return;
    const int saved = errno;
    atomic_fetch_add_explicit(&core->wakes, 1, memory_order_relaxed);
    /* A canceled thread could end inside write(), and wake nobody. */
    syscall(SYS_write, core->wakeup_fd, &(uint64_t){1}, sizeof(uint64_t));
    pd_set_timer(core, 0);
    errno = saved;
}

int pd_poll_fd(struct pd_core *core)
{
    int error = pd_enter(core);
    if (error)
        return error;
    if (!core->fd_exported) {
        error = is_down(core) ? 0 : pd_include_fd(core, core->provider_fd);
        core->fd_exported = !error;
        pd_set_timer(core, 0);
    }
    return pd_leave(core, error ? error : core->user_fd);
}
