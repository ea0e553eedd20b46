/* SPDX-License-Identifier: MIT */
/* Tests that the staging memory grows with the need, stays within its bounds, and goes back. */
#include "fixture.h"

#include "chunks.h"
#include "netns.h"

#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHUNK_KIB = WIRE_CHUNK >> 10, SLACK_CHUNKS = 8 };

static long chunks_held(const struct process *server, struct resources first)
{
    return (fixture_resources(server).memory_kib - first.memory_kib) / CHUNK_KIB;
}

static void await_chunks(const struct process *server, struct resources first, long least)
{
    while (chunks_held(server, first) < least - SLACK_CHUNKS)
        usleep(10000);
}

/*
 * The peer polls only while the server is stopped, to get its requests out. So each request that
 * the server starts keeps its chunk.
 */
static void flood(struct peer *peer, const struct process *server)
{
    CHECK(kill(server->pid, SIGSTOP) == 0 && waitpid(server->pid, NULL, WUNTRACED) == server->pid);
    for (size_t i = 0; i < 2 * WIRE_WINDOW; i++)
        peer_send(peer, (struct wire_message){WIRE_READ, .length = WIRE_CHUNK});
    pindown_fabric_poll(peer->fabric, 0, 20, NULL);
    kill(server->pid, SIGCONT);
}

static void check_copy(const struct process *server)
{
    EXPECT(fixture_run("read", server, ARGS("copy")), 0, NULL);
    CHECK(fixture_holds("copy", fixture_pattern(0, DISK_SIZE), DISK_SIZE));
}

TEST(stalled_clients_take_bounded_memory_and_starve_nobody)
{
    enum { PEERS = 8 };
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peers[PEERS] = {0};
    for (size_t i = 0; i < PEERS; i++)
        peer_open(&peers[i], &server);
    const struct resources first = fixture_resources(&server);

    flood(&peers[0], &server);
    await_chunks(&server, first, WIRE_WINDOW);
    usleep(300000);
    CHECK_OP(chunks_held(&server, first), <=, WIRE_WINDOW + SLACK_CHUNKS);

    for (size_t i = 1; i < PEERS; i++)
        flood(&peers[i], &server);
    await_chunks(&server, first, CHUNKS_MAX_LIMIT - WIRE_WINDOW);
    check_copy(&server);
    CHECK_OP(chunks_held(&server, first), <=, CHUNKS_MAX_LIMIT + PEERS + SLACK_CHUNKS);

    for (size_t i = 0; i < PEERS; i++)
        pindown_fabric_close(peers[i].fabric);
    fixture_await_resources(&server, first);
    fixture_stop(&server);
}

TEST(a_client_leaves_half_of_the_chunks_and_they_are_used_again)
{
    enum { LIMIT = 8 };
    struct pindown_pool *pool;
    struct chunks chunks;
    struct borrower first = {0}, second = {0};
    void *held[LIMIT], *chunk;
    CHECK_OK(pindown_pool_open(NULL, &pool));
    chunks_init(&chunks, pool, NULL, LIMIT);
    for (size_t i = 0; chunks_borrow(&chunks, &first, &held[i]) == 0; i++)
        *(char *)held[i] = 1;
    while (chunks_borrow(&chunks, &second, &chunk) == 0)
        continue;
    CHECK(first.held == LIMIT / 2 && second.held == LIMIT / 4);
    for (size_t i = 0; i < LIMIT / 2; i++)
        chunks_give_back(&chunks, &first, held[i]);
    while (chunks_borrow(&chunks, &second, &chunk) == 0)
        CHECK_EQ(*(const char *)chunk, 1); /* a new mapping would be zero */
    CHECK_EQ(second.held, LIMIT / 2);
    pindown_pool_close(pool);
}

/* The server takes a chunk for each request under way, so its memory shows the client's window. */
TEST(long_link_gets_a_large_window)
{
    fixture_begin();
    const char *const refusal = netns_link_with_delay(60);
    if (refusal)
        test_skip("%s", refusal);
    CHECK(truncate("disk", (off_t)1 << 36) == 0);
    struct process server = {0}, reader = {.prepare = fixture_go_to_client_side};
    fixture_serve(&server, "disk", ARGS("--listen", NETNS_SERVER_ADDRESS ":0"));
    EXPECT(fixture_run("read", &server, ARGS("--length", "1")), 0, NULL);
    const struct resources first = fixture_resources(&server);
    fixture_client(&reader, "read", &server, ARGS("/dev/null"));
    await_chunks(&server, first, WIRE_WINDOW);
}

static void limit_locked_memory(void)
{
    const struct rlimit limit = {48 << 20, 48 << 20};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
        (geteuid() == 0 && prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK) != 0))
        _exit(126);
}

/* This limit leaves room for 8 chunks at each end, and the file has 11. */
TEST(verbs_keeps_within_a_lock_limit_and_registers_each_chunk_once)
{
    enum { REQUESTS = 32, ROOM = 8 };
    if (!fixture_verbs_address())
        test_skip("tcp locks no memory");
    fixture_begin();
    struct process server = {.prepare = limit_locked_memory}, reader = server, stat = {0};
    fixture_serve(&server, "disk", ARGS("--timeout", "1200"));
    fixture_client(&reader, "read", &server, ARGS("copy"));
    EXPECT(&reader, 0, NULL);
    CHECK(fixture_holds("copy", fixture_pattern(0, DISK_SIZE), DISK_SIZE));

    struct peer peer = {0};
    peer_open(&peer, &server);
    for (size_t i = 0; i < REQUESTS; i++)
        peer_send(&peer, (struct wire_message){WIRE_READ, .length = WIRE_CHUNK});
    for (size_t i = 0; i < REQUESTS; i++)
        EXPECT_REPLY(&peer, WIRE_DONE, NULL);
    char pid[16];
    snprintf(pid, sizeof pid, "%d", (int)server.pid);
    fixture_spawn(&stat, ARGS("stat", pid, "--json"));
    EXPECT(&stat, 0, NULL);
    const char *const misses = strstr(fixture_load(stat.out_path, NULL), "\"misses\":");
    CHECK(misses);
    const long registrations = strtol(strchr(misses, ':') + 1, NULL, 10);
    printf("    %ld registrations\n", registrations);
    /* Each session may have had its own chunks, and the endpoint has some buffers too. */
    CHECK_OP(registrations, <=, 2 * ROOM + 4);
    pindown_fabric_close(peer.fabric);
    fixture_stop(&server);
}
