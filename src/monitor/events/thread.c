/* SPDX-License-Identifier: MIT */
/* Starts the event thread, tests it, and stops it again. */
#include <signal.h>
#include <sys/mman.h>

#include "monitor/events/events.h"
#include "monitor/events/loop.h"
#include "monitor/monitor.h"
#include "monitor/notify.h"
#include "monitor/own_nodes.h"
#include "monitor/survey.h"
#include "monitor/userfaultfd/descriptor.h"
#include "monitor/userfaultfd/record.h"
#include "os/board.h"
#include "os/error.h"
#include "os/lock.h"
#include "os/objects.h"
#include "os/syscall.h"

/*
 * The thread's memory is a guard, the stack, a guard, the stop page and a guard. The guards keep
 * the stack from merging with a mapping that gets registered. The stack also holds the program's
 * thread-local storage, which is large under a sanitizer. A discard of the stop page makes the
 * event that wakes the thread and ends it.
 */
#define STACK_SIZE ((size_t)16 << 20)
#define STACK_AT PD_MAX_PAGE
#define STOP_PAGE_AT(stack_size) (STACK_AT + (stack_size) + PD_MAX_PAGE)
#define MEMORY_SIZE(stack_size) (STOP_PAGE_AT(stack_size) + 2 * PD_MAX_PAGE)
enum { STACK_SHARE = 128 }; /* of RLIMIT_AS */

/* The setup lock guards it. */
struct thread {
    pthread_t id;
    char *memory;
    size_t stack_size;
    struct pd_event_loop loop;
};
static PD_WIPED(the_thread, struct thread);

static struct pd_span stop_page(const struct thread *thread)
{
    return pd_pages((uintptr_t)thread->memory + STOP_PAGE_AT(thread->stack_size), PD_MAX_PAGE);
}

static size_t choose_stack_size(void)
{
    const size_t most = pd_address_space_share(STACK_SHARE);
    return most >= STACK_SIZE ? STACK_SIZE
                              : pd_round_out(0, most + pd_objects_tls_size(), PD_MAX_PAGE - 1).end;
}

static int map_memory(struct thread *thread)
{
    const size_t size = thread->stack_size = choose_stack_size();
    long result = pd_reserve(MEMORY_SIZE(size), MAP_STACK);
    if (!pd_failed(result)) {
        char *const memory = thread->memory = (char *)result;
        result = pd_syscall(SYS_mprotect, memory + STACK_AT, size, PROT_READ | PROT_WRITE);
        if (result == 0)
            result = pd_syscall(SYS_mprotect, memory + STOP_PAGE_AT(size), PD_MAX_PAGE, PROT_READ);
    }
    if (result)
        return pindown_fail(-ENOMEM, "no stack for the event thread: %s", pd_strerror(result));
    result = pd_uffd_register(stop_page(thread));
    if (result)
        return pindown_fail(-ENOSYS, "userfaultfd has no write-protect mode here: %s",
                            pd_strerror(result));
    return 0;
}

static int start_thread(struct thread *thread)
{
    pthread_attr_t attributes;
    sigset_t all, before;
    sigfillset(&all);
    thread->loop = (struct pd_event_loop){
        .uffd = *pd_uffd_file(), .board = *pd_board_file(), .stop_address = UINTPTR_MAX};
    int error = -pd_fault(PD_FAULT_THREAD, 0, 0);
    if (!error && !(error = pthread_attr_init(&attributes))) {
        pthread_attr_setstack(&attributes, thread->memory + STACK_AT, thread->stack_size);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        error = pthread_create(&thread->id, &attributes, pd_event_loop, &thread->loop);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
    }
    if (error)
        return pindown_fail(-ENOSYS, "cannot start the event thread: %s", pd_strerror(-error));
    while (!atomic_load(&thread->loop.ready))
        pd_futex_wait(&thread->loop.ready, 0);
    return 0;
}

