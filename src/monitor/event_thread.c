/* SPDX-License-Identifier: MIT */
/* Opens the userfaultfd, starts and tests its thread, and takes both down again. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "monitor/own_nodes.h"
#include "monitor/release.h"
#include "monitor/userfaultfd.h"
#include "monitor/watched.h"
#include "os/error.h"
#include "os/file.h"
#include "os/maps.h"
#include "os/process.h"
#include "os/syscall.h"

/*
 * The thread's memory: a guard, the stack, a guard, the bell, a guard. The guards keep the stack
 * from merging with a mapping that gets watched. The stack also holds the host's thread-local
 * storage, which is large under a sanitizer. Discarding the bell makes the event that wakes the
 * thread to stop.
 */
#define STACK_SIZE ((size_t)16 << 20)
#define STACK_AT PD_MAX_PAGE
#define BELL_AT (STACK_AT + STACK_SIZE + PD_MAX_PAGE)
#define MEMORY_SIZE (BELL_AT + 2 * PD_MAX_PAGE)

#define OPEN_FLAGS (O_CLOEXEC | O_NONBLOCK | 1 /* UFFD_USER_MODE_ONLY */)
#define DEVICE_NEW _IO(0xAA, 0x00)

/* Survives a fork, so that the child can close its copy. */
static struct pd_file descriptor;

static int new_descriptor(void)
{
    const int fd = (int)pd_syscall(SYS_userfaultfd, OPEN_FLAGS);
    const int device = fd < 0 ? pd_open("/dev/userfaultfd") : -1;
    if (device < 0)
        return fd;
    const int second = (int)pd_syscall(SYS_ioctl, device, DEVICE_NEW, OPEN_FLAGS);
    pd_close(device);
    return second < 0 ? fd : second;
}

static int open_descriptor(void)
{
    if (!pd_kernel_at_least(5, 15))
        return pindown_fail(-ENOSYS, "userfaultfd miscounts its events before Linux 5.15");
    /* It refuses the system call, but not the device. */
    if (pd_under_valgrind())
        return pindown_fail(-ENOSYS, "valgrind lets no event thread run during an munmap");
    long error = pd_file_keep(new_descriptor(), &descriptor);
    if (error)
        return pindown_fail(-ENOSYS, "userfaultfd is refused: %s", pd_strerror(error));
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    error = pd_syscall(SYS_ioctl, descriptor.fd, UFFDIO_API, &api);
    if (error)
        return pindown_fail(-ENOSYS, "userfaultfd has no events: %s", pd_strerror(error));
    atomic_store(&pd_state()->event_fd, descriptor.fd);
    atomic_store(&pd_state()->watching, true);
    return 0;
}

static struct pd_span bell(const struct pd_state *state)
{
    return pd_pages((uintptr_t)state->event_memory + BELL_AT, PD_MAX_PAGE);
}

static int map_memory(struct pd_state *state)
{
    long result = pd_reserve(MEMORY_SIZE, MAP_STACK);
    if (!pd_failed(result)) {
        char *const memory = state->event_memory = (char *)result;
        result = pd_syscall(SYS_mprotect, memory + STACK_AT, STACK_SIZE, PROT_READ | PROT_WRITE);
        if (result == 0)
            result = pd_syscall(SYS_mprotect, memory + BELL_AT, PD_MAX_PAGE, PROT_READ);
    }
    if (result)
        return pindown_fail(-ENOMEM, "no stack for the event thread: %s", pd_strerror(result));
    result = pd_userfaultfd_watch(bell(state));
    if (result)
        return pindown_fail(-ENOSYS, "userfaultfd has no write-protect mode here: %s",
                            pd_strerror(result));
    return 0;
}

static int start_thread(struct pd_state *state)
{
    pthread_attr_t attributes;
    sigset_t all, before;
    sigfillset(&all);
    atomic_store(&state->event_thread_ready, 0);
    atomic_store(&state->bell_rung, UINTPTR_MAX);
    int error = -pd_fault(PD_FAULT_THREAD, 0, 0);
    if (!error && !(error = pthread_attr_init(&attributes))) {
        pthread_attr_setstack(&attributes, state->event_memory + STACK_AT, STACK_SIZE);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        error = pthread_create(&state->event_thread, &attributes, pd_event_loop, &descriptor);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
    }
    if (error)
        return pindown_fail(-ENOSYS, "cannot start the event thread: %s", pd_strerror(-error));
    while (!atomic_load(&state->event_thread_ready))
        pd_futex_wait(&state->event_thread_ready, 0);
    return 0;
}

