/* SPDX-License-Identifier: MIT */
/* The linker sends pinned_open() here, so that cases written for io_uring run on an RDMA device. */
#include "device_verbs.h"
#include "support/harness.h"

#include <stdlib.h>

device_open_fn __wrap_device_open_uring;

int __wrap_device_open_uring(const char *name, const struct pindown_options *options,
                             struct device **device)
{
    (void)name;
    const int error = device_open_verbs(getenv("PINDOWN_TEST_DEVICE"), options, device);
    if (error && getenv("SOFTROCE_ADDR")) /* where a skip would hide a fault */
        FAIL("%s", pindown_last_error());
    return error;
}
