/* SPDX-License-Identifier: MIT */
/* A client that speaks the protocol by hand, as fixture.h declares it. */
#include "fixture.h"

#include "secret.h"

#include <sodium.h>
#include <string.h>
#include <sys/mman.h>

static void open_endpoint(struct peer *peer, const struct process *server)
{
    /* Under emulation, making a verbs connection anew takes seconds. */
    const struct pindown_fabric_options options = {.size = sizeof options,
                                                   .toward = server->address,
                                                   .peer_timeout_ms = 600000,
                                                   .reconnect_ms =
                                                       fixture_verbs_address() ? 60000 : 0};
    CHECK(sodium_init() >= 0);
    CHECK_OK(pindown_fabric_open(&options, &peer->fabric));
    peer->staging =
        mmap(NULL, WIRE_CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_OK(pindown_region_expose(peer->fabric, peer->staging, WIRE_CHUNK,
                                   PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE, &peer->region));
    pindown_region_descriptor(peer->region, peer->descriptor);
}

void peer_connect(struct peer *peer, const struct process *server)
{
    if (peer->fabric)
        pindown_fabric_disconnect(peer->fabric, peer->id);
    else
        open_endpoint(peer, server);
    CHECK_OK(pindown_fabric_connect(peer->fabric, server->address, -1, &peer->id));
    peer->sequence = 0;
}

void peer_greet(struct peer *peer, const struct process *server)
{
    peer_connect(peer, server);
    /* The client's nonce is constant, so that only the server's makes each session's key differ. */
    const struct wire_message hello = {WIRE_HELLO, .body_len = WIRE_NONCE};
    peer_send(peer, hello);
    const struct wire_message challenge = EXPECT_REPLY(peer, WIRE_CHALLENGE, NULL);
    struct secret secret;
    CHECK_OK(secret_load("secret", &secret));
    peer->key = wire_session_key(&secret.key, hello.body, challenge.body);
}

void peer_open(struct peer *peer, const struct process *server)
{
    peer_greet(peer, server);
    struct wire_message request = {WIRE_OPEN, .body_len = WIRE_DESCRIPTOR};
    memcpy(request.body, peer->descriptor, WIRE_DESCRIPTOR);
    peer_send(peer, request);
    EXPECT_REPLY(peer, WIRE_DONE, NULL);
}

size_t peer_encode(struct peer *peer, struct wire_message request, unsigned char bytes[WIRE_MAX])
{
    request.sequence = peer->sequence++;
    return wire_encode(&request, &peer->key, bytes);
}

void peer_send_bytes(const struct peer *peer, const void *bytes, size_t len)
{
    CHECK_OK(pindown_fabric_send(peer->fabric, peer->id, bytes, len, -1, PINDOWN_BLOCK));
}

void peer_send(struct peer *peer, struct wire_message request)
{
    unsigned char bytes[WIRE_MAX];
    peer_send_bytes(peer, bytes, peer_encode(peer, request, bytes));
}

struct wire_message peer_expect(const char *file, int line, const struct peer *peer,
                                enum wire_kind kind, const char *text)
{
    unsigned char bytes[WIRE_MAX];
    struct pindown_completion completion;
    struct wire_message reply;
    if (pindown_fabric_recv_wait(peer->fabric, peer->id, bytes, sizeof bytes, -1, &completion) != 0)
        test_fail(file, line, "no reply: %s", pindown_last_error());
    CHECK(wire_decode(bytes, completion.len, &reply) == NULL);
    if (reply.kind != kind || (text && !strstr((const char *)reply.body, text)))
        test_fail(file, line, "expected kind %d and \"%s\"; got %d and \"%s\"", kind,
                  text ? text : "", reply.kind,
                  reply.kind == WIRE_CHALLENGE ? "" : (char *)reply.body);
    return reply;
}
