/* SPDX-License-Identifier: MIT */
#include "groups.h"
#include "run.h"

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

static char *start_lender(struct run *run)
{
    lender.thread = run_start_thread(run, lender.stack_size, lend_stack, NULL);
    wait_for(&lender.ready);
    return lender.buffer;
}

static void borrow_stack(struct run *run, size_t stack_size)
{
    sem_init(&lender.ready, 0, 0);
    sem_init(&lender.may_end, 0, 0);
    lender.stack_size = stack_size;
    run->addr = start_lender(run);
    run->len = CHUNK_BYTES;
}

static void kept_stack(struct run *run)
{
    borrow_stack(run, KEPT_STACK);
}

static void unmapped_stack(struct run *run)
{
    borrow_stack(run, UNMAPPED_STACK);
}

static void next_thread(struct run *run)
{
    sem_post(&lender.may_end);
    pthread_join(lender.thread, NULL);
    if (!run_narrow(run, start_lender(run), CHUNK_BYTES))
        run_end(run, VERDICT_UNAVAILABLE, "the next thread's stack lies elsewhere");
}

static char *load_plugin(struct run *run)
{
    if (!run->setup->plugin)
        run_end(run, VERDICT_UNAVAILABLE, "check-plugin.so is not installed");
    run->block = dlopen(run->setup->plugin, RTLD_NOW);
    char *const array = run->block ? dlsym(run->block, "check_plugin_array") : NULL;
    if (!array)
        run_end(run, VERDICT_UNAVAILABLE, "%s", dlerror());
    /* The first page of the array may belong to the file. */
    return array + run->page;
}

static void plugin_array(struct run *run)
{
    run->addr = load_plugin(run);
    run->len = CHUNK_BYTES - run->page;
}

static void reload_plugin(struct run *run)
{
    dlclose(run->block);
    if (!run_narrow(run, load_plugin(run), CHUNK_BYTES - run->page))
        run_end(run, VERDICT_UNAVAILABLE, "the library was loaded elsewhere");
}

const struct scenario runtime_scenarios[] = {
    {"stack-reused", "runtime", "a new thread gets an ended thread's stack", .prepare = kept_stack,
     .replace = next_thread},
    {"stack-unmapped", "runtime", "an ended thread's stack is unmapped", .prepare = unmapped_stack,
     .replace = next_thread},
    {"dlclose", "runtime", "unload the library that holds the buffer", .prepare = plugin_array,
     .replace = reload_plugin},
    {0},
};
