/* SPDX-License-Identifier: MIT */
/*
 * Counts the calls that can fail, and fails the chosen ones. The core's own calls come here through
 * pd_testing.fault, and the linker's --wrap sends those of libc and liburing.
 */
#include "inject.h"

#include "os/test_points.h"

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

/* These take the place of a system call's number. */
enum { HEAP = -100, BACKEND = -101, THREADS = -102 };

static struct fault plan;
static atomic_bool armed;
static _Atomic unsigned calls;
static _Atomic long live_blocks;

static int fault_for(long nr, long arg0, long arg1)
{
    (void)arg0;
    if (!armed || nr == PD_FAULT_ALLOC) /* an allocation counts when it reaches calloc() */
        return 0;
    const unsigned call = ++calls;
    if (!plan.first || call < plan.first || (call > plan.first && !plan.persistent))
        return 0;
    if (call == plan.first) {
        plan.failed->nr = nr;
        plan.failed->argument = arg1;
    }
    /* Each failure says so itself: the first may be the event thread's, which can be preempted. */
    plan.failed->happened = true;
    return -plan.error;
}

void inject_start(struct fault fault)
{
    plan = fault;
    calls = 0;
    pd_testing.fault = fault_for;
    armed = true;
}

unsigned inject_stop(void)
{
    armed = false;
    return calls;
}

const char *inject_describe(const struct failed_call *failed)
{
    static char text[96];
    snprintf(text, sizeof text, "system call %ld, second argument %#lx", failed->nr,
             failed->argument);
    return failed->nr == HEAP              ? "an allocation"
           : failed->nr == BACKEND         ? "an io_uring call"
           : failed->nr == THREADS         ? "a call for a thread key or a fork handler"
           : failed->nr == PD_FAULT_THREAD ? "pthread_create"
                                           : text;
}

long inject_live_blocks(void)
{
    return live_blocks;
}

static void *counted(void *block)
{
    live_blocks += block != NULL;
    return block;
}

__typeof__(malloc) __real_malloc, __wrap_malloc;
void *__wrap_malloc(size_t size)
{
    return fault_for(HEAP, 0, 0) ? NULL : counted(__real_malloc(size));
}

__typeof__(calloc) __real_calloc, __wrap_calloc;
void *__wrap_calloc(size_t count, size_t size)
{
    return fault_for(HEAP, 0, 0) ? NULL : counted(__real_calloc(count, size));
}

__typeof__(realloc) __real_realloc, __wrap_realloc;
void *__wrap_realloc(void *block, size_t size)
{
    if (fault_for(HEAP, 0, 0))
        return NULL;
    return block ? __real_realloc(block, size) : counted(__real_malloc(size));
}

__typeof__(free) __real_free, __wrap_free;
void __wrap_free(void *block)
{
    live_blocks -= block != NULL;
    __real_free(block);
}

__typeof__(pthread_key_create) __real_pthread_key_create, __wrap_pthread_key_create;
int __wrap_pthread_key_create(pthread_key_t *key, void (*destroy)(void *))
{
    return fault_for(THREADS, 0, 0) ? EAGAIN : __real_pthread_key_create(key, destroy);
}

__typeof__(pthread_setspecific) __real_pthread_setspecific, __wrap_pthread_setspecific;
int __wrap_pthread_setspecific(pthread_key_t key, const void *value)
{
    return fault_for(THREADS, 0, 0) ? ENOMEM : __real_pthread_setspecific(key, value);
}

__typeof__(pthread_atfork) __real_pthread_atfork, __wrap_pthread_atfork;
int __wrap_pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    return fault_for(THREADS, 0, 0) ? ENOMEM : __real_pthread_atfork(before, in_parent, in_child);
}

__typeof__(io_uring_register) __real_io_uring_register, __wrap_io_uring_register;
int __wrap_io_uring_register(unsigned fd, unsigned opcode, const void *argument, unsigned count)
{
    const int error = fault_for(BACKEND, 0, 0);
    return error ? error : __real_io_uring_register(fd, opcode, argument, count);
}

__typeof__(io_uring_register_buffers_sparse) __real_io_uring_register_buffers_sparse,
    __wrap_io_uring_register_buffers_sparse;
int __wrap_io_uring_register_buffers_sparse(struct io_uring *ring, unsigned count)
{
    const int error = fault_for(BACKEND, 0, 0);
    return error ? error : __real_io_uring_register_buffers_sparse(ring, count);
}
