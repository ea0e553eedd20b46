/* SPDX-License-Identifier: MIT */
/* Tests opening, connecting, waiting on and closing endpoints. */
#include "pair.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TEST(bad_options_are_named)
{
    struct pindown_fabric *const first = open_endpoint(default_options()), *fabric = NULL;
    const struct pindown_address taken = info_of(first).address;
    struct pindown_fabric_options options = default_options();
    options.listen = taken.text;
    CHECK_FAILS(pindown_fabric_open(&options, &fabric), -EADDRINUSE, taken.text);
    options.listen = "7000";
    CHECK_FAILS(pindown_fabric_open(&options, &fabric), -EINVAL, "port is missing");
    options = default_options();
    options.provider = "udp";
    CHECK_FAILS(pindown_fabric_open(&options, &fabric), -EINVAL, "\"udp\"");
    options.provider = on_verbs() ? "tcp" : "verbs";
    CHECK_FAILS(pindown_fabric_open(&options, &fabric), -ENODEV, "FI_PROVIDER");
    options.flags = 2;
    CHECK_FAILS(pindown_fabric_open(&options, &fabric), -E2BIG, "flags");
    CHECK(fabric == NULL);
    CHECK_OK(pindown_fabric_close(first));
}

static const char *const listen_forms[] = {"localhost:0", "0.0.0.0:0", "[::1]:0", NULL};

TEST_EACH(a_client_finds_its_own_address, listen_forms)
{
    if (on_verbs())
        test_skip("these addresses are tcp's");
    enter_own_network();
    struct pindown_fabric_options options = {.size = sizeof options,
                                             .listen = listen_forms[variant]};
    struct pair p;
    const int error = pindown_fabric_open(&options, &p.b);
    if (variant == 2 && (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT))
        test_skip("this machine has no IPv6");
    CHECK_OK(error);
    char address[PINDOWN_ADDRESS_SIZE];
    snprintf(address, sizeof address, variant == 2 ? "[::1]:%u" : "fi_sockaddr_in://127.0.0.1:%u",
             info_of(p.b).address.port);
    p.a = open_endpoint((struct pindown_fabric_options){.size = sizeof options, .toward = address});
    pump_start(&p.pump_a, p.a);
    pump_start(&p.pump_b, p.b);
    CHECK_OK(pindown_fabric_connect(p.a, address, LONG_MS, &p.to_b));
    CHECK_OK(pindown_fabric_inject(p.a, p.to_b, NULL, 0));
    struct pindown_completion got;
    struct pindown_address sender;
    CHECK_OK(pindown_fabric_recv_wait(p.b, PINDOWN_ANY_PEER, NULL, 0, LONG_MS, &got));
    CHECK_OK(pindown_fabric_peer_address(p.b, got.peer, &sender));
    CHECK(strcmp(sender.text, info_of(p.a).address.text) == 0 && sender.loopback);
    CHECK_FAILS(pindown_fabric_connect(p.a, variant == 2 ? "127.0.0.1:1" : "[::1]:1", 0, &p.to_b),
                -ENETUNREACH, "toward");
    options.listen = "203.0.113.7:0";
    CHECK_FAILS(pindown_fabric_open(&options, &p.b), -EADDRNOTAVAIL, "of this machine");
    pair_close(&p);
}

TEST(a_connect_times_out_or_is_refused_and_then_works)
{
    struct pindown_fabric_options options = default_options();
    options.max_peers = 1;
    struct pair p = {.a = open_endpoint(default_options()), .b = open_endpoint(options)};
    const struct pindown_address address = info_of(p.b).address;
    uint64_t peer = 0;
    CHECK_FAILS(pindown_fabric_connect(p.a, address.text, 30, &peer), -ETIMEDOUT, address.text);
    pump_start(&p.pump_a, p.a);
    pump_start(&p.pump_b, p.b);
    pair_connect(&p);
    CHECK_FAILS(pindown_fabric_connect(p.a, address.text, LONG_MS, &peer), -ECONNREFUSED, "room");
    CHECK_EQ(pindown_fabric_connect(p.b, info_of(p.a).address.text, LONG_MS, &peer), -EMFILE);
    CHECK_OK(pindown_fabric_disconnect(p.b, p.to_a));
    pair_connect(&p);
    CHECK_EQ(peer, 0);
    pair_close(&p);
}

