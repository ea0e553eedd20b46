/* SPDX-License-Identifier: MIT */
/* The secret that a server and its clients share. */
#ifndef SERVE_SECRET_H
#define SERVE_SECRET_H

#include "wire.h"

#include <stdbool.h>

enum { SECRET_MIN = 16, SECRET_MAX = 4096, SECRET_ENDINGS = 3 };

/* The reason that a server of any release gives to a client with another secret. */
#define SECRET_MISMATCH "the secret does not match the server's"

/* Without a secret the keys are all zeros, so the protocol is the same either way. */
struct secret {
    bool given, several_lines, utf16;
    struct wire_key key; /* of the text as it is, which is all that release 1.0 knows */
    struct wire_key converted[SECRET_ENDINGS]; /* with LF, CRLF and CR ending every line */
};

struct secret_nonces {
    unsigned char client[WIRE_NONCE], server[WIRE_NONCE];
};

/* path may be NULL. Returns 0 or a negative errno, with pindown_last_error() set. */
int secret_load(const char *path, struct secret *secret);

/*
 * For a server: the session key that signed a client's first token, whichever line endings its copy
 * of the secret has. If none did, it is a key under which wire_authentic() fails.
 */
struct wire_key secret_find_key(const struct secret *secret, const struct secret_nonces *nonces,
                                const unsigned char *message, size_t len);

/* For a client: if the last error is SECRET_MISMATCH, adds the likely cause. Returns error. */
int secret_explain(const struct secret *secret, int error);

#endif
