/* SPDX-License-Identifier: MIT */
/* Tests that --timeout measures silence: a chunk may take longer than that, but a stop may not. */
#include "fixture.h"

#include "netns.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CLIENTS = 40 };

/* The queue holds 200 ms, and drops what comes on top of that. */
static void limit_rate(const char *rate)
{
    for (enum netns_side side = 0; side < NETNS_SIDES; side++)
        if (!netns_run(side, "tc qdisc replace dev %s root tbf rate %s burst 4k latency 200ms",
                       NETNS_DEVICE, rate))
            test_skip("tc cannot limit a link's rate");
}

static void serve_behind_slow_link(struct process *server, const char *rate, const char *timeout)
{
    fixture_begin();
    fixture_link();
    limit_rate(rate);
    fixture_serve(server, "disk", ARGS("--listen", NETNS_SERVER_ADDRESS ":0", timeout));
}

/* Each client has a range of its own. Even ones write it, and odd ones read it. */
static void copy_both_ways(const struct process *server, size_t count, size_t len,
                           const char *timeout)
{
    const unsigned char *const expected = fixture_pattern(1, count * len);
    const unsigned char *const data = fixture_pattern(2, len);
    fixture_save("disk", expected, count * len);
    fixture_save("data", data, len);
    struct process clients[MAX_CLIENTS];
    for (size_t i = 0; i < count; i++) {
        char offset[32], length[32];
        snprintf(offset, sizeof offset, "--offset=%zu", i * len);
        snprintf(length, sizeof length, "--length=%zu", len);
        clients[i] = (struct process){.prepare = fixture_go_to_client_side};
        fixture_client(&clients[i], i % 2 ? "read" : "write", server,
                       ARGS(i % 2 ? "-" : "data", offset, length, timeout));
    }
    for (size_t i = 0; i < count; i++) {
        EXPECT(&clients[i], 0, NULL);
        CHECK(i % 2 ? fixture_holds(clients[i].out_path, expected + i * len, len)
                    : memcmp(fixture_load("disk", NULL) + i * len, data, len) == 0);
    }
    CHECK(fixture_holds(server->err_path, "", 0));
}

/* The time limit is the default, since TCP can hold up one of so many for several seconds. */
TEST(clients_that_share_a_slow_link_all_succeed)
{
    struct process server = {0};
    serve_behind_slow_link(&server, "10mbit", "--timeout=60");
    copy_both_ways(&server, MAX_CLIENTS, 256 << 10, "--timeout=60");
    fixture_stop(&server);
}

/* Each client needs 5 s for its one request. */
TEST(very_slow_link_is_not_silent)
{
    struct process server = {0};
    serve_behind_slow_link(&server, "256kbit", "--timeout=3");
    copy_both_ways(&server, 2, 144 << 10, "--timeout=3");
    fixture_stop(&server);
}

/* Returns once the first chunk is in the file. */
static void begin_write(struct process *writer, const struct process *server)
{
    fixture_save("data", fixture_pattern(1, DISK_SIZE), DISK_SIZE);
    const char first = *fixture_load("disk", NULL);
    *writer = (struct process){.prepare = fixture_go_to_client_side};
    fixture_client(writer, "write", server, ARGS("data"));
    while (*fixture_load("disk", NULL) == first)
        usleep(10000);
}

/* What was sent for the earlier rate must not be so large that it now looks like silence. */
TEST(link_that_slows_down_is_not_silent)
{
    struct process server = {0}, writer;
    serve_behind_slow_link(&server, "10mbit", "--timeout=3");
    begin_write(&writer, &server);
    sleep(2);
    limit_rate("256kbit");
    sleep(4);
    limit_rate("100mbit");
    EXPECT(&writer, 0, NULL);
    CHECK(fixture_holds("disk", fixture_pattern(1, DISK_SIZE), DISK_SIZE));
    fixture_stop(&server);
}

TEST(stopped_client_is_dropped_and_the_log_says_why)
{
    struct process server = {0}, writer;
    serve_behind_slow_link(&server, "10mbit", "--timeout=2");
    begin_write(&writer, &server);
    kill(writer.pid, SIGSTOP);
    const char *const log = fixture_await_log(&server, "dropped: the peer has been silent");
    CHECK(strstr(log, NETNS_CLIENT_ADDRESS) && strchr(log, '\n')[1] == '\0');
    kill(writer.pid, SIGCONT);
    EXPECT(&writer, 1, "none is known to be durable");
    fixture_stop(&server);
}