TEST(messages_outlive_a_sender_that_closes)
{
    enum { COUNT = 600 };
    struct pindown_fabric_options options = default_options();
    options.flags = PINDOWN_FABRIC_PEER_EVENTS;
    struct pair p;
    pair_open(&p, options);
    const struct pindown_completion joined = next_completion(p.b);
    CHECK(joined.kind == PINDOWN_PEER_JOINED && joined.peer == p.to_a);
    pump_stop(&p.pump_a);
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(pindown_fabric_inject(p.a, p.to_b, &i, sizeof i));
    CHECK_OK(pindown_fabric_recv_tagged(p.b, p.to_a, 1, 0, NULL, 0, -1, NULL));
    CHECK_OK(pindown_fabric_close(p.a));
    CHECK_EQ(next_completion(p.b).error, -ECONNRESET);
    const struct pindown_completion left = next_completion(p.b);
    CHECK(left.kind == PINDOWN_PEER_LEFT && left.peer == p.to_a && left.error == 0);
    for (int i = 0, got = -1; i < COUNT - 1; i++) {
        CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, &got, sizeof got, 0, NULL));
        CHECK_EQ(got, i);
    }
    CHECK(info_of(p.b).bytes_waiting > 0);
    CHECK_OK(pindown_fabric_disconnect(p.b, p.to_a));
    CHECK_EQ(info_of(p.b).bytes_waiting, 0);
    CHECK_EQ(pindown_fabric_inject(p.b, p.to_a, NULL, 0), -ENOTCONN);
    pump_stop(&p.pump_b);
    CHECK_OK(pindown_fabric_close(p.b));
}

TEST(a_close_tells_of_messages_that_were_not_confirmed)
{
    struct pair p;
    pair_open(&p, impatient_options());
    pump_stop(&p.pump_a);
    pump_stop(&p.pump_b);
    CHECK_OK(pindown_fabric_send(p.a, p.to_b, "x", 1, LONG_MS, PINDOWN_BLOCK));
    CHECK_FAILS(pindown_fabric_close(p.a), -ETIMEDOUT, "confirm");
    CHECK_OK(pindown_fabric_close(p.b));
}

TEST_FOR(messages_pushed_out_by_later_senders_fail_a_receive, 120)
{
    enum { SENDERS = 19, EACH = 60 };
    static unsigned char message[PINDOWN_MAX_INJECT];
    if (on_verbs())
        test_skip("it is the same for every provider");
    struct pair p;
    uint64_t senders[SENDERS];
    pair_open(&p, default_options());
    for (int i = 0; i < SENDERS; i++) {
        senders[i] = p.to_a;
        for (message[0] = 0; message[0] < EACH; message[0]++)
            CHECK_OK(pindown_fabric_inject(p.a, p.to_b, message, sizeof message));
        CHECK_OK(pindown_fabric_inject_tagged(p.a, p.to_b, 1, NULL, 0));
        CHECK_OK(pindown_fabric_recv_tagged_wait(p.b, p.to_a, 1, 0, NULL, 0, LONG_MS, NULL));
        CHECK_OK(pindown_fabric_disconnect(p.a, p.to_b));
        CHECK_OP(pindown_fabric_recv_tagged_wait(p.b, p.to_a, 1, 0, NULL, 0, -1, NULL), <, 0);
        pair_connect(&p);
    }
    CHECK_OP(info_of(p.b).bytes_waiting, <=, 16 * MIB);
    for (int i = 0; i < SENDERS; i++) {
        for (int k = 0; k < (i < 2 ? 1 : EACH); k++) {
            CHECK_EQ(pindown_fabric_recv_wait(p.b, senders[i], message, sizeof message, 0, NULL),
                     i < 2 ? -ECONNRESET : 0);
            CHECK(i < 2 || message[0] == k);
        }
    }
    CHECK_EQ(info_of(p.b).bytes_waiting, 0);
    pair_close(&p);
}

