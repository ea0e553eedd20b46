/* SPDX-License-Identifier: MIT */
/* Measures a server's memory, pinned memory and descriptors, to find leaks. */
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long status_kib(const struct process *server, const char *field)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/status", (int)server->pid);
    const char *const line = strstr(fixture_load(path, NULL), field);
    CHECK(line);
    return strtol(line + strlen(field), NULL, 10);
}

static size_t descriptors(const struct process *server)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)server->pid);
    return fixture_count_entries(path);
}

struct resources fixture_resources(const struct process *server)
{
    return (struct resources){status_kib(server, "RssAnon:"), status_kib(server, "VmPin:"),
                              descriptors(server)};
}

/* A leak would be 2 MiB and a socket for each client. */
void fixture_await_resources(const struct process *server, struct resources first)
{
    enum { SLACK_KIB = 3 << 10, TRIES = 400 };
    for (int tries = 0;; tries++) {
        const struct resources now = fixture_resources(server);
        if (now.memory_kib <= first.memory_kib + SLACK_KIB && now.pinned_kib <= first.pinned_kib &&
            now.descriptors <= first.descriptors) {
            printf("    the server holds %ld KiB, has %ld KiB pinned, and %zu descriptors\n",
                   now.memory_kib, now.pinned_kib, now.descriptors);
            return;
        }
        if (tries == TRIES)
            FAIL("KiB in use %ld to %ld, KiB pinned %ld to %ld, descriptors %zu to %zu",
                 first.memory_kib, now.memory_kib, first.pinned_kib, now.pinned_kib,
                 first.descriptors, now.descriptors);
        usleep(100000);
    }
}
