/* SPDX-License-Identifier: MIT */
/*
 * Tests the server with requests that no real client sends, and the client with replies that no
 * real server sends.
 */
#include "fixture.h"

#include "files.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct wire_message a_write = {WIRE_WRITE, .length = 100};

/* Checks that the file is unchanged, and that the server still serves it. */
static void check_unharmed(struct peer *peer, const struct process *server)
{
    const unsigned char *const original = fixture_pattern(0, DISK_SIZE);
    CHECK(fixture_holds("disk", original, DISK_SIZE));
    peer_open(peer, server);
    peer_send(peer, (struct wire_message){WIRE_READ, .length = WIRE_CHUNK});
    EXPECT_REPLY(peer, WIRE_DONE, NULL);
    CHECK(memcmp(peer->staging, original, WIRE_CHUNK) == 0);
    pindown_fabric_close(peer->fabric);
    fixture_stop(server);
}

TEST(malformed_requests_are_refused)
{
    static const struct {
        struct wire_message request;
        const char *why;
    } bad[] = {
        {{WIRE_WRITE, .length = 0}, "no bytes"},
        {{WIRE_WRITE, .length = WIRE_CHUNK + 1}, "more than 512 KiB"},
        {{WIRE_READ, .length = UINT64_MAX}, "more than 512 KiB"},
        {{WIRE_WRITE, .offset = UINT64_MAX - 10, .length = 100}, "wraps"},
        {{WIRE_READ, .length = 100, .staging = UINT64_MAX - 10}, "wraps"},
        {{WIRE_WRITE, .flags = 0x80, .length = 100}, "unknown flags"},
        {{WIRE_WRITE, .length = 100, .body_len = 1}, "wrong length"},
        {{WIRE_FLUSH, .offset = 1}, "must be zero"},
        {{WIRE_OPEN, .body_len = WIRE_DESCRIPTOR}, "out of place"},
        {{WIRE_DONE, .length = 0}, "out of place"},
    };
    static const struct {
        size_t at;
        const char *why;
    } damaged[] = {{0, "not a message"}, {5, "protocol version"}, {6, "unknown kind"}};
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        peer_open(&peer, &server);
        peer_send(&peer, bad[i].request);
        EXPECT_REPLY(&peer, WIRE_REFUSED, bad[i].why);
    }
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++) {
        unsigned char bytes[WIRE_MAX];
        peer_open(&peer, &server);
        const size_t len = peer_encode(&peer, a_write, bytes);
        bytes[damaged[i].at] ^= 0x40;
        peer_send_bytes(&peer, bytes, len);
        EXPECT_REPLY(&peer, WIRE_REFUSED, damaged[i].why);
    }
    peer_open(&peer, &server);
    peer_send(&peer, (struct wire_message){WIRE_WRITE, .length = 100, .staging = WIRE_CHUNK - 99});
    EXPECT_REPLY(&peer, WIRE_FAILED, NULL);
    check_unharmed(&peer, &server);
}

TEST(oversized_and_empty_requests_are_refused)
{
    static const size_t lengths[] = {
        0, 7, WIRE_MAX + 1, PINDOWN_MAX_INJECT, PINDOWN_MAX_INJECT + 1, 1000032};
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    const unsigned char *const junk = fixture_pattern(1, 1000032);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        (i % 2 ? peer_connect : peer_open)(&peer, &server);
        peer_send_bytes(&peer, junk, lengths[i]);
        EXPECT_REPLY(&peer, WIRE_REFUSED, lengths[i] > WIRE_MAX ? "oversized" : "not a message");
    }
    check_unharmed(&peer, &server);
}

TEST(every_request_needs_a_valid_token)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    peer_connect(&peer, &server);
    peer_send(&peer, a_write);
    EXPECT_REPLY(&peer, WIRE_REFUSED, "out of place");
    peer_greet(&peer, &server);
    peer_send(&peer, a_write);
    EXPECT_REPLY(&peer, WIRE_REFUSED, "out of place");

    peer_open(&peer, &server);
    const struct wire_key earlier_key = peer.key;
    peer_open(&peer, &server);
    const struct wire_key right_key = peer.key;
    peer.key = earlier_key;
    peer_send(&peer, a_write);
    EXPECT_REPLY(&peer, WIRE_REFUSED, "invalid session token");
    /* A refusal is final. */
    unsigned char bytes[WIRE_MAX];
    peer.key = right_key;
    peer.sequence--;
    pindown_fabric_inject(peer.fabric, peer.id, bytes, peer_encode(&peer, a_write, bytes));
    CHECK(pindown_fabric_recv_wait(peer.fabric, peer.id, bytes, sizeof bytes, -1, NULL) != 0);

    peer_open(&peer, &server);
    const size_t len = peer_encode(&peer, (struct wire_message){WIRE_READ, .length = 1}, bytes);
    peer_send_bytes(&peer, bytes, len);
    EXPECT_REPLY(&peer, WIRE_DONE, NULL);
    peer_send_bytes(&peer, bytes, len);
    EXPECT_REPLY(&peer, WIRE_REFUSED, "repeated");

    peer_greet(&peer, &server);
    peer_send(&peer, (struct wire_message){WIRE_OPEN, .body_len = WIRE_DESCRIPTOR});
    EXPECT_REPLY(&peer, WIRE_REFUSED, "descriptor");
    check_unharmed(&peer, &server);
}

