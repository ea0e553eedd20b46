/* SPDX-License-Identifier: MIT */
/* Runs rounds of client processes against a server. */
#ifndef STRESS_ROUNDS_H
#define STRESS_ROUNDS_H

#include "settings.h"

/* Starts a server too, unless --connect names one. Returns the exit status. */
int rounds_run(const struct settings *settings);

#endif
