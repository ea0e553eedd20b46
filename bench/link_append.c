/* SPDX-License-Identifier: MIT */
/* Durable appends to a file region, as docs/transfers.md shows them. */
#include "link.h"
#include "samples.h"

#include <err.h>
#include <fcntl.h>
#include <pindown/fabric.h>
#include <stdio.h>
#include <stdlib.h>

enum { LIMIT_MS = 60000, CALLS_PER_APPEND = 4 };

static int must(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
    return result;
}

pid_t region_serve(const struct route *route)
{
    const pid_t server = process_fork_server();
    if (server)
        return server;
    const struct pindown_fabric_options options = {
        .size = sizeof options, .listen = route->address, .flags = PINDOWN_FABRIC_PEER_EVENTS};
    struct pindown_fabric *fabric = NULL;
    struct pindown_region *region = NULL;
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    must(pindown_fabric_open(&options, &fabric));
    must(pindown_region_expose_file(fabric, open(SERVED_FILE, O_RDWR | O_CLOEXEC), 0, 0,
                                    PINDOWN_REMOTE_WRITE, PINDOWN_REGION_PERSISTENT, &region));
    pindown_region_descriptor(region, descriptor);
    puts(route->address);
    fflush(stdout);
    for (;;) {
        struct pindown_completion event;
        if (must(pindown_fabric_poll(fabric, 1, -1, &event)) && event.kind == PINDOWN_PEER_JOINED)
            must(pindown_fabric_inject(fabric, event.peer, descriptor, sizeof descriptor));
    }
}

static void append(struct pindown_fabric *fabric, struct pindown_remote *log, uint64_t end,
                   const char *record)
{
    must(pindown_remote_write(log, end, record, RECORD_SIZE, -1, NULL));
    must(pindown_remote_flush(log, end, RECORD_SIZE, PINDOWN_FLUSH_PERSISTENT, -1, NULL));
    must(pindown_remote_commit(log, 0, end + RECORD_SIZE, -1, NULL));
    must(pindown_remote_flush(log, 0, 8, PINDOWN_FLUSH_PERSISTENT, -1, NULL));
    for (int pending = CALLS_PER_APPEND; pending;) {
        struct pindown_completion done = {0};
        pending -= must(pindown_fabric_poll(fabric, 1, -1, &done));
        if (done.error)
            errx(EXIT_FAILURE, "an append failed: %s", done.why);
    }
}

void region_append(const struct route *route, const char *records, size_t count, double *ns)
{
    const struct pindown_fabric_options options = {.size = sizeof options,
                                                   .toward = route->address};
    struct pindown_fabric *fabric = NULL;
    struct pindown_remote *log = NULL;
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    uint64_t server = 0;
    must(pindown_fabric_open(&options, &fabric));
    must(pindown_fabric_connect(fabric, route->address, LIMIT_MS, &server));
    must(pindown_fabric_recv_wait(fabric, server, descriptor, sizeof descriptor, LIMIT_MS, NULL));
    must(pindown_remote_open(fabric, server, descriptor, sizeof descriptor, &log));
    for (size_t i = 0; i < count; i++) {
        const double start = now_ns();
        append(fabric, log, LOG_START + i * RECORD_SIZE, records + i * RECORD_SIZE);
        ns[i] = now_ns() - start;
    }
    must(pindown_fabric_close(fabric));
}
