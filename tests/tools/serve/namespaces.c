/* SPDX-License-Identifier: MIT */
/*
 * Tests addresses other than loopback, on a link that joins two network namespaces and nothing
 * else.
 */
#include "fixture.h"

#include "files.h"
#include "netns.h"
#include "secret.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

TEST(default_address_is_loopback)
{
    fixture_begin();
    fixture_link();
    struct process server = {0}, second = {0}, client = {.prepare = fixture_go_to_client_side};
    fixture_spawn(&server, ARGS("serve", "disk"));
    fixture_await_listening(&server);
    CHECK(strcmp(server.address, "127.0.0.1:7464") == 0);
    fixture_spawn(&second, ARGS("serve", "disk"));
    fixture_spawn(&client, ARGS("read", "192.0.2.1:7464", "--timeout", "1"));
    EXPECT(&second, 1, "choose another port");
    EXPECT(&client, 1, "is 'pindown serve' running there");
    fixture_stop(&server);
}

TEST(other_addresses_need_a_secret)
{
    static const char *const addresses[] = {"192.0.2.1:7464", "0.0.0.0:7464", "[::]:7464",
                                            "[::ffff:192.0.2.1]:7464",
                                            "fi_sockaddr_in://192.0.2.1:7464"};
    enum { COUNT = sizeof addresses / sizeof *addresses };
    fixture_begin();
    fixture_link();
    struct process servers[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++)
        fixture_spawn(&servers[i], ARGS("serve", "disk", "--listen", addresses[i]));
    for (size_t i = 0; i < COUNT; i++)
        EXPECT(&servers[i], 2, "needs --secret-file");
}

TEST(the_ipv6_wildcard_says_that_it_answers_only_ipv6)
{
    static const char note[] = "answers only IPv6; for IPv4 clients use --listen 0.0.0.0:";
    fixture_begin();
    fixture_link();
    if (access("/proc/net/if_inet6", F_OK) != 0)
        test_skip("this machine has no IPv6");
    struct process server = {0}, stress = {0};
    fixture_spawn(&stress, ARGS("stress", "--server", "--listen", "[::]:7471"));
    fixture_serve(&server, "disk", ARGS("--listen", "[::]:7464"));
    CHECK(strstr(fixture_load(server.err_path, NULL), note));
    strcpy(server.address, "[::1]:7464");
    EXPECT(fixture_run("read", &server, ARGS("-n", "1")), 0, NULL);
    strcpy(server.address, "127.0.0.1:7464");
    EXPECT(fixture_run("read", &server, ARGS("--timeout", "1")), 1, "no answer");
    fixture_stop(&server);

    while (fixture_running(&stress) && !*fixture_load(stress.out_path, NULL))
        usleep(1000);
    if (strstr(fixture_load(stress.err_path, NULL), "not part of this installation"))
        test_skip("pindown stress is not built");
    kill(stress.pid, SIGINT);
    EXPECT(&stress, 0, note);
}

static const char *const listen_addresses[] = {"192.0.2.1:7464", "0.0.0.0:7464", NULL};

TEST_EACH(secret_is_proved_but_never_sent, listen_addresses)
{
    static const char payload[] = "the payload, which is not encrypted";
    static char traffic[1 << 20];
    fixture_begin();
    fixture_link();
    const int tap = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(ETH_P_ALL));
    if (tap < 0)
        test_skip("no packet sockets: %s", strerror(errno));
    struct process server = {0}, client = {.prepare = fixture_go_to_client_side};
    fixture_serve(&server, "disk", ARGS("--listen", listen_addresses[variant]));
    snprintf(server.address, sizeof server.address, "%s", listen_addresses[0]);
    fixture_save("data", payload, sizeof payload);
    fixture_client(&client, "write", &server, ARGS("data"));
    EXPECT(&client, 0, NULL);
    CHECK(strcmp(fixture_load("disk", NULL), payload) == 0);
    fixture_stop(&server);

    size_t len = 0;
    for (ssize_t got; (got = read(tap, traffic + len, sizeof traffic - len)) > 0;)
        len += (size_t)got;
    struct secret secret;
    CHECK_OK(secret_load("secret", &secret));
    CHECK(memmem(traffic, len, payload, sizeof payload) && memmem(traffic, len, "PDSV\0\1\1", 7));
    CHECK(!memmem(traffic, len, FIXTURE_SECRET, SECRET_MIN));
    CHECK(!memmem(traffic, len, &secret.key, sizeof secret.key));
}

static void end_write(int input, const unsigned char *data)
{
    files_write(input, data + WIRE_CHUNK, DISK_SIZE - WIRE_CHUNK);
    close(input);
}

/* Cuts the link while the bytes of an endless read flow over it. */
static void cut_under_a_reader(const struct process *server)
{
    static unsigned char bytes[WIRE_CHUNK];
    int ends[2];
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    struct process reader = {.out = ends[1], .prepare = fixture_go_to_client_side};
    fixture_client(&reader, "read", server, ARGS("--timeout", "3"));
    CHECK_EQ(files_read(ends[0], bytes, sizeof bytes), sizeof bytes);
    if (fork() == 0) {
        while (files_read(ends[0], bytes, sizeof bytes) > 0)
            continue;
        _exit(0);
    }
    CHECK(netns_run(NETNS_CLIENT, "ip link set %s down", NETNS_DEVICE));
    EXPECT(&reader, 1, "connection to the server is lost");
}

TEST(cut_link_fails_only_the_clients_behind_it)
{
    fixture_begin();
    fixture_link();
    CHECK(truncate("disk", (off_t)1 << 36) == 0);
    struct process server = {0}, local = {0}, far = {.prepare = fixture_go_to_client_side},
                   again = far;
    fixture_serve(&server, "disk", ARGS("--listen", "192.0.2.1:0", "--timeout", "3"));
    const unsigned char *const kept = fixture_pattern(1, DISK_SIZE),
                               *lost = fixture_pattern(2, DISK_SIZE);
    const int local_input = fixture_begin_write(&local, &server, kept, NULL);
    const struct resources first = fixture_resources(&server);
    const int far_input = fixture_begin_write(&far, &server, lost, ARGS("--timeout", "3"));
    cut_under_a_reader(&server);
    end_write(far_input, lost);
    EXPECT(&far, 1, "none is known to be durable");
    fixture_await_log(&server, "dropped: the peer has been silent");
    end_write(local_input, kept);
    EXPECT(&local, 0, NULL);
    CHECK(!memcmp(fixture_load("disk", NULL) + WIRE_CHUNK, kept + WIRE_CHUNK,
                  DISK_SIZE - WIRE_CHUNK));

    CHECK(netns_run(NETNS_CLIENT, "ip link set %s up", NETNS_DEVICE));
    fixture_save("data", lost, DISK_SIZE);
    fixture_client(&again, "write", &server, ARGS("data"));
    EXPECT(&again, 0, NULL);
    CHECK(!memcmp(fixture_load("disk", NULL), lost, DISK_SIZE));
    fixture_await_resources(&server, first);
    fixture_stop(&server);
}