/* Releases a page by a system call that no hook sees. Returns whether its node was invalidated. */
static bool reports(long nr)
{
    const size_t size = pd_page_mask() + 1;
    /* A wiped page does not merge with its neighbours, which registering it would then split. */
    void *page = NULL;
    if (pd_wiped_map(size, 0, &page))
        return false;
    const struct pd_span span = pd_pages((uintptr_t)page, size);
    struct pd_node *const node =
        pd_own_node_add(span, (union pd_state){.kind = PD_KIND_SELF_TEST, .notified = true});
    const bool released =
        node && pd_uffd_register(span) == 0 && pd_syscall(nr, page, size, MADV_DONTNEED) == 0;
    while (released && pd_event_loop_is_draining())
        pd_back_off(0);
    const bool invalidated = released && pd_node_life(node) == PD_LOST;
    if (node)
        pd_own_node_drop(node);
    if (!released || nr != SYS_munmap)
        pd_unmap(page, size);
    return invalidated;
}

static int self_test(const struct thread *thread)
{
    if (!reports(SYS_madvise) || !reports(SYS_munmap) || pd_alerts(PD_ALERT_EVENTS_LOST))
        return pindown_fail(-ENOSYS, "userfaultfd did not report a release in the self-test");
    if (!atomic_load(&thread->loop.probe_works))
        return pindown_fail(-ENOSYS, "userfaultfd did not show an outstanding event");
    return 0;
}

static void close_descriptor(const struct thread *thread)
{
    if (thread->memory)
        pd_uffd_unregister(stop_page(thread));
    pd_uffd_close();
}

static void free_memory(struct thread *thread)
{
    if (thread->memory)
        pd_unmap(thread->memory, MEMORY_SIZE(thread->stack_size));
    thread->memory = NULL;
    pd_alert_clear(PD_ALERT_EVENTS_LOST);
}

int pd_events_start(void)
{
    struct thread *const thread = pd_wiped(&the_thread);
    int error = pd_uffd_open();
    if (!error)
        error = map_memory(thread);
    if (!error)
        error = start_thread(thread);
    if (error) {
        close_descriptor(thread);
        free_memory(thread);
        return error;
    }
    error = self_test(thread);
    if (error)
        pd_events_stop();
    return error;
}

static bool unregister_mapping(void *thread, const struct pd_vma *vma)
{
    if (vma->span.start != stop_page(thread).start)
        pd_uffd_unregister_if_ours(vma->span);
    return true;
}

/*
 * To close the descriptor is not enough. If a child holds a copy of it, the mappings stay
 * registered with nobody to read their events, and the next munmap() waits until that child exits.
 */
static void unregister_everything(struct thread *thread)
{
    pd_uffd_stop_registering();
    uint32_t remaps;
    do {
        /* mremap() can move a registered mapping to where the walk has already been. */
        remaps = atomic_load(&thread->loop.remaps);
        pd_survey_walk(0, unregister_mapping, thread);
        for (unsigned round = 0; pd_uffd_probe() == -EAGAIN; round++)
            pd_back_off(round);
        pd_monitor_flush_events();
    } while (remaps != atomic_load(&thread->loop.remaps));
}

void pd_events_stop(void)
{
    struct thread *const thread = pd_wiped(&the_thread);
    pd_notify_matching(PD_WHERE(in_uffd, true));
    if (pd_file_is_ours(pd_uffd_file()))
        unregister_everything(thread);
    else
        pd_uffd_disown();

    const struct pd_span page = stop_page(thread);
    atomic_store(&thread->loop.stop_address, page.start);
    pd_syscall_sure(SYS_munlock, page.start, pd_span_len(page));
    pd_syscall_sure(SYS_madvise, page.start, pd_span_len(page), MADV_DONTNEED);
    /* The join calls free(), which would wait for an event if a mapping were still registered. */
    close_descriptor(thread);
    pthread_join(thread->id, NULL);
    pd_uffd_forget_range(pd_pages(0, SIZE_MAX), NULL);
    free_memory(thread);
}
