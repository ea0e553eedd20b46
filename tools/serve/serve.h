/* SPDX-License-Identifier: MIT */
/* The command pindown serve. */
#ifndef SERVE_SERVE_H
#define SERVE_SERVE_H

#include "options.h"

/* Returns an exit status. */
int serve_command(const struct options *options);

#endif
