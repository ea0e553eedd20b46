/* SPDX-License-Identifier: MIT */
/* The settings that the command line of pindown stress gives. */
#ifndef STRESS_SETTINGS_H
#define STRESS_SETTINGS_H

#include "control.h"

enum { MAX_CLIENTS = 512, MAX_THREADS = 1024 };

struct settings {
    const char *file;
    struct script script;
    const char *listen, *connect, *provider; /* or NULL */
    uint64_t clients, threads, rounds, timeout_s;
    bool server_only;
};

#endif