/* Releases a page behind the back of any hook, and looks whether its node was told. */
static bool hears(long nr)
{
    const size_t size = pd_page_mask() + 1;
    /* WIPEONFORK keeps it from merging with a neighbour, which the watch would then split. */
    void *page = NULL;
    if (pd_wiped_map(size, 0, &page))
        return false;
    const struct pd_span span = pd_pages((uintptr_t)page, size);
    struct pd_node *const node = pd_own_node_add(span, PD_NODE_HEARS);
    const bool released =
        node && pd_userfaultfd_watch(span) == 0 && pd_syscall(nr, page, size, MADV_DONTNEED) == 0;
    while (released && atomic_load(&pd_state()->drains) & 1)
        pd_back_off(0);
    const bool told = released && atomic_load(&node->state) & PD_NODE_LOST;
    if (node)
        pd_own_node_drop(node);
    if (!released || nr != SYS_munmap)
        pd_unmap(page, size);
    return told;
}

static int self_test(struct pd_state *state)
{
    const bool heard = hears(SYS_madvise) && hears(SYS_munmap);
    if (!heard || atomic_load(&pd_alert.bits) & PD_ALERT_EVENTS_LOST)
        return pindown_fail(-ENOSYS, "userfaultfd did not report a release in the self-test");
    if (!atomic_load(&state->probe_proved))
        return pindown_fail(-ENOSYS, "userfaultfd did not show an outstanding event");
    return 0;
}

static void close_descriptor(struct pd_state *state)
{
    atomic_store(&state->watching, false);
    if (state->event_memory)
        pd_userfaultfd_unwatch(bell(state));
    atomic_store(&state->event_fd, 0);
    for (unsigned round = 0; atomic_load(&state->event_fd_guests); round++)
        pd_back_off(round);
    if (pd_userfaultfd_wait_unused()) {
        pd_file_close(&descriptor);
        return;
    }
    pd_file_retire(&descriptor);
    pd_userfaultfd_write_off_users();
}

static void free_memory(struct pd_state *state)
{
    if (state->event_memory)
        pd_unmap(state->event_memory, MEMORY_SIZE);
    state->event_memory = NULL;
    atomic_store(&state->probe_proved, false);
    atomic_fetch_and(&pd_alert.bits, ~(uint32_t)PD_ALERT_EVENTS_LOST);
}

int pd_events_start(void)
{
    struct pd_state *const state = pd_state();
    int error = open_descriptor();
    if (!error)
        error = map_memory(state);
    if (!error)
        error = start_thread(state);
    if (error) {
        close_descriptor(state);
        free_memory(state);
        return error;
    }
    error = self_test(state);
    if (error)
        pd_events_stop();
    return error;
}

static bool clear_mapping(void *ctx, const struct pd_vma *vma)
{
    if (vma->span.start != bell(ctx).start)
        pd_userfaultfd_clear(vma->span);
    return true;
}

/*
 * Closing the descriptor is not enough. If a child holds a copy the watches stay, with nobody to
 * read their events, and the next munmap waits until that child exits.
 */
static void unwatch_everything(struct pd_state *state)
{
    atomic_store(&state->watching, false);
    pd_userfaultfd_wait_unused();
    uint32_t remaps;
    do {
        /* mremap takes its watch along, perhaps to where the walk has already been. */
        remaps = atomic_load(&state->remaps);
        pd_maps_walk(pd_maps_fd(), 0, clear_mapping, state);
        for (unsigned round = 0; pd_userfaultfd_probe(descriptor.fd) == -EAGAIN; round++)
            pd_back_off(round);
        pd_events_wait_applied();
    } while (remaps != atomic_load(&state->remaps));
}

void pd_events_stop(void)
{
    struct pd_state *const state = pd_state();
    pd_release_matching(PD_NODE_EVENTS, PD_NODE_EVENTS);
    if (pd_file_is_ours(&descriptor))
        unwatch_everything(state);
    else
        atomic_store(&state->event_fd, 0);

    const struct pd_span ring = bell(state);
    atomic_store(&state->bell_rung, ring.start);
    pd_syscall_sure(SYS_munlock, ring.start, pd_span_len(ring));
    pd_syscall_sure(SYS_madvise, ring.start, pd_span_len(ring), MADV_DONTNEED);
    /* First: joining calls free(), which must not wait for an event if a watch was missed. */
    close_descriptor(state);
    pthread_join(state->event_thread, NULL);
    pd_watched_forget(pd_pages(0, SIZE_MAX), NULL);
    free_memory(state);
}

void pd_events_drop_inherited(void)
{
    pd_file_close(&descriptor);
}
