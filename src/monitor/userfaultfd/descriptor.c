/* SPDX-License-Identifier: MIT */
#include "monitor/userfaultfd/descriptor.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "os/error.h"
#include "os/lock.h"
#include "os/process.h"
#include "os/syscall.h"
#include "os/uapi.h"
#include "os/wiped.h"

#define OPEN_FLAGS (O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)

/* The low half of uffd.hooks counts calls. The high half goes up when that count is reset. */
#define COUNT ((uint64_t)UINT32_MAX)

struct uffd {
    _Atomic int fd;             /* 0: none */
    _Atomic bool registering;   /* false while everything is being unregistered for good */
    _Atomic uint32_t borrowers; /* calls of pd_uffd_probe_as_borrower() that have read fd */
    _Atomic uint64_t hooks;     /* calls that may come from a hook, and have read fd */
};
static PD_WIPED(the_uffd, struct uffd);

/* This survives a fork, so that the child can close its copy. */
static struct pd_file file;

static struct uffd *uffd(void)
{
    return pd_wiped(&the_uffd);
}

struct use {
    uint64_t hooks;
    int fd;
};

/* Until leave(), the descriptor is not closed, so its number cannot come to name another file. */
static struct use enter(void)
{
    const uint64_t hooks = atomic_fetch_add(&uffd()->hooks, 1) + 1;
    return (struct use){hooks, atomic_load(&uffd()->fd)};
}

static void leave(struct use use)
{
    for (uint64_t hooks = use.hooks; (hooks ^ use.hooks) <= COUNT && hooks & COUNT;)
        if (atomic_compare_exchange_weak(&uffd()->hooks, &hooks, hooks - 1))
            break;
}

/* A signal handler may have jumped out between enter() and leave(), so the wait is bounded. */
static bool wait_for_hooks(void)
{
    for (unsigned round = 0; round < PD_HOOK_PATIENCE; round++) {
        if (!(atomic_load(&uffd()->hooks) & COUNT))
            return true;
        pd_back_off(round);
    }
    return false;
}

static int new_descriptor(void)
{
    const int fd = (int)pd_syscall(SYS_userfaultfd, OPEN_FLAGS);
    const int device = fd < 0 ? pd_open("/dev/userfaultfd") : -1;
    if (device < 0)
        return fd;
    const int second = (int)pd_syscall(SYS_ioctl, device, USERFAULTFD_IOC_NEW, OPEN_FLAGS);
    pd_close(device);
    return second < 0 ? fd : second;
}

int pd_uffd_open(void)
{
    if (!pd_kernel_at_least(5, 15))
        return pindown_fail(-ENOSYS, "userfaultfd miscounts its events before Linux 5.15");
    /* valgrind refuses the system call, but would let /dev/userfaultfd through. */
    if (pd_under_valgrind())
        return pindown_fail(-ENOSYS, "valgrind lets no event thread run during an munmap");
    long error = pd_file_keep(new_descriptor(), &file);
    if (error)
        return pindown_fail(-ENOSYS, "userfaultfd is refused: %s", pd_strerror(error));
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    error = pd_syscall(SYS_ioctl, file.fd, UFFDIO_API, &api);
    if (error)
        return pindown_fail(-ENOSYS, "userfaultfd has no events: %s", pd_strerror(error));
    atomic_store(&uffd()->fd, file.fd);
    atomic_store(&uffd()->registering, true);
    return 0;
}

const struct pd_file *pd_uffd_file(void)
{
    return &file;
}

bool pd_uffd_is_open(void)
{
    return atomic_load(&uffd()->fd);
}

void pd_uffd_stop_registering(void)
{
    atomic_store(&uffd()->registering, false);
    wait_for_hooks();
}

void pd_uffd_disown(void)
{
    atomic_store(&uffd()->fd, 0);
}

void pd_uffd_close(void)
{
    atomic_store(&uffd()->registering, false);
    pd_uffd_disown();
    for (unsigned round = 0; atomic_load(&uffd()->borrowers); round++)
        pd_back_off(round);
    if (wait_for_hooks()) {
        pd_file_close(&file);
        return;
    }
    /* A hook may yet use the number, so it stays taken. The next close need not wait for it. */
    pd_file_retire(&file);
    atomic_store(&uffd()->hooks, (atomic_load(&uffd()->hooks) | COUNT) + 1);
}

void pd_uffd_close_inherited(void)
{
    pd_file_close(&file);
}

static int register_with(int fd, struct pd_span pages)
{
    /* In write-protect mode with nothing protected, events arrive and no fault is ever trapped. */
    struct uffdio_register request = {.range = {pages.start, pd_span_len(pages)},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_REGISTER, &request) : -EBADF;
}

static int unregister_from(int fd, struct pd_span pages)
{
    struct uffdio_range range = {pages.start, pd_span_len(pages)};
    return fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_UNREGISTER, &range) : -EBADF;
}

int pd_uffd_register(struct pd_span pages)
{
    return register_with(atomic_load(&uffd()->fd), pages);
}

int pd_uffd_register_in_hook(struct pd_span pages)
{
    const struct use use = enter();
    const int error = atomic_load(&uffd()->registering) ? register_with(use.fd, pages) : -EBADF;
    leave(use);
    return error;
}

int pd_uffd_unregister(struct pd_span pages)
{
    const struct use use = enter();
    const int error = unregister_from(use.fd, pages);
    leave(use);
    return error;
}

bool pd_uffd_unregister_if_ours(struct pd_span pages)
{
    const struct use use = enter();
    /* Registering fails on pages that another userfaultfd has. */
    const bool ours = register_with(use.fd, pages) == 0;
    if (ours)
        unregister_from(use.fd, pages);
    leave(use);
    return ours;
}

int pd_uffd_probe_fd(int fd)
{
    /* The kernel looks for outstanding events first, and only then refuses the empty range. */
    struct uffdio_writeprotect nothing = {.mode = 0};
    const int error = fd ? (int)pd_syscall(SYS_ioctl, fd, UFFDIO_WRITEPROTECT, &nothing) : -EBADF;
    return error == -EINVAL ? 0 : error;
}

int pd_uffd_probe(void)
{
    return pd_uffd_probe_fd(atomic_load(&uffd()->fd));
}

int pd_uffd_probe_as_borrower(void)
{
    /* Without this test, a stream of borrowers could hold up a close for ever. */
    if (!pd_uffd_is_open())
        return -EBADF;
    atomic_fetch_add(&uffd()->borrowers, 1);
    const int error = pd_uffd_probe();
    atomic_fetch_sub(&uffd()->borrowers, 1);
    return error;
}

#ifdef PINDOWN_TEST_POINTS
const char *pd_uffd_descriptor_check(void)
{
    PD_INVARIANT(!(uffd()->hooks & COUNT) && !uffd()->borrowers,
                 "at rest, nobody keeps the userfaultfd from being closed");
    return NULL;
}
#endif