TEST(requests_beyond_the_window_wait_their_turn)
{
    enum { REQUESTS = 200 };
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    peer_open(&peer, &server);
    for (uint64_t i = 0; i < REQUESTS; i++)
        peer_send(&peer, (struct wire_message){WIRE_READ, .offset = i, .length = 1, .staging = i});
    for (uint64_t i = 0; i < REQUESTS; i++)
        EXPECT_REPLY(&peer, WIRE_DONE, NULL);
    CHECK(memcmp(peer.staging, fixture_pattern(0, REQUESTS), REQUESTS) == 0);
    check_unharmed(&peer, &server);
}

TEST(withdrawn_region_fails_the_request)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", ARGS("--timeout", "1200"));
    struct peer peer = {0}, next = {0};
    peer_open(&peer, &server);
    CHECK_OK(pindown_region_withdraw(peer.region));
    const unsigned char *const data = fixture_pattern(1, WIRE_CHUNK);
    memcpy(peer.staging, data, WIRE_CHUNK);
    for (enum wire_kind kind = WIRE_READ; kind <= WIRE_WRITE; kind++) {
        peer_send(&peer, (struct wire_message){kind, .length = WIRE_CHUNK});
        EXPECT_REPLY(&peer, WIRE_FAILED, "withdrawn");
    }
    CHECK(memcmp(peer.staging, data, WIRE_CHUNK) == 0);
    pindown_fabric_close(peer.fabric);
    check_unharmed(&next, &server);
}

TEST(silent_client_is_dropped)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", ARGS("--timeout", "1"));
    struct peer peer = {0};
    peer_connect(&peer, &server);
    char byte;
    CHECK_EQ(pindown_fabric_recv_wait(peer.fabric, peer.id, &byte, 1, -1, NULL), -ECONNRESET);
    fixture_await_log(&server, "dropped: it did not finish the handshake in time");
    pindown_fabric_close(peer.fabric);
    fixture_stop(&server);
}

static int plain_socket_to(const struct process *server)
{
    struct pindown_address parsed;
    CHECK_OK(pindown_address_parse(server->address, &parsed));
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)parsed.port),
                                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(connect(fd, (const struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

/* This happens when a browser, or a client of some other program, is given the wrong port. */
TEST(other_protocols_on_the_port_do_no_harm)
{
    static const char http[] = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    const unsigned char *const junk = fixture_pattern(1, 4096);
    const int silent = plain_socket_to(&server), halting = plain_socket_to(&server);
    files_write(halting, junk, 3);
    for (size_t i = 0; i < 20; i++) {
        const int fd = plain_socket_to(&server);
        files_write(fd, i ? junk + i : (const void *)http, i ? 10 * i * i : sizeof http - 1);
        close(fd);
    }
    struct peer peer = {0};
    check_unharmed(&peer, &server);
    close(silent);
    close(halting);
}

static void answer(struct peer *peer, struct wire_message reply)
{
    unsigned char bytes[WIRE_MAX];
    struct pindown_completion request;
    CHECK_OK(
        pindown_fabric_recv_wait(peer->fabric, PINDOWN_ANY_PEER, bytes, WIRE_MAX, -1, &request));
    peer->id = request.peer;
    peer_send(peer, reply);
}

static void await_end(const struct peer *peer, const struct process *client)
{
    struct pindown_completion unused;
    while (fixture_running(client))
        pindown_fabric_poll(peer->fabric, 1, 10, &unused);
}

TEST(client_distrusts_a_server_without_the_secret)
{
    fixture_begin();
    struct peer impostor = {0};
    struct pindown_fabric_info info = {.size = sizeof info};
    CHECK_OK(pindown_fabric_open(NULL, &impostor.fabric));
    CHECK_OK(pindown_fabric_describe(impostor.fabric, &info));
    struct process server = {0};
    snprintf(server.address, sizeof server.address, "%s", info.address.text);

    const struct process *client = fixture_run("write", &server, ARGS("secret"));
    answer(&impostor,
           (struct wire_message){WIRE_CHALLENGE, WIRE_HAS_SECRET, .body_len = WIRE_NONCE});
    answer(&impostor, (struct wire_message){WIRE_DONE, .length = DISK_SIZE});
    await_end(&impostor, client);
    EXPECT(client, 1, "without a valid token");

    client = fixture_run("read", &server, NULL);
    answer(&impostor,
           (struct wire_message){WIRE_REFUSED, .body_len = 9, .body = "\033[2J\302\233end"});
    await_end(&impostor, client);
    EXPECT(client, 1, "the server refused");
    CHECK(!strpbrk(fixture_load(client->err_path, NULL), "\033\x9b"));
    pindown_fabric_close(impostor.fabric);
}
