/* SPDX-License-Identifier: MIT */
/* Scenarios in which the C library releases the buffer: a thread's stack, or a library's data. */
#include "groups.h"
#include "run.h"

#include <dlfcn.h>
#include <semaphore.h>

/* glibc keeps an ended thread's stack and discards its pages, or unmaps one above 40 MiB. */
enum { KEPT_STACK = 4 * CHUNK_BYTES, UNMAPPED_STACK = 64 * 1024 * 1024 };

/* The thread on whose stack the buffer lies. */
static struct {
    pthread_t thread;
    size_t stack_size;
    sem_t ready, may_end;
    char *volatile buffer;
} owner;

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *hold_buffer(void *arg)
{
    char buffer[CHUNK_BYTES];
    owner.buffer = buffer;
    sem_post(&owner.ready);
    wait_for(&owner.may_end);
    owner.buffer = NULL;
    return arg;
}

static char *start_owner(struct run *run)
{
    owner.thread = run_start_thread(run, owner.stack_size, hold_buffer, NULL);
    wait_for(&owner.ready);
    return owner.buffer;
}

static void use_stack(struct run *run, size_t stack_size)
{
    sem_init(&owner.ready, 0, 0);
    sem_init(&owner.may_end, 0, 0);
    owner.stack_size = stack_size;
    run->addr = start_owner(run);
    run->len = CHUNK_BYTES;
}

static void kept_stack(struct run *run)
{
    use_stack(run, KEPT_STACK);
}

static void unmapped_stack(struct run *run)
{
    use_stack(run, UNMAPPED_STACK);
}

static void next_thread(struct run *run)
{
    sem_post(&owner.may_end);
    pthread_join(owner.thread, NULL);
    if (!run_narrow(run, start_owner(run), CHUNK_BYTES))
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
