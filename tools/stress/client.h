/* SPDX-License-Identifier: MIT */
#ifndef STRESS_CLIENT_H
#define STRESS_CLIENT_H

#include "settings.h"
#include "tally.h"

/* Follows the script in a process of its own, which it ends: with 0, or with 1 and a message. */
_Noreturn void client_run(const struct settings *settings, const char *server, const char *name,
                          struct tally *tally);

#endif
