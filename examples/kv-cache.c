/* SPDX-License-Identifier: MIT */
/*
 * A paged KV cache in a memfd that two processes share, served over two devices. The worker
 * computes pages, and gives their memory back by punching holes. The server has the memfd as one
 * arena, from which a peer on each device reads pages by RDMA. Nobody tells the server of the
 * holes.
 *
 * Usage: kv-cache [DEVICE [DEVICE]]
 */
#include "loopback.h" /* stands in for your own connection set-up */

#include <pindown/verbs.h>

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 16 << 10, PAGES = 64, SEQUENCE = 8, DEVICES = 2, REQUESTS = 12, EVICT_AT = 6 };

struct peer {
    struct loopback loop;
    uint32_t rkey; /* what the server has told it */
    struct ibv_mr *inbox_mr;
    char inbox[PAGE];
};

static struct peer peers[DEVICES];
static char *pool;
static int key_changes;

static void need(int error)
{
    if (error)
        errx(1, "%s", pindown_last_error());
}

/* A sequence's pages are scattered over the pool. */
static char *page_of(int request, int index)
{
    return pool + (size_t)(request * 5 + index * 7) % PAGES * PAGE;
}

static _Noreturn void work(int file, int socket)
{
    for (int request; read(socket, &request, sizeof request) > 0;) {
        if (request == EVICT_AT && fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                                             (off_t)PAGES * PAGE) != 0)
            err(1, "fallocate");
        for (int i = 0; i < SEQUENCE; i++)
            memset(page_of(request, i), 1 + request * SEQUENCE + i, PAGE);
        if (write(socket, &request, sizeof request) < 0)
            err(1, "write");
    }
    _exit(0);
}

static pid_t start_worker(int *socket)
{
    int ends[2];
    const int file = memfd_create("kv-cache", 0);
    if (ftruncate(file, (off_t)PAGES * PAGE) != 0 || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
        err(1, "cannot make the pool");
    pool = mmap(NULL, (size_t)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    const pid_t worker = pool == MAP_FAILED ? -1 : fork();
    if (worker < 0)
        err(1, "cannot start the worker");
    *socket = ends[worker == 0];
    close(ends[worker != 0]);
    if (worker == 0)
        work(file, *socket);
    return worker;
}

static struct ibv_pd *connect_peer(struct peer *peer, const char *device)
{
    if (loopback_open(device, &peer->loop) != 0)
        errx(1, "%s", loopback_error());
    peer->inbox_mr = ibv_reg_mr(peer->loop.far.pd, peer->inbox, PAGE, IBV_ACCESS_LOCAL_WRITE);
    if (!peer->inbox_mr)
        err(1, "ibv_reg_mr");
    return peer->loop.near.pd;
}

static void tell_peers(void *changes, const struct pindown_ref *ref)
{
    for (unsigned device = 0; device < DEVICES; device++) {
        const struct pindown_ref *view;
        need(pindown_ref_on(ref, device, &view));
        peers[device].rkey = pindown_verbs_mr(view)->rkey;
    }
    if (changes)
        ++*(int *)changes;
}

/* The references keep the pages and the key in place until the peers have read them. */
static void serve(struct pindown_cache *cache, int request)
{
    struct iovec pages[SEQUENCE];
    struct pindown_piece pieces[SEQUENCE];
    size_t count = SEQUENCE;
    for (int i = 0; i < SEQUENCE; i++)
        pages[i] = (struct iovec){page_of(request, i), PAGE};
    need(pindown_get_list(cache, pages, SEQUENCE, PINDOWN_REMOTE_READ, 0, pieces, &count));
    for (size_t i = 0; i < count; i++) {
        struct peer *const peer = &peers[i % DEVICES];
        if (loopback_transfer(&peer->loop.far, IBV_WR_RDMA_READ, peer->inbox, peer->inbox_mr->lkey,
                              pieces[i].addr, peer->rkey, PAGE) != 0)
            errx(1, "%s", loopback_error());
        if (memcmp(peer->inbox, pieces[i].addr, PAGE) != 0)
            errx(1, "a peer has read stale bytes");
    }
    pindown_put_list(pieces, count);
}

static struct pindown_cache *open_pool(struct ibv_pd *const *pds)
{
    const struct pindown_request whole = {sizeof whole, pool, (size_t)PAGES * PAGE,
                                          PINDOWN_REMOTE_READ, 0};
    struct pindown_cache *cache;
    struct pindown_arena *arena;
    struct pindown_ref *ref;
    need(pindown_verbs_open_many(pds, DEVICES, NULL, NULL, &cache));
    need(pindown_arena_add(cache, &whole, &arena));
    need(pindown_arena_notify(arena, tell_peers, &key_changes));
    /* A lookup fails if the arena could not be cached, and so has no key that lasts. */
    need(pindown_get_ex(cache,
                        &(struct pindown_request){sizeof whole, pool, whole.len, whole.access,
                                                  PINDOWN_REQUEST_LOOKUP},
                        &ref));
    tell_peers(NULL, ref);
    pindown_put(ref);
    return cache;
}

int main(int argc, char **argv)
{
    int socket;
    const pid_t worker = start_worker(&socket);
    struct ibv_pd *pds[DEVICES];
    for (int i = 0; i < DEVICES; i++)
        pds[i] = connect_peer(&peers[i], i + 1 < argc ? argv[i + 1] : argc > 1 ? argv[1] : NULL);
    struct pindown_cache *const cache = open_pool(pds);

    for (int request = 0, done; request < REQUESTS; request++) {
        if (write(socket, &request, sizeof request) < 0 || read(socket, &done, sizeof done) <= 0)
            errx(1, "the worker has gone");
        serve(cache, request);
    }

    struct pindown_stats stats = {.size = sizeof stats};
    need(pindown_stats(cache, &stats));
    need(pindown_close(cache));
    printf("%d pages served over %d devices: %" PRIu64 " registrations, %d change of keys\n",
           REQUESTS * SEQUENCE, DEVICES, stats.pins, key_changes);
    for (int i = 0; i < DEVICES; i++) {
        ibv_dereg_mr(peers[i].inbox_mr);
        loopback_close(&peers[i].loop);
    }
    close(socket);
    return waitpid(worker, NULL, 0) != worker;
}
