/* SPDX-License-Identifier: MIT */
#include "monitor/userfaultfd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "os/syscall.h"
#include "os/uapi.h"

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

static int unwatch(int fd, struct pd_span pages)
{
    struct uffdio_range range = {pages.start, pd_span_len(pages)};
    return fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_UNREGISTER, &range) : -EBADF;
}

int pd_userfaultfd_watch(struct pd_span pages)
{
    const int fd = enter();
    const int error = atomic_load(&pd_state()->watching) ? watch(fd, pages) : -EBADF;
    leave();
    return error;
}

int pd_userfaultfd_unwatch(struct pd_span pages)
{
    const int error = unwatch(enter(), pages);
    leave();
    return error;
}

bool pd_userfaultfd_clear(struct pd_span pages)
{
    const int fd = enter();
    const bool ours = watch(fd, pages) == 0;
    if (ours)
        unwatch(fd, pages);
    leave();
    return ours;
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
