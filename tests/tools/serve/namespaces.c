/* SPDX-License-Identifier: MIT */
/*
 * Tests addresses other than loopback, on a link that joins two network namespaces and nothing
 * else.
 */
#include "fixture.h"

#include "files.h"
#include "secret.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int server_side, client_side;

static int ip(const char *arguments)
{
    char command[256];
    snprintf(command, sizeof command, "PATH=$PATH:/usr/sbin:/sbin ip %s", arguments);
    return system(command);
}

static bool put(const char *path, const char *text)
{
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    const int error = files_write(fd, text, strlen(text));
    close(fd);
    return !error;
}

static void isolate(void)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", getuid());
    snprintf(group, sizeof group, "0 %u 1", getgid());
    if (unshare(CLONE_NEWNET) != 0 &&
        (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0 || !put("/proc/self/uid_map", user) ||
         !put("/proc/self/setgroups", "deny") || !put("/proc/self/gid_map", group)))
        test_skip("cannot make a network namespace: %s", strerror(errno));
    if (ip("link set lo up") != 0)
        test_skip("cannot run ip, from iproute2");
}

/* Leaves this process on the server's side. */
static void make_link(void)
{
    isolate();
    server_side = open("/proc/self/ns/net", O_RDONLY);
    CHECK(unshare(CLONE_NEWNET) == 0);
    client_side = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    char add[96];
    snprintf(add, sizeof add, "link add near type veth peer name far netns /proc/self/fd/%d",
             server_side);
    if (ip(add) != 0)
        test_skip("cannot make a veth pair");
    CHECK(!ip("link set lo up") && !ip("address add 192.0.2.2/24 dev near"));
    CHECK(!ip("link set near up") && setns(server_side, CLONE_NEWNET) == 0);
    CHECK(!ip("address add 192.0.2.1/24 dev far") && !ip("link set far up"));
}

static void go_to_client_side(void)
{
    if (setns(client_side, CLONE_NEWNET) != 0)
        _exit(126);
}

static void ip_on_client_side(const char *arguments)
{
    go_to_client_side();
    CHECK(!ip(arguments) && setns(server_side, CLONE_NEWNET) == 0);
}

TEST(default_address_is_loopback)
{
    fixture_begin();
    make_link();
    struct process server = {0}, second = {0}, client = {.prepare = go_to_client_side};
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
    make_link();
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
    isolate();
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
    make_link();
    const int tap = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(ETH_P_ALL));
    if (tap < 0)
        test_skip("no packet sockets: %s", strerror(errno));
    struct process server = {0}, client = {.prepare = go_to_client_side};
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
    struct process reader = {.out = ends[1], .prepare = go_to_client_side};
    fixture_client(&reader, "read", server, ARGS("--timeout", "3"));
    CHECK_EQ(files_read(ends[0], bytes, sizeof bytes), sizeof bytes);
    if (fork() == 0) {
        while (files_read(ends[0], bytes, sizeof bytes) > 0)
            continue;
        _exit(0);
    }
    ip_on_client_side("link set near down");
    EXPECT(&reader, 1, "connection to the server is lost");
}

TEST(cut_link_fails_only_the_clients_behind_it)
{
    fixture_begin();
    make_link();
    CHECK(truncate("disk", (off_t)1 << 36) == 0);
    struct process server = {0}, local = {0}, far = {.prepare = go_to_client_side}, again = far;
    fixture_serve(&server, "disk", ARGS("--listen", "192.0.2.1:0", "--timeout", "3"));
    const unsigned char *const kept = fixture_pattern(1, DISK_SIZE),
                               *lost = fixture_pattern(2, DISK_SIZE);
    const int local_input = fixture_begin_write(&local, &server, kept, NULL);
    const struct resources first = fixture_resources(&server);
    const int far_input = fixture_begin_write(&far, &server, lost, ARGS("--timeout", "3"));
    cut_under_a_reader(&server);
    end_write(far_input, lost);
    EXPECT(&far, 1, "none is known to be durable");
    end_write(local_input, kept);
    EXPECT(&local, 0, NULL);
    CHECK(!memcmp(fixture_load("disk", NULL) + WIRE_CHUNK, kept + WIRE_CHUNK,
                  DISK_SIZE - WIRE_CHUNK));

    ip_on_client_side("link set near up");
    fixture_save("data", lost, DISK_SIZE);
    fixture_client(&again, "write", &server, ARGS("data"));
    EXPECT(&again, 0, NULL);
    CHECK(!memcmp(fixture_load("disk", NULL), lost, DISK_SIZE));
    fixture_await_resources(&server, first);
    fixture_stop(&server);
}
