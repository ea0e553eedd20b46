/* SPDX-License-Identifier: MIT */
/*
 * The event thread. A thread that releases registered pages sleeps until this one has read the
 * event, perhaps with malloc's lock held. So nothing here allocates, unmaps or waits for a lock.
 *
 * That thread wakes at the read, before anything is invalidated. The draining flag closes the gap:
 *
 *     event thread                       program
 *     set the flag
 *     read                               munmap returns; mmap
 *                                        get: sees the flag, and waits
 *     invalidate; clear the flag
 */
#include "monitor/events/loop.h"

#include <limits.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/prctl.h>

#include "monitor/hooks/hooks.h"
#include "monitor/monitor.h"
#include "monitor/notify.h"
#include "monitor/userfaultfd/descriptor.h"
#include "monitor/userfaultfd/record.h"
#include "os/lock.h"
#include "os/scheduling.h"
#include "os/syscall.h"

enum { BATCH = 16, SPINS = 2000, NR_CLOSE_RANGE = 436, UNSHARE_TABLE = 2 };

struct drains {
    _Atomic uint32_t count; /* a futex; it goes up at the start and at the end of each drain */
    _Atomic uint32_t waiters;
};
static PD_WIPED(the_drains, struct drains);

static void notify(struct pd_span pages, enum pindown_cause cause, bool certain)
{
    pd_notify(&(struct pd_release){.pages = pages,
                                   .cause = cause,
                                   .flags = certain ? PINDOWN_RELEASE_CERTAIN : 0,
                                   .advice = -1});
}

static void apply(struct pd_event_loop *loop, const struct uffd_msg *event, bool maybe_lazy)
{
    const struct pd_span removed = {event->arg.remove.start, event->arg.remove.end};
    const uint64_t from = event->arg.remap.from, to = event->arg.remap.to;
    const uint64_t len = event->arg.remap.len;
    switch (event->event) {
    case UFFD_EVENT_UNMAP:
        notify(removed, PINDOWN_CAUSE_MUNMAP, true);
        pd_uffd_forget_range(removed, NULL);
        break;
    case UFFD_EVENT_REMOVE:
        notify(removed, PINDOWN_CAUSE_MADVISE, !maybe_lazy);
        break;
    case UFFD_EVENT_REMAP:
        atomic_fetch_add(&loop->remaps, 1);
        notify((struct pd_span){from, from + len}, PINDOWN_CAUSE_MREMAP, from != to);
        notify((struct pd_span){to, to + len}, PINDOWN_CAUSE_MREMAP, false);
        if (len) /* it is 0 for the copy that a witness starts as */
            pd_uffd_note_range((struct pd_span){to, to + len}, NULL);
        break;
    default:
        pd_notify_matching(PD_WHERE(notified, true));
    }
}

/* Reads and applies one batch of events. Returns false if one of them asked the thread to stop. */
static bool drain(struct pd_event_loop *loop)
{
    struct drains *const drains = pd_wiped(&the_drains);
    atomic_fetch_add(&drains->count, 1);
    if (!pd_mutated(PD_MUTATION_NO_DRAIN_FLAG))
        pd_alert_raise(PD_ALERT_DRAINING);
    pd_test_point(PD_AT_EVENT_FLAGGED);

    /* An event does not say if its advice was MADV_FREE, which may leave the pages in place. */
    const uint32_t lazy_frees = pd_hooks_lazy_frees_ended();
    struct uffd_msg events[BATCH] = {0};
    const long got = pd_syscall_sure(SYS_read, loop->uffd.fd, events, sizeof events);
    const bool maybe_lazy = pd_hooks_lazy_frees_begun() != lazy_frees;
    pd_test_point(PD_AT_EVENT_READ);
    bool stop = false;
    for (long i = 0; i < got / (long)sizeof *events; i++) {
        apply(loop, &events[i], maybe_lazy);
        stop |= events[i].arg.remove.start == atomic_load(&loop->stop_address);
    }
    pd_hooks_audit();
    pd_test_point(PD_AT_EVENT_APPLIED);

    pd_alert_clear(PD_ALERT_DRAINING);
    atomic_fetch_add(&drains->count, 1);
    if (atomic_load(&drains->waiters))
        pd_futex_wake(&drains->count, INT_MAX);
    return !stop;
}

bool pd_event_loop_is_draining(void)
{
    const struct drains *const drains = pd_wiped(&the_drains);
    return atomic_load(&drains->count) & 1;
}

static __attribute__((noinline)) void wait_for_end(struct drains *drains, uint32_t current)
{
    for (int i = 0; i < SPINS; i++)
        if (atomic_load(&drains->count) != current)
            return;
    atomic_fetch_add(&drains->waiters, 1);
    while (atomic_load(&drains->count) == current)
        pd_futex_wait(&drains->count, current);
    atomic_fetch_sub(&drains->waiters, 1);
}

void pd_monitor_flush_events(void)
{
    struct drains *const drains = pd_wiped(&the_drains);
    const uint32_t current = atomic_load(&drains->count);
    if (current & 1 && !pd_mutated(PD_MUTATION_NO_DRAIN_FLAG))
        wait_for_end(drains, current);
}

/*
 * With its own descriptor table, this thread reads on if the program closes every descriptor. It
 * keeps the board there too, so that "pindown stat" can still tell what that has done.
 */
static bool keep_only(int fd, const struct pd_file *board)
{
    const int other = board->open ? board->fd : fd;
    const int low = fd < other ? fd : other, high = fd < other ? other : fd;
    if (pd_syscall(NR_CLOSE_RANGE, high + 1, UINT_MAX, UNSHARE_TABLE) != 0)
        return false;
    pd_syscall_sure(NR_CLOSE_RANGE, 0, low - 1, 0);
    if (high - low > 1)
        pd_syscall_sure(NR_CLOSE_RANGE, low + 1, high - 1, 0);
    if (other != fd && !pd_file_is_ours(board))
        pd_close(other);
    return true;
}

void *pd_event_loop(void *argument)
{
    struct pd_event_loop *const loop = argument;
    const int fd = loop->uffd.fd;
    pd_reset_scheduling();
    const bool own_table = keep_only(fd, &loop->board);
    pd_syscall(SYS_prctl, PR_SET_NAME, "pindown");
    atomic_store(&loop->ready, 1);
    pd_futex_wake(&loop->ready, 1);

    do {
        struct pollfd wait = {.fd = fd, .events = POLLIN};
        if (pd_syscall(SYS_ppoll, &wait, 1) < 0)
            pd_back_off(UINT_MAX);
        if (!own_table && !pd_file_is_ours(&loop->uffd)) {
            pd_alert_raise(PD_ALERT_EVENTS_LOST);
            pd_notify_matching(PD_WHERE(in_uffd, true));
            break;
        }
        pd_test_point(PD_AT_EVENT_POLLED);
        if (!atomic_load(&loop->probe_works) && pd_uffd_probe_fd(fd) == -EAGAIN)
            atomic_store(&loop->probe_works, true);
    } while (drain(loop));
    if (own_table)
        pd_close(fd);
    return NULL;
}
