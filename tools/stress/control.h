/* SPDX-License-Identifier: MIT */
/* Control files: an optional comment in quotes, then a JSON array of steps. */
#ifndef STRESS_CONTROL_H
#define STRESS_CONTROL_H

#include "wire.h"

/* jansson needs up to 80 times the size of its text, so it never gets more than one short step. */
enum { MAX_CONTROL_SIZE = 16 << 20, MAX_STEP_SIZE = 64 << 10 };
enum { MAX_COUNT = 1000000000, MAX_SLEEP_MS = 3600000 };

enum action { DO_NOTHING, DO_HELLO, DO_GOODBYE, DO_REQUEST, DO_RESPONSE, DO_SLEEP, DO_EXIT };

struct step {
    const char *name;
    enum action action;
    enum kind kind; /* of a request or a response */
    uint64_t size, offset, ms, count;
    size_t line;
};

struct script {
    struct step *steps; /* to be freed */
    size_t count;
};

struct mistake {
    size_t line;
    char text[256]; /* may quote the file */
};

/* A script that this accepts never waits for a response that it has not requested. */
bool control_parse(const char *text, size_t len, struct script *script, struct mistake *mistake);

#endif
