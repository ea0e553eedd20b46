/* SPDX-License-Identifier: MIT */
/*
 * Network namespaces that reach nothing else, for tests and benchmarks. They need root or user
 * namespaces, and iproute2. A call that can be refused returns NULL, or the reason to skip.
 */
#ifndef TESTS_NETNS_H
#define TESTS_NETNS_H

#include <stdbool.h>

#define NETNS_SERVER_ADDRESS "192.0.2.1"
#define NETNS_CLIENT_ADDRESS "192.0.2.2"
#define NETNS_DEVICE "wire" /* the link has this name on both sides */

enum netns_side { NETNS_SERVER, NETNS_CLIENT, NETNS_SIDES };

/* Moves this process into a new namespace, which has only loopback. */
const char *netns_isolate(void);

/*
 * These make two namespaces with a link between them, and leave this process on the server's side.
 * The first is a veth pair. The second is a child process that holds each packet for half the round
 * trip, and ends with its parent: not every kernel has netem.
 */
const char *netns_link(void);
const char *netns_link_with_delay(unsigned round_trip_ms);

/* Moves this thread to one side of the link. */
void netns_enter(enum netns_side side);

/* Runs a command such as ip or tc on one side, and returns to the server's. True if it succeeds. */
bool netns_run(enum netns_side side, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
