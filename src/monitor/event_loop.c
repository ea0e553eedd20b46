/* SPDX-License-Identifier: MIT */
/*
 * The event thread. A thread that releases watched pages sleeps until this one has read the event,
 * perhaps with malloc's lock held, so nothing here allocates, unmaps or waits for a lock.
 *
 * That thread wakes at the read, before anything is invalidated. Hence the flag:
 *
 *     event thread                       program
 *     raise the flag
 *     read                               munmap returns; mmap
 *                                        get: sees the flag, and waits
 *     invalidate; lower the flag
 */
#include <limits.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/prctl.h>

#include "monitor/hooks/hooks.h"
#include "monitor/release.h"
#include "monitor/userfaultfd.h"
#include "monitor/watched.h"
#include "os/file.h"
#include "os/scheduling.h"
#include "os/syscall.h"

enum { BATCH = 16, SPINS = 2000, NR_CLOSE_RANGE = 436, UNSHARE_TABLE = 2 };

static void report(uint64_t start, uint64_t end, enum pindown_cause cause, bool certain)
{
    pd_release(&(struct pd_release){.pages = {start, end},
                                    .cause = cause,
                                    .flags = certain ? PINDOWN_RELEASE_CERTAIN : 0,
                                    .advice = -1});
}

static void apply(const struct uffd_msg *event, bool maybe_lazy)
{
    const uint64_t from = event->arg.remap.from, to = event->arg.remap.to;
    switch (event->event) {
    case UFFD_EVENT_UNMAP:
        report(event->arg.remove.start, event->arg.remove.end, PINDOWN_CAUSE_MUNMAP, true);
        pd_watched_forget((struct pd_span){event->arg.remove.start, event->arg.remove.end}, NULL);
        break;
    case UFFD_EVENT_REMOVE:
        report(event->arg.remove.start, event->arg.remove.end, PINDOWN_CAUSE_MADVISE, !maybe_lazy);
        break;
    case UFFD_EVENT_REMAP:
        atomic_fetch_add(&pd_state()->remaps, 1);
        report(from, from + event->arg.remap.len, PINDOWN_CAUSE_MREMAP, from != to);
        report(to, to + event->arg.remap.len, PINDOWN_CAUSE_MREMAP, false);
        pd_watched_note((struct pd_span){to, to + event->arg.remap.len}, NULL);
        break;
    default:
        pd_release_matching(PD_NODE_HEARS, PD_NODE_HEARS);
    }
}

/* Returns false once the bell has rung. */
static bool drain(struct pd_state *state, int fd)
{
    atomic_fetch_add(&state->drains, 1);
    if (pd_defends(PD_DEFENCE_DRAIN_FLAG))
        atomic_fetch_or(&pd_alert.bits, PD_ALERT_DRAINING);
    pd_step(PD_STEP_EVENT_FLAGGED);

    /* An event does not tell MADV_FREE, which may leave the pages, from other advice. */
    const uint32_t lazy_frees = atomic_load(&state->lazy_frees_ended);
    struct uffd_msg events[BATCH] = {0};
    const long got = pd_syscall_sure(SYS_read, fd, events, sizeof events);
    const bool maybe_lazy = atomic_load(&state->lazy_frees_begun) != lazy_frees;
    pd_step(PD_STEP_EVENT_READ);
    bool rung = false;
    for (long i = 0; i < got / (long)sizeof *events; i++) {
        apply(&events[i], maybe_lazy);
        rung |= events[i].arg.remove.start == atomic_load(&state->bell_rung);
    }
    pd_hooks_audit();
    pd_step(PD_STEP_EVENT_APPLIED);

    atomic_fetch_and(&pd_alert.bits, ~(uint32_t)PD_ALERT_DRAINING);
    atomic_fetch_add(&state->drains, 1);
    if (atomic_load(&state->drain_waiters))
        pd_futex_wake(&state->drains, INT_MAX);
    return !rung;
}

void pd_events_wait_applied(void)
{
    struct pd_state *const state = pd_state();
    const uint32_t drain = atomic_load(&state->drains);
    if (!(drain & 1) || !pd_defends(PD_DEFENCE_DRAIN_FLAG))
        return;
    for (int i = 0; i < SPINS; i++)
        if (atomic_load(&state->drains) != drain)
            return;
    atomic_fetch_add(&state->drain_waiters, 1);
    while (atomic_load(&state->drains) == drain)
        pd_futex_wait(&state->drains, drain);
    atomic_fetch_sub(&state->drain_waiters, 1);
}

/* With a table of our own, a host that closes every descriptor cannot silence the events. */
static bool keep_only(int fd)
{
    if (pd_syscall(NR_CLOSE_RANGE, fd + 1, UINT_MAX, UNSHARE_TABLE) != 0)
        return false;
    pd_syscall_sure(NR_CLOSE_RANGE, 0, fd - 1, 0);
    return true;
}

void *pd_event_loop(void *descriptor)
{
    struct pd_state *const state = pd_state();
    const struct pd_file file = *(const struct pd_file *)descriptor;
    pd_reset_scheduling();
    const bool own_table = keep_only(file.fd);
    pd_syscall(SYS_prctl, PR_SET_NAME, "pindown");
    atomic_store(&state->event_thread_ready, 1);
    pd_futex_wake(&state->event_thread_ready, 1);

    do {
        struct pollfd wait = {.fd = file.fd, .events = POLLIN};
        if (pd_syscall(SYS_ppoll, &wait, 1) < 0)
            pd_back_off(UINT_MAX);
        if (!own_table && !pd_file_is_ours(&file)) {
            atomic_fetch_or(&pd_alert.bits, PD_ALERT_EVENTS_LOST);
            pd_release_matching(PD_NODE_EVENTS, PD_NODE_EVENTS);
            break;
        }
        pd_step(PD_STEP_EVENT_POLLED);
        if (!atomic_load(&state->probe_proved) && pd_userfaultfd_probe(file.fd) == -EAGAIN)
            atomic_store(&state->probe_proved, true);
    } while (drain(state, file.fd));
    if (own_table)
        pd_close(file.fd);
    return NULL;
}
