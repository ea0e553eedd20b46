/* SPDX-License-Identifier: MIT */
/* The secret that a server and its clients share. */
#ifndef SERVE_SECRET_H
#define SERVE_SECRET_H

#include "wire.h"

#include <stdbool.h>

enum { SECRET_MIN = 16, SECRET_MAX = 4096 };

/* Without a secret the key is all zeros, so the protocol is the same either way. */
struct secret {
    bool given;
    struct wire_key key;
};

/* path may be NULL. Returns 0 or a negative errno, with pindown_last_error() set. */
int secret_load(const char *path, struct secret *secret);

#endif
