/* SPDX-License-Identifier: MIT */
/* A verbs cache on the near end of a real connection, and a peer with one registered buffer. */
#ifndef TESTS_VERBS_FIXTURE_H
#define TESTS_VERBS_FIXTURE_H

#include "loopback.h"
#include "support/harness.h"

#include <pindown/verbs.h>

#include <stdbool.h>

enum { PEER_SIZE = 64 << 10 };

struct fixture {
    struct loopback loop;
    struct pindown_cache *cache;
    char *peer;
    struct ibv_mr *peer_mr;
};

/* Both skip the test without a device. fixture_connect() leaves opening the cache to the caller. */
struct fixture fixture_connect(void);
struct fixture fixture_open(void);

/* Also checks that the domain has no region left. */
void fixture_close(struct fixture *fixture);

/*
 * Gets the range, stores new bytes, writes them to the peer, and puts. Returns whether they
 * arrived.
 */
bool fixture_send(struct fixture *fixture, void *addr, size_t len);

/*
 * Has the peer try an operation on eight bytes, and returns its error. A refusal breaks the
 * connection, which this then makes anew.
 */
int fixture_peer_tries(struct fixture *fixture, enum ibv_wr_opcode opcode, const void *addr,
                       uint32_t rkey);

struct pindown_stats fixture_stats(const struct fixture *fixture);
struct pindown_verbs_info fixture_info(const struct fixture *fixture);
char *map_bytes(size_t len);

#endif
