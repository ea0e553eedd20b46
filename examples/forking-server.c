/* SPDX-License-Identifier: MIT */
/*
 * A server that lets a client write each request into a buffer, and forks a worker to handle it.
 * After ibv_fork_init() a child lacks every registered page. The buffers come from a pool, so those
 * pages hold nothing else, and the worker's heap is whole.
 *
 * Usage: forking-server [DEVICE]
 */
#include "loopback.h" /* stands in for your own connection set-up */

#include <pindown/pool.h>
#include <pindown/verbs.h>

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REQUEST_SIZE = 256, REQUESTS = 3 };

static void check(int result)
{
    if (result != 0)
        errx(1, "%s", pindown_last_error());
}

/* The other side, which knows nothing of pindown. */
static void client_writes(struct loopback_end *client, int number, void *remote, uint32_t rkey)
{
    char text[REQUEST_SIZE] = "";
    snprintf(text, sizeof text, "request %d", number);
    struct ibv_mr *const mr = ibv_reg_mr(client->pd, text, sizeof text, 0);
    if (!mr)
        err(1, "ibv_reg_mr");
    if (loopback_transfer(client, IBV_WR_RDMA_WRITE, text, mr->lkey, remote, rkey, sizeof text) !=
        0)
        errx(1, "%s", loopback_error());
    ibv_dereg_mr(mr);
}

static void handle_in_worker(const char *buffer)
{
    /* The buffer itself will be missing from the child, so it gets a copy. */
    char *const request = strndup(buffer, REQUEST_SIZE);
    const pid_t worker = request ? fork() : -1;
    if (worker < 0)
        err(1, "cannot start a worker");
    if (worker == 0)
        _exit(dprintf(STDOUT_FILENO, "a worker handled \"%s\"\n", request) < 0);
    free(request);
    int status;
    if (waitpid(worker, &status, 0) != worker || status != 0)
        errx(1, "the worker failed");
}

int main(int argc, char **argv)
{
    if (ibv_fork_init() != 0) /* before the cache is opened */
        errx(1, "ibv_fork_init failed");
    struct loopback loop;
    if (loopback_open(argc > 1 ? argv[1] : NULL, &loop) != 0)
        errx(1, "%s", loopback_error());

    /* One key opens a whole slab, so a real server has a pool for each client. */
    const struct pindown_pool_options options = {
        .size = sizeof options,
        .access = PINDOWN_REMOTE_WRITE,
        .keep_bytes = 1 << 20, /* stay registered between requests */
    };
    struct pindown_pool *pool;
    struct pindown_cache *cache;
    check(pindown_pool_open(&options, &pool));
    check(pindown_verbs_open(loop.near.pd, NULL, NULL, &cache));

    for (int i = 1; i <= REQUESTS; i++) {
        void *buffer;
        struct pindown_ref *ref;
        check(pindown_pool_alloc(pool, REQUEST_SIZE, &buffer));
        check(pindown_get(cache, buffer, REQUEST_SIZE, PINDOWN_REMOTE_WRITE, &ref));
        client_writes(&loop.far, i, buffer, pindown_verbs_mr(ref)->rkey);
        handle_in_worker(buffer);
        pindown_put(ref);
        check(pindown_pool_free(pool, buffer));
    }

    struct pindown_stats stats = {.size = sizeof stats};
    check(pindown_stats(cache, &stats));
    printf("%d requests, %" PRIu64 " registration(s)\n", REQUESTS, stats.pins);
    check(pindown_close(cache));
    pindown_pool_close(pool);
    loopback_close(&loop);
    return 0;
}
