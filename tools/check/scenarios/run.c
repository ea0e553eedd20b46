/* SPDX-License-Identifier: MIT */
/* The helpers with which scenarios map, allocate and use a buffer, and end a run. */
#include "run.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

void run_end(struct run *run, enum verdict verdict, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(run->outcome.detail, sizeof run->outcome.detail, format, args);
    va_end(args);
    run->outcome.verdict = verdict;
    longjmp(run->escape, 1);
}

void run_need(struct run *run, bool worked, const char *call)
{
    if (!worked)
        run_end(run, VERDICT_UNAVAILABLE, "%s: %s", call, strerror(errno));
}

char *run_map(struct run *run)
{
    const size_t len = BUFFER_PAGES * run->page;
    char *const fenced = mmap(NULL, len + 2 * run->page, PROT_NONE, ANONYMOUS, -1, 0);
    run_need(run, fenced != MAP_FAILED, "mmap");
    run_need(run, mprotect(fenced + run->page, len, READ_WRITE) == 0, "mprotect");
    return fenced + run->page;
}

void run_refill(struct run *run, char *addr, size_t len)
{
    if (raw_mmap(addr, len, ANONYMOUS | MAP_FIXED_NOREPLACE) != addr)
        run_end(run, VERDICT_ERROR, "cannot map the released addresses: %s", strerror(errno));
}

bool run_narrow(struct run *run, void *addr, size_t len)
{
    const uintptr_t old_start = (uintptr_t)run->addr, old_end = old_start + run->len;
    const uintptr_t new_start = (uintptr_t)addr, new_end = new_start + len;
    const uintptr_t start = old_start > new_start ? old_start : new_start;
    const uintptr_t end = old_end < new_end ? old_end : new_end;
    if (start + 2 * run->page > end)
        return false;
    run->addr = (char *)start;
    run->len = end - start;
    return true;
}

pthread_t run_start_thread(struct run *run, size_t stack_size, void *(*start)(void *), void *arg)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    pthread_t thread;
    const int error = pthread_create(&thread, &attributes, start, arg);
    pthread_attr_destroy(&attributes);
    errno = error;
    run_need(run, error == 0, "pthread_create");
    return thread;
}

void run_tune_malloc(struct run *run, int map_from, int trim_from)
{
#ifdef M_MMAP_THRESHOLD
    if (mallopt(M_MMAP_THRESHOLD, map_from) && mallopt(M_TRIM_THRESHOLD, trim_from) &&
        mallopt(M_TOP_PAD, 0))
        return;
#endif
    run_end(run, VERDICT_UNAVAILABLE, "malloc cannot be set to map from %d and trim from %d",
            map_from, trim_from);
}

static bool attach_new_segment(void *addr, size_t len, int flags, bool raw)
{
    const int id = shmget(IPC_PRIVATE, len, 0600);
    if (id < 0)
        return false;
    const void *const at = raw ? (void *)raw_syscall(SYS_shmat, id, (long)addr, flags, 0, 0, 0)
                               : shmat(id, addr, flags);
    const int error = errno;
    shmctl(id, IPC_RMID, NULL);
    errno = error;
    return at == addr;
}

void run_attach(struct run *run, int flags, bool raw)
{
    /* A signal between shmget and IPC_RMID would leak the segment. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const bool attached = attach_new_segment(run->addr, run->len, flags, raw);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    run_need(run, attached, "SysV shared memory");
}

int run_use(const struct run *run, void *addr, size_t len)
{
    /* The control caches whatever it can, to show that the pages really are replaced. */
    const bool control = run->setup->monitor == PINDOWN_MONITOR_MANUAL;
    const struct pindown_request request = {
        .size = sizeof request,
        .addr = addr,
        .len = len,
        .access = run->device->access,
        .flags = run->setup->request_flags | (control ? PINDOWN_REQUEST_SHARED : 0),
    };
    struct pindown_ref *ref;
    int result = request.flags ? pindown_get_ex(run->device->cache, &request, &ref)
                               : pindown_get(run->device->cache, addr, len, request.access, &ref);
    if (result)
        return result;
    result = device_sees_new_bytes(run->device, ref, addr, len);
    pindown_put(ref);
    return result;
}

struct pindown_stats run_stats(const struct run *run)
{
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_stats(run->device->cache, &stats);
    return stats;
}

uint64_t run_races(const struct run *run)
{
    return run_stats(run).uncached[PINDOWN_UNCACHED_RACE];
}

enum verdict run_verdict_for(const struct run *run, int error)
{
    /* A device may be at the lock limit, or unable to pin this kind of memory at all. */
    const bool refused = (error == -ENOMEM || error == -EFAULT) && run_stats(run).failed_pins;
    return refused ? VERDICT_UNAVAILABLE : VERDICT_ERROR;
}
