/* SPDX-License-Identifier: MIT */
/* Tests clients and servers that are killed, stopped or slow in mid-transfer. */
#include "fixture.h"

#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* The file is sparse, and so large that no copy of it ends during a test. */
static void serve_endless_file(struct process *server, const char *const *args)
{
    CHECK(truncate("disk", (off_t)1 << 36) == 0);
    fixture_serve(server, "disk", args);
}

/*
 * Returns the pipe of the reader's output, once it has data. The reader then stalls with its window
 * full.
 */
static int begin_read(struct process *reader, const struct process *server, const char *const *args)
{
    int ends[2];
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    *reader = (struct process){.out = ends[1]};
    fixture_client(reader, "read", server, args);
    CHECK(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) == 1);
    return ends[0];
}

/*
 * Each client is killed just after it has asked for more chunks, while the server is moving them.
 */
static void kill_clients(const struct process *server, size_t count, uint64_t *random)
{
    static unsigned char bytes[6 * WIRE_CHUNK];
    struct process clients[8] = {0};
    int pipes[8];
    for (size_t i = 0; i < count; i += 2) {
        pipes[i] = fixture_pipe_into(&clients[i]);
        fixture_client(&clients[i], "write", server, ARGS("--offset", "8M"));
    }
    for (size_t i = 1; i < count; i += 2)
        pipes[i] = begin_read(&clients[i], server, NULL);
    for (size_t i = 0; i < count; i++) {
        const size_t len = (1 + test_random(random) % 6) * WIRE_CHUNK;
        if (i % 2)
            CHECK_EQ(files_read(pipes[i], bytes, len), len);
        else
            CHECK_EQ(files_write(pipes[i], bytes, len), 0);
        usleep(test_random(random) % 500);
        kill(clients[i].pid, SIGKILL);
        EXPECT(&clients[i], 128 + SIGKILL, NULL);
        close(pipes[i]);
    }
}

static void check_still_serves(const struct process *server, unsigned seed)
{
    const unsigned char *const data = fixture_pattern(seed, DISK_SIZE);
    fixture_save("data", data, DISK_SIZE);
    EXPECT(fixture_run("write", server, ARGS("data")), 0, NULL);
    CHECK(memcmp(fixture_load("disk", NULL), data, DISK_SIZE) == 0);
}

TEST_FOR(killed_clients_leave_nothing_behind, 120)
{
    uint64_t random = 1;
    fixture_begin();
    struct process server = {0};
    serve_endless_file(&server, ARGS("--timeout", "10"));
    check_still_serves(&server, 1); /* the provider makes its buffers at first use */
    const struct resources first = fixture_resources(&server);
    kill_clients(&server, fixture_verbs_address() ? 4 : 8, &random);
    check_still_serves(&server, 2);
    fixture_await_resources(&server, first);
    fixture_stop(&server);
}

TEST(many_sessions_leave_nothing_behind)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    struct resources first = {0};
    for (int session = 0; session < 600; session++) { /* more than both of the server's limits */
        if (session % 2) {
            peer_greet(&peer, &server);
            continue;
        }
        peer_open(&peer, &server);
        peer_send(&peer, (struct wire_message){WIRE_READ, .length = WIRE_CHUNK});
        EXPECT_REPLY(&peer, WIRE_DONE, NULL);
        if (session == 0)
            first = fixture_resources(&server);
    }
    pindown_fabric_close(peer.fabric);
    fixture_await_resources(&server, first);
    fixture_stop(&server);
}

/* The peer has a full window of transfers under way, and never polls to let them finish. */
TEST(stalled_client_holds_up_nobody)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", ARGS("--timeout", "86400"));
    struct peer peer = {0};
    peer_open(&peer, &server);
    for (size_t i = 0; i < 2 * WIRE_WINDOW; i++) {
        unsigned char bytes[WIRE_MAX];
        const struct wire_message request = {WIRE_READ, .length = WIRE_CHUNK};
        CHECK_OK(
            pindown_fabric_inject(peer.fabric, peer.id, bytes, peer_encode(&peer, request, bytes)));
    }
    check_still_serves(&server, 1);
    pindown_fabric_close(peer.fabric);
    fixture_stop(&server);
}

