/* SPDX-License-Identifier: MIT */
/*
 * A run is one scenario under one monitor. This is its state, and the helpers that scenarios use.
 */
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
    jmp_buf escape; /* where run_end() jumps to */
    size_t page;
    char *addr; /* the buffer; replace may narrow it to the addresses that were reused */
    size_t len;
    /* For the scenario's own use. */
    void *block;
    int fd;
};

/* Ends the run by a longjmp. Only the thread that called scenario_run() may call this. */
_Noreturn void run_end(struct run *run, enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Unless the call worked, ends the run as VERDICT_UNAVAILABLE, with errno as the reason. */
void run_need(struct run *run, bool worked, const char *call);

/*
 * Gets the range, reads new bytes back through the device, and puts it. Any thread may call this.
 * Returns as device_sees_new_bytes() does.
 */
int run_use(const struct run *run, void *addr, size_t len);

struct pindown_stats run_stats(const struct run *run);

/* How many gets so far were not cached because a release was in progress. */
uint64_t run_races(const struct run *run);

/* The verdict for an error of run_use(): unavailable if the device refused, else an error. */
enum verdict run_verdict_for(const struct run *run, int error);

/* Maps BUFFER_PAGES private pages between guard pages, so that they merge with no neighbour. */
char *run_map(struct run *run);

/*
 * Maps new pages into a hole with a raw system call. No hook sees it, so the monitor must have
 * noticed the release itself.
 */
void run_refill(struct run *run, char *addr, size_t len);

/* Narrows the buffer to its overlap with a range. Returns false if that is under two pages. */
bool run_narrow(struct run *run, void *addr, size_t len);

/* Starts a thread. A stack size of 0 is the default. */
pthread_t run_start_thread(struct run *run, size_t stack_size, void *(*start)(void *), void *arg);

/* Sets glibc's thresholds for mapping and trimming, which otherwise move with each free. */
void run_tune_malloc(struct run *run, int map_from, int trim_from);

/* Attaches a new SysV segment over the buffer, through libc or with a raw system call. */
void run_attach(struct run *run, int flags, bool raw);

#endif
