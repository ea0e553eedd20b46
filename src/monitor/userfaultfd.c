/* SPDX-License-Identifier: MIT */
#include "monitor/userfaultfd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "os/syscall.h"
#include "os/uapi.h"

/* event_fd_users counts in its lower half. The upper half changes when the count is written off. */
#define COUNT ((uint64_t)UINT32_MAX)

struct use {
    uint64_t users;
    int fd; /* 0: none */
};

/* Until leave(), the descriptor's number is not closed and reused under a hook. */
static struct use enter(void)
{
    const uint64_t users = atomic_fetch_add(&pd_state()->event_fd_users, 1) + 1;
    return (struct use){users, atomic_load(&pd_state()->event_fd)};
}

static void leave(struct use use)
{
    for (uint64_t users = use.users; (users ^ use.users) <= COUNT && users & COUNT;)
        if (atomic_compare_exchange_weak(&pd_state()->event_fd_users, &users, users - 1))
            break;
}

bool pd_userfaultfd_wait_unused(void)
{
    _Atomic uint64_t *const users = &pd_state()->event_fd_users;
    for (unsigned round = 0; round < PD_HOOK_PATIENCE; round++) {
        if (!(atomic_load(users) & COUNT))
            return true;
        pd_back_off(round);
    }
    return false;
}

void pd_userfaultfd_write_off_users(void)
{
    _Atomic uint64_t *const users = &pd_state()->event_fd_users;
    atomic_store(users, (atomic_load(users) | COUNT) + 1);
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
    return watch(atomic_load(&pd_state()->event_fd), pages);
}

int pd_userfaultfd_watch_in_hook(struct pd_span pages)
{
    const struct use use = enter();
    const int error = atomic_load(&pd_state()->watching) ? watch(use.fd, pages) : -EBADF;
    leave(use);
    return error;
}

int pd_userfaultfd_unwatch(struct pd_span pages)
{
    const struct use use = enter();
    const int error = unwatch(use.fd, pages);
    leave(use);
    return error;
}

bool pd_userfaultfd_clear(struct pd_span pages)
{
    const struct use use = enter();
    const bool ours = watch(use.fd, pages) == 0;
    if (ours)
        unwatch(use.fd, pages);
    leave(use);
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
