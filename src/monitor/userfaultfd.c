/* SPDX-License-Identifier: MIT */
#include "monitor/userfaultfd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "os/signals.h"
#include "os/syscall.h"

/* The count keeps the descriptor's number from being closed and reused under a hook. */
static int control(unsigned long request, void *argument)
{
    struct pd_state *const state = pd_state();
    atomic_fetch_add(&state->event_fd_users, 1);
    const int fd = atomic_load(&state->event_fd);
    const int error = fd ? (int)pd_syscall(SYS_ioctl, fd, request, argument) : -EBADF;
    atomic_fetch_sub(&state->event_fd_users, 1);
    return error;
}

int pd_userfaultfd_watch(struct pd_span pages)
{
    /* Write-protect mode with nothing protected: events arrive, and no fault is ever trapped. */
    struct uffdio_register request = {.range = {pages.start, pd_span_len(pages)},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return control(UFFDIO_REGISTER, &request);
}

void pd_userfaultfd_extend_heap(struct pd_span grown)
{
    struct pd_state *const state = pd_state();
    if (!atomic_load(&state->heap_watched))
        return;
    const uint64_t signals = pd_hold_signals();
    atomic_fetch_add(&state->event_fd_users, 1);
    if (atomic_load(&state->heap_may_grow) && atomic_load(&state->heap_watched))
        pd_userfaultfd_watch(grown);
    atomic_fetch_sub(&state->event_fd_users, 1);
    pd_allow_signals(signals);
}

void pd_userfaultfd_unwatch(struct pd_span pages)
{
    struct uffdio_range range = {pages.start, pd_span_len(pages)};
    control(UFFDIO_UNREGISTER, &range);
}

bool pd_userfaultfd_clear(struct pd_span pages)
{
    const uint64_t signals = pd_hold_signals();
    const bool ours = pd_userfaultfd_watch(pages) == 0;
    if (ours)
        pd_userfaultfd_unwatch(pages);
    pd_allow_signals(signals);
    return ours;
}

int pd_userfaultfd_probe(int fd)
{
    /* The kernel looks for outstanding events first, and only then refuses the empty range. */
    struct uffdio_writeprotect nothing = {.mode = 0};
    const int error = fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_WRITEPROTECT, &nothing) : -EBADF;
    return error == -EINVAL ? 0 : error;
}
