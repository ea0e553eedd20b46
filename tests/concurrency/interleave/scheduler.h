/* SPDX-License-Identifier: MIT */
/*
 * Runs real threads one at a time, in every order that has at most a given number of preemptions. A
 * thread stops at each pd_test_point(), and so does the library's event thread. A "move" takes one
 * thread to its next stop, and an "order" is a sequence of moves. To switch away from a thread that
 * has yielded, or has blocked on a lock or in the kernel, does not count as a preemption.
 */
#ifndef TESTS_SCHEDULER_H
#define TESTS_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_SCRIPTS = 3 };

/* What one thread does. */
struct script {
    const char *name;
    void (*run)(void);
    const struct script *prologue; /* or NULL; the same thread runs it first, alone */
};

/* Call once, with a cache open and no other thread of the test's own. */
void scheduler_start(void);

/* Starts again from the first order. */
void scheduler_rewind(unsigned preemptions);

/* Runs the scripts in the next order, and says whether another order is left. */
bool scheduler_run(const struct script *const scripts[MAX_SCRIPTS]);

/* A script can add a stop of its own. A yield is one that lasts until another thread has moved. */
void scheduler_stop(void);
void scheduler_yield(void);

/* Returns when every thread is stopped or asleep, the event thread included. */
void scheduler_quiesce(void);
/* Makes all stops do nothing. A forked child calls it, since it has no scheduler to wake it. */
void scheduler_detach(void);

void scheduler_print_order(void);

/* Bit n is set if a thread has moved while another was stopped at test point n. */
uint64_t scheduler_points_interleaved(void);

#endif