static struct pindown_completion from_own_loop(struct pindown_fabric *fabric, int *wakeups)
{
    struct pollfd readable = {.fd = pindown_fabric_fd(fabric), .events = POLLIN};
    struct pindown_completion completion;
    while (pindown_fabric_poll(fabric, 1, 0, &completion) == 0) {
        CHECK_EQ(poll(&readable, 1, -1), 1);
        ++*wakeups;
    }
    return completion;
}

TEST(the_descriptor_drives_transfers_and_time_limits_and_rests_between)
{
    struct pair p;
    pair_open(&p, default_options());
    pump_stop(&p.pump_b);
    unsigned char *const from = make_buffer(MIB, 1), *const to = make_buffer(MIB, 0);
    int wakeups = 0;
    CHECK_OK(pindown_fabric_recv(p.b, p.to_a, to, MIB, -1, NULL));
    CHECK_OK(pindown_fabric_send(p.a, p.to_b, from, MIB, -1, NULL));
    CHECK(from_own_loop(p.b, &wakeups).error == 0 && holds(to, MIB, 1));
    CHECK_EQ(next_completion(p.a).error, 0);
    wakeups = 0;
    CHECK_OK(pindown_fabric_recv(p.b, p.to_a, to, 1, 300, NULL));
    CHECK_EQ(from_own_loop(p.b, &wakeups).error, -ETIMEDOUT);
    CHECK_OP(wakeups, <, 20);
    pump_start(&p.pump_b, p.b);
    pair_close(&p);
}

static struct pindown_fabric *to_wake;

static void wake_up(int signal)
{
    (void)signal;
    pindown_fabric_wake(to_wake); /* NOLINT(bugprone-signal-handler): made for handlers */
}

TEST(a_wake_ends_one_poll)
{
    struct pindown_completion completion;
    to_wake = open_endpoint(default_options());
    signal(SIGUSR1, wake_up);
    raise(SIGUSR1);
    CHECK_EQ(pindown_fabric_poll(to_wake, 1, -1, &completion), 0);
    CHECK_OK(pindown_fabric_recv(to_wake, PINDOWN_ANY_PEER, NULL, 0, 20, NULL));
    CHECK_EQ(pindown_fabric_poll(to_wake, 1, -1, &completion), 1);
    CHECK_OK(pindown_fabric_close(to_wake));
}

TEST(a_forked_child_is_refused_and_the_parent_goes_on)
{
    struct pair p;
    pair_open(&p, default_options());
    const struct pindown_address address = info_of(p.b).address;
    const pid_t pid = fork();
    if (pid == 0)
        _exit(pindown_fabric_inject(p.a, p.to_b, "c", 1) != -ECHILD ||
              pindown_fabric_close(p.a) != -ECHILD ||
              (!on_verbs() && pindown_fabric_connect(open_endpoint(default_options()), address.text,
                                                     LONG_MS, &p.to_b)));
    child_finish(&(struct child){pid, -1});
    char got = 0;
    CHECK_OK(pindown_fabric_inject(p.a, p.to_b, "p", 1));
    CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, &got, 1, LONG_MS, NULL));
    CHECK_EQ(got, 'p');
    pair_close(&p);
}

TEST(only_silence_that_we_listened_to_loses_a_peer)
{
    struct pindown_fabric_options options = default_options();
    options.peer_timeout_ms = 200;
    options.flags = PINDOWN_FABRIC_PEER_EVENTS;
    struct pindown_fabric *const a = open_endpoint(options);
    struct pindown_fabric *const b = open_endpoint(default_options());
    struct pump pump;
    uint64_t peer = 0;
    pump_start(&pump, b);
    CHECK_OK(pindown_fabric_connect(a, info_of(b).address.text, LONG_MS, &peer));
    pump_stop(&pump);
    usleep(300 * 1000);
    CHECK_EQ(pindown_fabric_poll(a, 0, 0, NULL), 0);
    CHECK_EQ(info_of(a).peers, 1);
    const struct pindown_completion left = next_completion(a);
    CHECK(left.kind == PINDOWN_PEER_LEFT && left.peer == peer && strstr(left.why, "silent"));
    pindown_fabric_close(a);
    pindown_fabric_close(b);
}
