/* SPDX-License-Identifier: MIT */
/* The rdma controller of cgroup v2 limits a device's objects, and each region is one. */
#ifndef RUN_FAILURES_CGROUP_H
#define RUN_FAILURES_CGROUP_H

#include "journal.h"

/* Whether this process's cgroup, or one above it, is at that limit. Sets "name" and "limit". */
bool cgroup_is_full(const char *device, struct failure_facts *facts);

#endif
