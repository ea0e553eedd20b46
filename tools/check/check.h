/* SPDX-License-Identifier: MIT */
/* The command pindown check. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include "device.h"

/*
 * Runs the command, and returns its exit status. The pindown command passes NULL for open_named,
 * and then --device executes the helper pindown-check-verbs. That helper passes the function that
 * opens an RDMA device by name.
 */
int check_run(int argc, char **argv, device_open_fn *open_named);

#endif
