/* SPDX-License-Identifier: MIT */
/* Scattered blocks, as a KV cache moves them, against one transfer of as many bytes. */
#include "samples.h"
#include "workload.h"

#include <err.h>
#include <pindown/fabric.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* The blocks fill half of the slots, at both ends. */
enum { BLOCKS = 1000, BLOCK = 16 << 10, SLOTS = 2 * BLOCKS, TOTAL = BLOCKS * BLOCK };
enum { MAX_ROUNDS = 999, LIMIT_MS = 60000 };
enum method { WHOLE, VECTOR, EACH, METHODS };

static const char *const names[METHODS] = {"one transfer", "one vector", "a call for each"};

static struct pindown_fabric *initiator;
static struct pindown_remote *remote;
static struct pindown_block blocks[BLOCKS], whole;
static char *local, *target;

static int must(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
    return result;
}

static void *serve(void *fabric)
{
    for (;;)
        must(pindown_fabric_poll(fabric, 0, -1, NULL));
    return NULL;
}

static void set_up(void)
{
    struct pindown_fabric *server = NULL;
    struct pindown_region *region = NULL;
    struct pindown_fabric_info info = {.size = sizeof info};
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    uint64_t peer = 0;
    local = workload_map((size_t)SLOTS * BLOCK);
    target = workload_map((size_t)SLOTS * BLOCK);
    must(pindown_fabric_open(NULL, &server));
    must(pindown_fabric_open(NULL, &initiator));
    must(pindown_fabric_describe(server, &info));
    must(pindown_region_expose(server, target, (size_t)SLOTS * BLOCK,
                               PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE, &region));
    if (pthread_create(&(pthread_t){0}, NULL, serve, server) != 0)
        errx(EXIT_FAILURE, "cannot start a thread");
    pindown_region_descriptor(region, descriptor);
    must(pindown_fabric_connect(initiator, info.address.text, LIMIT_MS, &peer));
    must(pindown_remote_open(initiator, peer, descriptor, sizeof descriptor, &remote));
    /* A step that has no factor in common with SLOTS comes to no slot twice. */
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = (struct pindown_block){i * 773 % SLOTS * BLOCK,
                                           local + i * 1291 % SLOTS * BLOCK, BLOCK};
    whole = (struct pindown_block){0, local, TOTAL};
}

/* Gives the nanoseconds until the bytes are at the other end. */
static double run(enum method method, bool writing, char mark)
{
    const struct pindown_block *const list = method == WHOLE ? &whole : blocks;
    const size_t count = method == WHOLE ? 1 : BLOCKS, per_call = method == EACH ? 1 : count;
    for (size_t i = 0; i < count; i++) {
        memset(list[i].buf, writing ? mark : 0, list[i].len);
        memset(target + list[i].offset, writing ? 0 : mark, list[i].len);
    }
    const double start = now_ns();
    for (size_t i = 0; i < count; i += per_call)
        must((writing ? pindown_remote_writev : pindown_remote_readv)(remote, list + i, per_call,
                                                                      -1, NULL));
    if (writing)
        must(pindown_remote_flush(remote, 0, 1, PINDOWN_FLUSH_VISIBLE, -1, NULL));
    for (size_t pending = count / per_call + writing; pending;) {
        struct pindown_completion done = {0};
        pending -= (size_t)must(pindown_fabric_poll(initiator, 1, -1, &done));
        if (done.error)
            errx(EXIT_FAILURE, "%s", done.why);
    }
    const double ns = now_ns() - start;
    for (size_t i = 0; i < count; i++)
        if (memcmp(list[i].buf, target + list[i].offset, list[i].len) != 0)
            errx(EXIT_FAILURE, "block %zu is wrong", i);
    return ns;
}

int main(int argc, char **argv)
{
    if (argc != 1 && (argc != 3 || strcmp(argv[1], "--rounds") != 0))
        errx(2, "usage: bench-blocks [--rounds N]");
    const size_t rounds = argc == 3 ? workload_number("--rounds", argv[2], 1, MAX_ROUNDS) : 51;
    set_up();
    printf("%d blocks of %d KiB, to and from a region of memory, over tcp on loopback\n", BLOCKS,
           BLOCK >> 10);
    for (int writing = 0; writing < 2; writing++) {
        double ns[METHODS][MAX_ROUNDS];
        for (size_t round = 0; round < rounds; round++)
            for (enum method method = 0; method < METHODS; method++)
                ns[method][round] = run(method, writing, (char)(1 + round % 100));
        const double best = workload_median(ns[WHOLE], rounds);
        for (enum method method = 0; method < METHODS; method++) {
            const double median = workload_median(ns[method], rounds);
            printf("%-6s %-16s %7.2f ms %6.0f MB/s %4.0f%%\n", writing ? "write" : "read",
                   names[method], median / 1e6, TOTAL / median * 1e3, 100 * best / median);
        }
    }
    return EXIT_SUCCESS;
}
