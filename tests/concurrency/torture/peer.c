/* SPDX-License-Identifier: MIT */
/* Implements peer.h. */
#include "peer.h"

#include "support/harness.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum method { PUNCH, REMOVE, TRUNCATE, STOP };

struct order {
    off_t offset, len;
    long method;
};

static off_t bytes(unsigned pages)
{
    return (off_t)pages * getpagesize();
}

static void carry_out(const struct peer *peer, struct order order)
{
    const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (order.method == PUNCH)
        CHECK_EQ(fallocate(peer->file, mode, order.offset, order.len), 0);
    else if (order.method == REMOVE)
        CHECK_EQ(madvise(peer->pages + order.offset, (size_t)order.len, MADV_REMOVE), 0);
    else
        CHECK(ftruncate(peer->file, order.offset) == 0 &&
              ftruncate(peer->file, bytes(PEER_BUFFERS * BUFFER_PAGES)) == 0);
}

void peer_start(struct peer *peer)
{
    int ends[2];
    const off_t size = bytes(PEER_BUFFERS * BUFFER_PAGES);
    *peer = (struct peer){.file = memfd_create("torture", 0), .lock = PTHREAD_MUTEX_INITIALIZER};
    CHECK(ftruncate(peer->file, size) == 0 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    peer->pages = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, peer->file, 0);
    CHECK(peer->pages != MAP_FAILED && (peer->pid = fork()) >= 0);
    peer->socket = ends[peer->pid == 0];
    close(ends[peer->pid != 0]);
    if (peer->pid)
        return;
    for (struct order order;
         read(peer->socket, &order, sizeof order) > 0 && order.method != STOP;) {
        carry_out(peer, order);
        CHECK_EQ(write(peer->socket, "", 1), 1);
    }
    _exit(EXIT_SUCCESS);
}

void peer_stop(struct peer *peer)
{
    int status;
    CHECK(write(peer->socket, &(struct order){.method = STOP}, sizeof(struct order)) > 0);
    CHECK(waitpid(peer->pid, &status, 0) == peer->pid && status == 0);
    CHECK(close(peer->socket) == 0 && close(peer->file) == 0);
}

bool peer_release(struct peer *peer, const char *buffer, struct rng *rng)
{
    const unsigned first = random_below(rng, BUFFER_PAGES);
    const bool is_last = buffer - peer->pages == bytes((PEER_BUFFERS - 1) * BUFFER_PAGES);
    const struct order order = {buffer - peer->pages + bytes(first),
                                bytes(1 + random_below(rng, BUFFER_PAGES - first)),
                                random_below(rng, is_last ? STOP : TRUNCATE)};
    if (random_below(rng, 4) == 0) {
        carry_out(peer, order);
        return false;
    }
    char done;
    pthread_mutex_lock(&peer->lock);
    CHECK(write(peer->socket, &order, sizeof order) > 0 && read(peer->socket, &done, 1) == 1);
    pthread_mutex_unlock(&peer->lock);
    return true;
}
