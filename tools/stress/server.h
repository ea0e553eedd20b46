/* SPDX-License-Identifier: MIT */
/*
 * The server: one thread takes completions, and the others work on requests. A process can have
 * only one.
 */
#ifndef STRESS_SERVER_H
#define STRESS_SERVER_H

#include "settings.h"
#include "tally.h"

struct server_report {
    struct pindown_address address;
    char provider[32];
    uint64_t answered;  /* with no error */
    uint64_t failed;    /* answered with an error */
    uint64_t cut_short; /* the client left first */
    uint64_t refused;   /* malformed, oversized or out of turn */
    uint64_t wrong;     /* reads that gave a wrong byte */
    uint64_t clients;   /* still there */
    uint64_t pins_left; /* not counting the endpoint's own; a leak only if no client is left */
    uint64_t resident;  /* bytes */
    struct cache_counts cache;
};

/* Serves until the process ends. Returns CLI_OK, or CLI_FAILED with a message printed. */
int server_start(const struct settings *settings);

/* Waits until no client is left, or for timeout_s. Then it empties the cache, and reports. */
void server_settle(uint64_t timeout_s, struct server_report *report);

#endif
