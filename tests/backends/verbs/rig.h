/* SPDX-License-Identifier: MIT */
/* A verbs cache on the near end of a real connection, and a peer with one registered buffer. */
#ifndef TESTS_VERBS_RIG_H
#define TESTS_VERBS_RIG_H

#include "loopback.h"
#include "support/harness.h"

#include <pindown/verbs.h>

#include <stdbool.h>

enum { PEER_SIZE = 64 << 10 };

struct rig {
    struct loopback loop;
    struct pindown_cache *cache;
    char *peer;
    struct ibv_mr *peer_mr;
};

/* Skips the test without a device. The first leaves the cache to the caller. */
struct rig rig_connect(void);
struct rig rig_open(void);

/* Also checks that the domain has no region left. */
void rig_close(struct rig *rig);

/* Get, store new bytes, write them to the peer, put. Returns whether they arrived. */
bool rig_send(struct rig *rig, void *addr, size_t len);

/* The peer's attempt on eight bytes. After a refusal the connection is made anew. */
int rig_peer_tries(struct rig *rig, enum ibv_wr_opcode opcode, const void *addr, uint32_t rkey);

struct pindown_stats rig_stats(const struct rig *rig);
struct pindown_verbs_info rig_info(const struct rig *rig);
char *map_bytes(size_t len);

#endif
