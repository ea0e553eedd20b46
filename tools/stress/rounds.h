/* SPDX-License-Identifier: MIT */
#ifndef STRESS_ROUNDS_H
#define STRESS_ROUNDS_H

#include "settings.h"

/* Runs the clients, and a server unless told where one is. Returns the exit status. */
int rounds_run(const struct settings *settings);

#endif
