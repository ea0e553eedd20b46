/* SPDX-License-Identifier: MIT */
#include "trial.h"

#include <dlfcn.h>
#include <semaphore.h>

/* glibc keeps an ended thread's stack and discards its pages, or unmaps one above 40 MiB. */
enum { KEPT_STACK = 4 * CHUNK_BYTES, UNMAPPED_STACK = 64 * 1024 * 1024 };

static struct {
    pthread_t thread;
    size_t stack_size;
    sem_t ready, may_end;
    char *volatile buffer;
} lender;

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *lend_stack(void *arg)
{
    char buffer[CHUNK_BYTES];
    lender.buffer = buffer;
    sem_post(&lender.ready);
    wait_for(&lender.may_end);
    lender.buffer = NULL;
    return arg;
}

static char *start_lender(struct trial *trial)
{
    lender.thread = trial_start_thread(trial, lender.stack_size, lend_stack, NULL);
    wait_for(&lender.ready);
    return lender.buffer;
}

static void borrow_stack(struct trial *trial, size_t stack_size)
{
    sem_init(&lender.ready, 0, 0);
    sem_init(&lender.may_end, 0, 0);
    lender.stack_size = stack_size;
    trial->addr = start_lender(trial);
    trial->len = CHUNK_BYTES;
}

static void kept_stack(struct trial *trial)
{
    borrow_stack(trial, KEPT_STACK);
}

static void unmapped_stack(struct trial *trial)
{
    borrow_stack(trial, UNMAPPED_STACK);
}

static void next_thread(struct trial *trial)
{
    sem_post(&lender.may_end);
    pthread_join(lender.thread, NULL);
    if (!trial_narrow(trial, start_lender(trial), CHUNK_BYTES))
        trial_end(trial, VERDICT_UNAVAILABLE, "the next thread's stack lies elsewhere");
}

static char *load_plugin(struct trial *trial)
{
    if (!trial->setup->plugin)
        trial_end(trial, VERDICT_UNAVAILABLE, "check-plugin.so is not installed");
    trial->block = dlopen(trial->setup->plugin, RTLD_NOW);
    char *const array = trial->block ? dlsym(trial->block, "check_plugin_array") : NULL;
    if (!array)
        trial_end(trial, VERDICT_UNAVAILABLE, "%s", dlerror());
    /* The first page of the array may belong to the file. */
    return array + trial->page;
}

static void plugin_array(struct trial *trial)
{
    trial->addr = load_plugin(trial);
    trial->len = CHUNK_BYTES - trial->page;
}

static void reload_plugin(struct trial *trial)
{
    dlclose(trial->block);
    if (!trial_narrow(trial, load_plugin(trial), CHUNK_BYTES - trial->page))
        trial_end(trial, VERDICT_UNAVAILABLE, "the library was loaded elsewhere");
}

const struct way runtime_ways[] = {
    {"stack-reused", "runtime", "a new thread gets an ended thread's stack", .prepare = kept_stack,
     .replace = next_thread},
    {"stack-unmapped", "runtime", "an ended thread's stack is unmapped", .prepare = unmapped_stack,
     .replace = next_thread},
    {"dlclose", "runtime", "unload the library that holds the buffer", .prepare = plugin_array,
     .replace = reload_plugin},
    {0},
};
