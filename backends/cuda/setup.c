/* SPDX-License-Identifier: MIT */
#include "setup.h"

#include "self_test.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { PATIENCE_SECONDS = 2, RETRY_SECONDS = 2, POLL_NS = 200000 };

/* The lock guards the rest, and is never held during a call of the driver. */
static struct {
    pthread_mutex_t lock;
    bool running, lacks_flag, saw_unknown;
    double deadline, next_test; /* by seconds(); no get waits for the thread past the first */
    struct pd_cuda_verdict verdicts[PD_CUDA_SOURCES];
} setup = {.lock = PTHREAD_MUTEX_INITIALIZER};

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool has_flag(void)
{
    unsigned flags = 0;
    return PD_CU(cuCtxGetFlags, &flags) == CUDA_SUCCESS && flags & CU_CTX_SYNC_MEMOPS;
}

/*
 * Without it, a copy that has returned may not have arrived when a NIC reads the memory. A
 * context may report CU_CTX_MAP_HOST, but that is not among the flags that may be set.
 */
static void set_flag(void)
{
    unsigned flags = 0;
    if (!has_flag() && PD_CU(cuCtxGetFlags, &flags) == CUDA_SUCCESS)
        PD_CU(cuCtxSetFlags, (flags & ~(unsigned)CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS);
}

static void *run(void *context)
{
    struct pd_cuda_verdict verdicts[PD_CUDA_SOURCES];
    pthread_mutex_lock(&setup.lock);
    memcpy(verdicts, setup.verdicts, sizeof verdicts);
    pthread_mutex_unlock(&setup.lock);

    /* Otherwise an allocation here would spoil a graph that another thread is capturing. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    PD_CU(cuThreadExchangeStreamCaptureMode, &mode);
    bool refused = false;
    if (PD_CU(cuCtxPushCurrent, context) == CUDA_SUCCESS) {
        set_flag();
        refused = !has_flag();
        pd_cuda_self_test(verdicts);
        CUcontext popped;
        PD_CU(cuCtxPopCurrent, &popped);
    }

    pthread_mutex_lock(&setup.lock);
    memcpy(setup.verdicts, verdicts, sizeof verdicts);
    setup.lacks_flag |= refused;
    setup.running = false;
    setup.next_test = seconds() + RETRY_SECONDS;
    pthread_mutex_unlock(&setup.lock);
    return NULL;
}

/* Under the lock. The thread takes none of the program's signals. */
static void start(CUcontext context)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    setup.running = pthread_create(&thread, NULL, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (setup.running)
        pthread_detach(thread);
    setup.deadline = seconds() + PATIENCE_SECONDS;
}

/* Under the lock, which it drops meanwhile. */
static void await_thread(double deadline)
{
    while (setup.running && seconds() < deadline) {
        pthread_mutex_unlock(&setup.lock);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        pthread_mutex_lock(&setup.lock);
    }
}

struct pd_cuda_readiness pd_cuda_set_up(CUcontext context, enum pd_cuda_source source,
                                        bool needs_flag)
{
    const bool flagged = !needs_flag || has_flag();
    const struct pd_cuda_verdict *const verdict = &setup.verdicts[source];
    pthread_mutex_lock(&setup.lock);
    if (verdict->state == PD_CUDA_UNTESTED || !flagged)
        await_thread(setup.deadline);
    if (!setup.running && ((verdict->state == PD_CUDA_UNTESTED && seconds() >= setup.next_test) ||
                           (!flagged && !setup.lacks_flag))) {
        start(context);
        await_thread(setup.deadline);
    }
    const struct pd_cuda_readiness found = {verdict->state == PD_CUDA_PROVED,
                                            flagged || setup.lacks_flag};
    pthread_mutex_unlock(&setup.lock);
    return (struct pd_cuda_readiness){found.proved, found.synchronizes || has_flag()};
}

void pd_cuda_await_setup(void)
{
    pthread_mutex_lock(&setup.lock);
    await_thread(seconds() + PATIENCE_SECONDS);
    pthread_mutex_unlock(&setup.lock);
}

void pd_cuda_note_unknown(void)
{
    pthread_mutex_lock(&setup.lock);
    setup.saw_unknown = true;
    pthread_mutex_unlock(&setup.lock);
}

void pd_cuda_setup_after_fork(void)
{
    pthread_mutex_init(&setup.lock, NULL);
    setup.running = false;
}

static void add(char *text, size_t size, const char *name, const char *state, const char *why)
{
    const size_t used = strlen(text);
    snprintf(text + used, size - used, "%s %s%s%s%s, ", name, state, *why ? " (" : "", why,
             *why ? ")" : "");
}

void pd_cuda_describe(void *unused, char *text, size_t size)
{
    static const char *const names[] = {"cudaMalloc", "mapped", "pool", "pinned host"};
    (void)unused;
    if (!pd_cuda_is_usable()) {
        snprintf(text, size, "CUDA cannot be used in a forked child");
        return;
    }
    snprintf(text, size, "CUDA memory: ");
    pthread_mutex_lock(&setup.lock);
    for (enum pd_cuda_source source = 0; source < PD_CUDA_MANAGED; source++) {
        const struct pd_cuda_verdict *const verdict = &setup.verdicts[source];
        const bool untested = verdict->state == PD_CUDA_UNTESTED;
        add(text, size, names[source],
            verdict->state == PD_CUDA_PROVED ? "cached"
            : untested                       ? "not tested yet"
            : source == PD_CUDA_PINNED       ? "checked at each hit"
                                             : "not cached",
            verdict->why);
    }
    if (setup.saw_unknown)
        add(text, size, "other", "not cached", "it may be a graph's");
    if (setup.lacks_flag)
        add(text, size, "mapped", "needs a synchronize before a transfer", "no CU_CTX_SYNC_MEMOPS");
    pthread_mutex_unlock(&setup.lock);
    const size_t used = strlen(text);
    snprintf(text + used, size - used, "managed not cached (its pages move)");
}
