/* SPDX-License-Identifier: MIT */
/* Helpers for what the program around a cache does: mappings, threads, children and sandboxes. */
#ifndef TESTS_HOST_H
#define TESTS_HOST_H

#include "harness.h"
#include "mappings.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Names for TEST_EACH. In each list the variant is the enum pindown_monitor. */
extern const char *const all_monitors[];
extern const char *const caching_monitors[];   /* all but "disabled" */
extern const char *const detecting_monitors[]; /* those that see releases by themselves */
extern const char *const event_monitors[];     /* those that use a userfaultfd */

size_t pages(size_t count); /* in bytes */
char *map(size_t len);      /* private, anonymous, writable, untouched */
void map_at(void *addr, size_t len);
void unmap(void *addr, size_t len);
char *map_apart(size_t len);   /* between two inaccessible pages, so that it merges with nothing */
char *map_segment(size_t len); /* a SysV segment that ends at its detach; may skip */

size_t count_threads(void);
size_t count_descriptors(void);
size_t read_number(const char *path, const char *label); /* what follows the label in a file */
/* Waits for this count, since the kernel still lists a thread for a moment after its end. */
void expect_threads(size_t count);

/* Returns 0 in the child, which dies with its parent and ends with child_done(). */
pid_t child_start(void);
_Noreturn void child_done(void);
void child_wait(pid_t child); /* fails or skips if the child did */
size_t fork_copies(void);     /* forks, and returns the bytes that the child owns at once */

pthread_t thread_start(void *(*run)(void *), void *arg);
void thread_join(pthread_t thread);
void await(sem_t *semaphore);

/* Background threads, each of which calls its step function in a loop. */
struct workers {
    struct worker {
        struct workers *workers;
        pthread_t thread;
        void (*step)(void *ctx, uint64_t *random);
        void *ctx;
        _Atomic size_t steps;
    } each[16];
    size_t count;
    atomic_bool stop;
};

void workers_add(struct workers *workers, size_t threads, void (*step)(void *ctx, uint64_t *random),
                 void *ctx);
void workers_finish(struct workers *workers, size_t steps); /* waits for rounds(steps) of each */
/* Scales a loop count by TEST_PERCENT, for emulators and "make test", which have less time. */
size_t rounds(size_t count);
void step_map_and_unmap(void *unused, uint64_t *random);

/* From now on the system call fails with this error, in every thread and child. */
void deny_call(long nr, int error);
void deny_userfaultfd(void); /* the system call and the device */
void deny_maps_query(void);  /* PROCMAP_QUERY, as before Linux 6.11 */
void deny_populating(void);  /* MADV_POPULATE_READ and its twin, as before Linux 5.14 */
bool has_maps_query(void);
int open_userfaultfd(void); /* -1 unless it can register anonymous memory */
int userfaultfd_register(int fd, void *addr, size_t len); /* 0 or a negative errno */
/* Root becomes a user that no other process runs as. Any other user stays as it is. */
void become_ordinary_user(void);
void set_limit(int resource, size_t value);

#endif