/* A read with a key that the server's NIC does not know breaks the connection. */
static void break_connection(const struct peer *peer)
{
    struct pindown_remote *remote;
    CHECK_OK(
        pindown_remote_open(peer->fabric, peer->id, peer->descriptor, WIRE_DESCRIPTOR, &remote));
    CHECK_EQ(pindown_remote_read(remote, 0, &(char){0}, 1, -1, PINDOWN_BLOCK), -EIO);
    pindown_remote_close(remote);
}

TEST(transfer_is_repeated_after_a_broken_connection)
{
    enum { PARTS = 4, PART = WIRE_CHUNK / PARTS };
    if (!fixture_verbs_address())
        test_skip("over tcp the library repeats transfers itself");
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", ARGS("--timeout", "1200"));
    struct peer peer = {0};
    peer_open(&peer, &server);
    for (unsigned round = 0; round < 4; round++) {
        const enum wire_kind kind = round % 2 ? WIRE_WRITE : WIRE_READ;
        memcpy(peer.staging, fixture_pattern(round + 1, WIRE_CHUNK), WIRE_CHUNK);
        for (uint64_t at = 0; at < WIRE_CHUNK; at += PART)
            peer_send(&peer, (struct wire_message){kind, .offset = at, PART, .staging = at});
        break_connection(&peer);
        for (size_t i = 0; i < PARTS; i++)
            EXPECT_REPLY(&peer, WIRE_DONE, NULL);
        CHECK(memcmp(fixture_load("disk", NULL), peer.staging, WIRE_CHUNK) == 0);
    }
    pindown_fabric_close(peer.fabric);
    fixture_stop(&server);
}

TEST(busy_server_stops_cleanly)
{
    static unsigned char bytes[4 * WIRE_CHUNK];
    fixture_begin();
    struct process server = {0}, reader;
    serve_endless_file(&server, NULL);
    const int output = begin_read(&reader, &server, NULL);
    CHECK_EQ(files_read(output, bytes, sizeof bytes), sizeof bytes);
    kill(server.pid, SIGTERM);
    while (files_read(output, bytes, sizeof bytes) > 0)
        continue;
    EXPECT(&server, 0, "");
    EXPECT(&reader, 1, "connection to the server is lost");
}

TEST(slow_consumer_is_not_a_silent_client)
{
    fixture_begin();
    struct process server = {0}, reader;
    fixture_serve(&server, "disk", ARGS("--timeout", "2"));
    const int output = begin_read(&reader, &server, NULL);
    sleep(3);
    unsigned char *const copy = fixture_pattern(1, DISK_SIZE + 1);
    CHECK_EQ(files_read(output, copy, DISK_SIZE + 1), DISK_SIZE);
    EXPECT(&reader, 0, NULL);
    CHECK(fixture_holds("disk", copy, DISK_SIZE));
    fixture_stop(&server);
}

static const char *const fates[] = {"killed", "stopped", NULL};

TEST_EACH(client_reports_a_lost_server, fates)
{
    static const int signals[] = {SIGKILL, SIGSTOP};
    static unsigned char bytes[WIRE_CHUNK];
    fixture_begin();
    struct process server = {0}, reader, writer = {0};
    serve_endless_file(&server, NULL);
    const int input = fixture_begin_write(&writer, &server, bytes, ARGS("--timeout", "3"));
    const int output = begin_read(&reader, &server, ARGS("--timeout", "3"));
    kill(server.pid, signals[variant]);
    close(input);
    while (files_read(output, bytes, sizeof bytes) > 0)
        continue;
    EXPECT(&reader, 1, "connection to the server is lost");
    EXPECT(&writer, 1, "none is known to be durable");
}
