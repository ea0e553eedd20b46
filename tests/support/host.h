/* SPDX-License-Identifier: MIT */
/* What a host program does and has: mappings, threads, children, descriptors, sandboxes. */
#ifndef TESTS_HOST_H
#define TESTS_HOST_H

#include "harness.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Names for TEST_EACH. In each list the variant is the enum pindown_monitor. */
extern const char *const all_monitors[];
extern const char *const caching_monitors[];  /* all but "disabled" */
extern const char *const watching_monitors[]; /* nor "manual" */
extern const char *const event_monitors[];    /* nor "memhooks" */

size_t pages(size_t count); /* in bytes */
char *map(size_t len);      /* private, anonymous, writable, untouched */
void map_at(void *addr, size_t len);
void unmap(void *addr, size_t len);
char *map_apart(size_t len);   /* between two inaccessible pages, so that it merges with nothing */
char *map_segment(size_t len); /* SysV, removed at its detach; or a skip */

size_t count_mappings(void);
size_t count_threads(void);
size_t count_descriptors(void);
size_t read_number(const char *path, const char *label); /* what follows the label in a file */
void expect_threads(
    size_t count); /* waits, since the kernel lists an ended thread a while longer */

/* Returns 0 in the child, which dies with its parent and ends with child_done(). */
pid_t child_start(void);
_Noreturn void child_done(void);
void child_wait(pid_t child); /* passes on its failure or its skip */

pthread_t thread_start(void *(*run)(void *), void *arg);
void thread_join(pthread_t thread);
void await(sem_t *semaphore);

/* Threads that each repeat a step. */
struct crew {
    struct worker {
        struct crew *crew;
        pthread_t thread;
        void (*step)(void *ctx, uint64_t *random);
        void *ctx;
        _Atomic size_t steps;
    } workers[16];
    size_t count;
    atomic_bool stop;
};

void crew_add(struct crew *crew, size_t threads, void (*step)(void *ctx, uint64_t *random),
              void *ctx);
void crew_finish(struct crew *crew, size_t steps); /* once each thread has made that many */
/* The count, or TEST_PERCENT of it: an emulator, and "make test", have less time. */
size_t rounds(size_t count);
void step_map_and_unmap(void *unused, uint64_t *random);

/* From now on the system call fails with this error, in every thread and child. */
void deny_call(long nr, int error);
void deny_userfaultfd(void); /* the system call and the device */
void deny_maps_query(void);  /* PROCMAP_QUERY, as before Linux 6.11 */
int open_userfaultfd(void);  /* one that can watch anonymous memory, or -1 */
int userfaultfd_watch(int fd, void *addr, size_t len); /* 0 or a negative errno */
void become_ordinary_user(void);                       /* as root: one that nothing else runs as */
void set_limit(int resource, size_t value);

#endif
