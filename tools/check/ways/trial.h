/* SPDX-License-Identifier: MIT */
/* One way under one monitor, and what the ways have in common. */
#ifndef CHECK_TRIAL_H
#define CHECK_TRIAL_H

#include "../../common/raw_syscall.h"
#include "ways.h"

#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>

/* Newer than some C libraries. The numbers are the same on every CPU. */
enum {
    ADVICE_PAGEOUT = 21,
    ADVICE_DONTNEED_LOCKED = 24,
    ADVICE_GUARD_INSTALL = 102,
    ADVICE_GUARD_REMOVE = 103,
    REMAP_DONTUNMAP = 4,
    NR_PIDFD_OPEN = 434,
    NR_PROCESS_MADVISE = 440,
};

enum {
    READ_WRITE = PROT_READ | PROT_WRITE,
    ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS,
    /* Above malloc's mapping threshold, and small enough for a tight lock limit. */
    CHUNK_BYTES = 256 * 1024,
};

struct trial {
    const struct way *way;
    const struct setup *setup;
    struct device *device;
    struct outcome outcome;
    jmp_buf escape;
    size_t page;
    char *addr; /* the buffer; replace may narrow it to the part that came back */
    size_t len;
    /* For the way's own use. */
    void *block;
    int fd;
};

/* Each list ends with an entry that has no name. */
extern const struct way mapping_ways[], advice_ways[], heap_ways[], raw_ways[], shared_ways[],
    runtime_ways[], threaded_ways[];

/* Ends the trial. Only the thread that called way_run() may. */
_Noreturn void trial_end(struct trial *trial, enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Ends it as not available here, with errno, unless a call worked. */
void trial_need(struct trial *trial, bool worked, const char *call);

/* Get, read back new bytes, put; from any thread. Returns as device_sees_new_bytes() does. */
int trial_use(const struct trial *trial, void *addr, size_t len);

/* How many gets so far were not cached because a release was under way. */
uint64_t trial_races(const struct trial *trial);

/* Whether an error of trial_use() is the machine's or a fault. */
enum verdict trial_verdict_for(const struct trial *trial, int error);

/* New private pages, as many as a buffer has, in a mapping that merges with no neighbour. */
char *trial_map(struct trial *trial);

/*
 * Maps new pages into a hole, out of the hooks' sight, so that a monitor is judged by the release
 * alone.
 */
void trial_refill(struct trial *trial, char *addr, size_t len);

/* Narrows the buffer to its overlap with a range, if that has whole pages. */
bool trial_narrow(struct trial *trial, void *addr, size_t len);

/* Starts a thread. A stack size of 0 is the default. */
pthread_t trial_start_thread(struct trial *trial, size_t stack_size, void *(*run)(void *),
                             void *arg);

/* Fixes glibc's thresholds, which otherwise move with each free. */
void trial_tune_malloc(struct trial *trial, int map_from, int trim_from);

/* Attaches a new SysV segment over the buffer, through libc or past it. */
void trial_attach(struct trial *trial, int flags, bool raw);

void *raw_mmap(void *addr, size_t len, int flags);
int raw_munmap(void *addr, size_t len);

#endif
