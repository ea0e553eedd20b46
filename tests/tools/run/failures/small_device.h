/* SPDX-License-Identifier: MIT */
/* A libibverbs that pins nothing, for the limits and the calls that Soft-RoCE does not have. */
#ifndef TESTS_SMALL_DEVICE_H
#define TESTS_SMALL_DEVICE_H

#include <infiniband/verbs.h>

enum { SMALL_MAX_MR = 3, SMALL_MAX_MR_SIZE = 1 << 20 };

/* The errno with which registrations fail from now on; 0 to let them succeed. */
void small_device_refuse(int error);

#endif
