/* SPDX-License-Identifier: MIT */
/*
 * Runs real threads one step at a time, in every order that has at most a given number of
 * preemptions. A thread stops at each pd_test_point(); the library's event thread does too. One
 * that blocks, on a lock or in the kernel, gives way to the others, and that is no preemption.
 */
#ifndef TESTS_SCHEDULER_H
#define TESTS_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_ACTORS = 3 };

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
bool scheduler_run(const struct script *const scripts[MAX_ACTORS]);

/* For scripts: a stop of their own, and one that lasts until another thread has moved. */
void scheduler_stop(void);
void scheduler_give_way(void);

/* Returns when the event thread has nothing left to do. */
void scheduler_settle(void);
/* For a forked child, which nobody schedules. */
void scheduler_leave(void);

void scheduler_print_order(void);

/* Bit n: a thread has moved while another stood at step n. */
uint64_t scheduler_steps_overtaken(void);

#endif
