/* SPDX-License-Identifier: MIT */
#include "monitor/userfaultfd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "os/signals.h"
#include "os/syscall.h"
#include "os/uapi.h"

/* Taking a watch off walks the page tables. Trims are rare, so the event thread is slow to wake. */
#define LARGEST_TRIM ((size_t)16 << 20)

/* The descriptor, or 0. Until leave(), its number is not closed and reused under a hook. */
static int enter(void)
{
    atomic_fetch_add(&pd_state()->event_fd_users, 1);
    return atomic_load(&pd_state()->event_fd);
}

static void leave(void)
{
    atomic_fetch_sub(&pd_state()->event_fd_users, 1);
}

static int watch(int fd, struct pd_span pages)
{
    /* Write-protect mode with nothing protected: events arrive, and no fault is ever trapped. */
    struct uffdio_register request = {.range = {pages.start, pd_span_len(pages)},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_REGISTER, &request) : -EBADF;
}

static void unwatch(int fd, struct pd_span pages)
{
    struct uffdio_range range = {pages.start, pd_span_len(pages)};
    if (fd)
        pd_syscall(SYS_ioctl, fd, UFFDIO_UNREGISTER, &range);
}

static bool clear(int fd, struct pd_span pages)
{
    const bool ours = watch(fd, pages) == 0;
    if (ours)
        unwatch(fd, pages);
    return ours;
}

int pd_userfaultfd_watch(struct pd_span pages)
{
    const int error = watch(enter(), pages);
    leave();
    return error;
}

void pd_userfaultfd_unwatch(struct pd_span pages)
{
    unwatch(enter(), pages);
    leave();
}

bool pd_userfaultfd_clear(struct pd_span pages)
{
    const uint64_t signals = pd_hold_signals();
    const bool ours = clear(enter(), pages);
    leave();
    pd_allow_signals(signals);
    return ours;
}

static void follow_heap(struct pd_span change, bool grown)
{
    struct pd_state *const state = pd_state();
    if (!atomic_load(&state->heap_watched))
        return;
    const uint64_t signals = pd_hold_signals();
    const int fd = enter();
    if (atomic_load(&state->heap_followed) && atomic_load(&state->heap_watched)) {
        if (grown)
            watch(fd, change);
        else
            clear(fd, change);
    }
    leave();
    pd_allow_signals(signals);
}

void pd_userfaultfd_extend_heap(struct pd_span grown)
{
    follow_heap(grown, true);
}

void pd_userfaultfd_trim_heap(struct pd_span trimmed)
{
    if (pd_span_len(trimmed) <= LARGEST_TRIM)
        follow_heap(trimmed, false);
}

int pd_userfaultfd_probe(int fd)
{
    /* The kernel looks for outstanding events first, and only then refuses the empty range. */
    struct uffdio_writeprotect nothing = {.mode = 0};
    const int error = fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_WRITEPROTECT, &nothing) : -EBADF;
    return error == -EINVAL ? 0 : error;
}

/* Counted apart, and only while there is a descriptor, or a stream of them holds up a close. */
int pd_userfaultfd_probe_as_guest(void)
{
    struct pd_state *const state = pd_state();
    if (!atomic_load(&state->event_fd))
        return -EBADF;
    atomic_fetch_add(&state->event_fd_guests, 1);
    const int error = pd_userfaultfd_probe(atomic_load(&state->event_fd));
    atomic_fetch_sub(&state->event_fd_guests, 1);
    return error;
}
