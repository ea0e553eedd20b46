/* SPDX-License-Identifier: MIT */
/* Network set-up that the server and its clients share. */
#ifndef SERVE_NETWORK_H
#define SERVE_NETWORK_H

#include "options.h"

#include <pindown/fabric.h>

/* Resolves the command line's address. Returns an exit status, and prints any error. */
int network_resolve(const struct options *options, struct pindown_address *address);

/* Opens the endpoint, adding to its settings those of the command line. 0 or a negative errno. */
int network_open(const struct options *options, struct pindown_fabric_options settings,
                 struct pindown_fabric **fabric);

/* How many chunks the endpoint can afford: "most", or fewer if verbs has to lock them. */
unsigned network_chunk_limit(struct pindown_fabric *fabric, unsigned most);

/* The endpoint's address, and its provider by the name that --provider takes. */
struct pindown_fabric_info network_describe(struct pindown_fabric *fabric);

#endif
