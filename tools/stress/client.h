/* SPDX-License-Identifier: MIT */
/* One client of pindown stress. */
#ifndef STRESS_CLIENT_H
#define STRESS_CLIENT_H

#include "settings.h"
#include "tally.h"

/* Runs the script, and then ends the calling process: with 0, or with 1 and a message. */
_Noreturn void client_run(const struct settings *settings, const char *server, const char *name,
                          struct tally *tally);

#endif
