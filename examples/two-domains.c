/* SPDX-License-Identifier: MIT */
/*
 * One buffer on two protection domains, as a program with two NICs has. Each domain has a cache of
 * its own and gives keys of its own. When the buffer's pages are replaced, both caches notice.
 *
 * Usage: two-domains [DEVICE]
 */
#include "loopback.h" /* stands in for your own connection set-up */

#include <pindown/verbs.h>

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE = 64 << 10, RAILS = 2, ROUNDS = 4 };

struct rail {
    struct loopback loop;
    struct pindown_cache *cache;
    struct ibv_mr *target;
    char at_peer[SIZE];
};

static void open_rail(struct rail *rail, const char *device)
{
    if (loopback_open(device, &rail->loop) != 0)
        errx(1, "%s", loopback_error());
    rail->target = ibv_reg_mr(rail->loop.far.pd, rail->at_peer, SIZE,
                              IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!rail->target)
        err(1, "ibv_reg_mr");
    if (pindown_verbs_open(rail->loop.near.pd, NULL, NULL, &rail->cache) != 0)
        errx(1, "%s", pindown_last_error());
}

static void write_to_peer(struct rail *rail, const char *buffer)
{
    struct pindown_ref *ref;
    if (pindown_get(rail->cache, buffer, SIZE, 0, &ref) != 0)
        errx(1, "%s", pindown_last_error());
    if (loopback_transfer(&rail->loop.near, IBV_WR_RDMA_WRITE, buffer, pindown_verbs_mr(ref)->lkey,
                          rail->at_peer, rail->target->rkey, SIZE) != 0)
        errx(1, "%s", loopback_error());
    pindown_put(ref);
    if (memcmp(rail->at_peer, buffer, SIZE) != 0)
        errx(1, "the peer got the wrong bytes");
}

static void close_rail(struct rail *rail, int number)
{
    struct pindown_stats stats = {.size = sizeof stats};
    if (pindown_stats(rail->cache, &stats) != 0 || pindown_close(rail->cache) != 0)
        errx(1, "%s", pindown_last_error());
    printf("domain %d: %" PRIu64 " registrations, %" PRIu64 " hits\n", number, stats.pins,
           stats.hits);
    ibv_dereg_mr(rail->target);
    loopback_close(&rail->loop);
}

int main(int argc, char **argv)
{
    static struct rail rails[RAILS];
    for (int i = 0; i < RAILS; i++)
        open_rail(&rails[i], argc > 1 ? argv[1] : NULL);
    char *const buffer =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        err(1, "mmap");

    for (int round = 0; round < ROUNDS; round++) {
        if (round == ROUNDS / 2 && madvise(buffer, SIZE, MADV_DONTNEED) != 0) /* new pages */
            err(1, "madvise");
        memset(buffer, 'a' + round, SIZE);
        for (int i = 0; i < RAILS; i++)
            write_to_peer(&rails[i], buffer);
    }

    munmap(buffer, SIZE);
    for (int i = 0; i < RAILS; i++)
        close_rail(&rails[i], i);
    return 0;
}
