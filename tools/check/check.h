/* SPDX-License-Identifier: MIT */
/* The command pindown check. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include "device.h"

/*
 * The whole command. "pindown" passes NULL, and hands --device to the helper pindown-check-verbs,
 * which passes the function that opens a device by name.
 */
int check_run(int argc, char **argv, device_open_fn *open_named);

#endif
