/* SPDX-License-Identifier: MIT */
/* One scenario under one monitor, and what the scenarios have in common. */
#ifndef CHECK_RUN_H
#define CHECK_RUN_H

#include "memory_calls.h"
#include "scenarios.h"

#include <pthread.h>
#include <setjmp.h>

enum { BUFFER_PAGES = 8 };

struct run {
    const struct scenario *scenario;
    const struct setup *setup;
    struct device *device;
    struct outcome outcome;
    jmp_buf escape;
    size_t page;
    char *addr; /* the buffer; replace may narrow it to the part that came back */
    size_t len;
    /* For the scenario's own use. */
    void *block;
    int fd;
};

/* Ends the run. Only the thread that called scenario_run() may. */
_Noreturn void run_end(struct run *run, enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Ends it as not available here, with errno, unless a call worked. */
void run_need(struct run *run, bool worked, const char *call);

/* Get, read back new bytes, put; from any thread. Returns as device_sees_new_bytes() does. */
int run_use(const struct run *run, void *addr, size_t len);

struct pindown_stats run_stats(const struct run *run);

/* How many gets so far were not cached because a release was under way. */
uint64_t run_races(const struct run *run);

/* Whether an error of run_use() is the machine's or a fault. */
enum verdict run_verdict_for(const struct run *run, int error);

/* New private pages, as many as a buffer has, in a mapping that merges with no neighbour. */
char *run_map(struct run *run);

/*
 * Maps new pages into a hole, out of the hooks' sight, so that a monitor is judged by the release
 * alone.
 */
void run_refill(struct run *run, char *addr, size_t len);

/* Narrows the buffer to its overlap with a range, if that has whole pages. */
bool run_narrow(struct run *run, void *addr, size_t len);

/* Starts a thread. A stack size of 0 is the default. */
pthread_t run_start_thread(struct run *run, size_t stack_size, void *(*start)(void *), void *arg);

/* Fixes glibc's thresholds, which otherwise move with each free. */
void run_tune_malloc(struct run *run, int map_from, int trim_from);

/* Attaches a new SysV segment over the buffer, through libc or past it. */
void run_attach(struct run *run, int flags, bool raw);

#endif
