/* SPDX-License-Identifier: MIT */
/* The commands pindown write and pindown read. */
#ifndef SERVE_COPY_H
#define SERVE_COPY_H

#include "options.h"

/* Both return an exit status. */
int write_command(const struct options *options);
int read_command(const struct options *options);

#endif
