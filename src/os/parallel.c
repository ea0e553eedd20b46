/* SPDX-License-Identifier: MIT */
#include "os/parallel.h"

#include <sched.h>

#include "os/lock.h"
#include "os/signals.h"

struct helper {
    void (*job)(void *ctx, size_t index);
    void *ctx;
    size_t index;
    pthread_t thread;
    bool started;
};

static void *help(void *argument)
{
    const struct helper *const helper = argument;
    helper->job(helper->ctx, helper->index);
    return NULL;
}

static bool start(struct helper *helper)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const bool started =
        !pd_fault(PD_FAULT_THREAD, 0, 0) && !pthread_create(&helper->thread, NULL, help, helper);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void pd_in_parallel(size_t count, void (*job)(void *ctx, size_t index), void *ctx)
{
    struct helper helpers[PD_MAX_JOBS];
    const int cancel = pd_hold_cancel();
    for (size_t i = 0; i < count; i++) {
        helpers[i] = (struct helper){.job = job, .ctx = ctx, .index = i};
        helpers[i].started = i > 0 && start(&helpers[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (helpers[i].started)
            pthread_join(helpers[i].thread, NULL);
        else
            job(ctx, i);
    }
    pd_allow_cancel(cancel);
}

size_t pd_usable_cpus(void)
{
    cpu_set_t cpus;
    /* It fails on a machine with more CPUs than the set has room for. */
    return sched_getaffinity(0, sizeof cpus, &cpus) ? PD_MAX_JOBS : (size_t)CPU_COUNT(&cpus);
}
