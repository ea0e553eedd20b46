/* SPDX-License-Identifier: MIT */
/* Provides the workload that sweep.c runs once for each call that can fail. */
#ifndef TESTS_WORKLOAD_H
#define TESTS_WORKLOAD_H

#include "inject.h"

#include <pindown/pindown.h>

/*
 * Goes through the core's whole interface under a fault, and returns the number of calls that could
 * have failed. Each pindown call must give right bytes or a clear error, and the cache must work
 * once the fault is over. With no fault, each must succeed.
 */
unsigned workload(enum pindown_monitor monitor, struct fault fault);

/* Returns the number after a name in /proc/self/status. */
long process_status(const char *name);

#endif
