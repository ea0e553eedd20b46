/* SPDX-License-Identifier: MIT */
/* Provides a memfd, and a second process that releases its pages when it is told to. */
#ifndef TESTS_TORTURE_PEER_H
#define TESTS_TORTURE_PEER_H

#include "buffer.h"

#include <pthread.h>
#include <sys/types.h>

/* The file has PEER_BUFFERS buffers. A truncation empties the last of them. */
enum { PEER_BUFFERS = 3 };

struct peer {
    char *pages;
    int file, socket;
    pid_t pid;
    pthread_mutex_t lock;
};

void peer_start(struct peer *peer);
void peer_stop(struct peer *peer);
/* Releases pages of one buffer, and waits for that. Returns false if this process did it itself. */
bool peer_release(struct peer *peer, const char *buffer, struct rng *rng);

#endif
