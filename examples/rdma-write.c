/* SPDX-License-Identifier: MIT */
/*
 * RDMA writes straight from malloc'd buffers. Nothing tells the cache about free(), and the peer
 * still gets the right bytes when the next buffer has the same address and other pages.
 *
 * Usage: rdma-write [DEVICE]
 */
#include "loopback.h" /* stands in for your own connection set-up */

#include <pindown/verbs.h>

#include <err.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 256 << 10, BUFFERS = 4, WRITES_EACH = 5 };

static void write_to_peer(struct pindown_cache *cache, struct loopback_end *end, const char *buffer,
                          const struct ibv_mr *target)
{
    struct pindown_ref *ref;
    if (pindown_get(cache, buffer, SIZE, 0, &ref) != 0) /* 0: the local device only reads */
        errx(1, "%s", pindown_last_error());
    const uint32_t lkey = pindown_verbs_mr(ref)->lkey;
    if (loopback_transfer(end, IBV_WR_RDMA_WRITE, buffer, lkey, target->addr, target->rkey, SIZE) !=
        0)
        errx(1, "%s", loopback_error());
    pindown_put(ref); /* only after the completion */
}

int main(int argc, char **argv)
{
    /* Makes each free() below give its pages back, which is the hard case for a cache. */
    mallopt(M_MMAP_THRESHOLD, SIZE);

    struct loopback loop;
    if (loopback_open(argc > 1 ? argv[1] : NULL, &loop) != 0)
        errx(1, "%s", loopback_error());
    static char at_peer[SIZE];
    struct ibv_mr *const target =
        ibv_reg_mr(loop.far.pd, at_peer, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!target)
        err(1, "ibv_reg_mr");

    struct pindown_cache *cache;
    if (pindown_verbs_open(loop.near.pd, NULL, NULL, &cache) != 0)
        errx(1, "%s", pindown_last_error());

    for (int i = 0; i < BUFFERS; i++) {
        char *const buffer = malloc(SIZE);
        if (!buffer)
            err(1, "malloc");
        for (int j = 0; j < WRITES_EACH; j++) {
            memset(buffer, 1 + i * WRITES_EACH + j, SIZE);
            write_to_peer(cache, &loop.near, buffer, target);
            if (memcmp(at_peer, buffer, SIZE) != 0)
                errx(1, "the peer got the wrong bytes");
        }
        free(buffer);
    }

    struct pindown_stats stats = {.size = sizeof stats};
    if (pindown_stats(cache, &stats) != 0 || pindown_close(cache) != 0)
        errx(1, "%s", pindown_last_error());
    printf("%d writes arrived intact: %" PRIu64 " registrations, %" PRIu64 " hits\n",
           BUFFERS * WRITES_EACH, stats.pins, stats.hits);
    ibv_dereg_mr(target);
    loopback_close(&loop);
    return 0;
}
