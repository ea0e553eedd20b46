/* SPDX-License-Identifier: MIT */
/* The client's side of the protocol: the handshake, requests and replies. */
#include "client.h"

#include "network.h"
#include "now.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

static int connection_lost(int error)
{
    return pindown_fail(error, "the connection to the server is lost (%s)", pindown_last_error());
}

static int send_request(struct client *client, struct wire_message *request)
{
    unsigned char bytes[WIRE_MAX];
    request->sequence = client->next_sequence++;
    const size_t len = wire_encode(request, &client->key, bytes);
    const int error = pindown_fabric_inject(client->fabric, client->peer, bytes, len);
    return error ? connection_lost(error) : 0;
}

/*
 * Once the session is open the timeout is -1, since a sync may take any time. If the server dies or
 * goes silent, the endpoint reports it as lost, which ends the wait.
 */
static int receive_reply(const struct client *client, enum wire_kind expected, int timeout_ms,
                         struct wire_message *reply)
{
    unsigned char bytes[WIRE_MAX];
    struct pindown_completion completion = {0};
    const int error = pindown_fabric_recv_wait(client->fabric, client->peer, bytes, sizeof bytes,
                                               timeout_ms, &completion);
    if (error == -ETIMEDOUT && timeout_ms >= 0)
        return pindown_fail(error, "it does not answer as 'pindown serve' would");
    if (error && error != -EMSGSIZE)
        return connection_lost(error);
    const char *const fault =
        error ? "an oversized message" : wire_decode(bytes, completion.len, reply);
    if (fault)
        return pindown_fail(-EPROTO, "a bad reply: %s", fault);
    if (reply->kind == WIRE_REFUSED)
        return pindown_fail(-EACCES, "the server refused: %s", reply->body);
    if (expected != WIRE_CHALLENGE && !wire_authentic(bytes, completion.len, &client->key))
        return pindown_fail(-EACCES, "a reply without a valid token: this is not the server that "
                                     "shares the secret");
    if (reply->kind == WIRE_FAILED)
        return pindown_fail(-EIO, "the server says: %s", reply->body);
    return reply->kind == expected ? 0 : pindown_fail(-EPROTO, "a reply that is out of place");
}

static int ask(struct client *client, struct wire_message *request, enum wire_kind expected,
               int timeout_ms, struct wire_message *reply)
{
    int error = send_request(client, request);
    if (!error)
        error = receive_reply(client, expected, timeout_ms, reply);
    if (!error && reply->sequence != request->sequence)
        return pindown_fail(-EPROTO, "a reply to another request");
    return error;
}

static int greet(struct client *client, const struct secret *secret, int timeout_ms)
{
    struct wire_message hello = {.kind = WIRE_HELLO, .body_len = WIRE_NONCE}, challenge = {0};
    randombytes_buf(hello.body, WIRE_NONCE);
    const int error = ask(client, &hello, WIRE_CHALLENGE, timeout_ms, &challenge);
    if (error)
        return error;
    if (secret->given != !!(challenge.flags & WIRE_HAS_SECRET))
        return pindown_fail(-EACCES, "%s",
                            secret->given ? "the server has no secret, so it cannot prove who it "
                                            "is; check the address, or leave out --secret-file"
                                          : "the server wants a secret; add --secret-file");
    client->key = wire_session_key(&secret->key, hello.body, challenge.body);
    return 0;
}

static int expose_staging(struct client *client, unsigned access, unsigned chunks)
{
    const size_t len = (size_t)chunks * WIRE_CHUNK;
    void *staging = NULL;
    int error = pindown_pool_alloc(client->pool, len, &staging);
    if (!error)
        error = pindown_region_expose(client->fabric, staging, len, access, &client->region);
    if (error) {
        pindown_pool_free(client->pool, staging);
        return error;
    }
    client->staging = staging;
    while (chunks)
        client->spare[client->spare_count++] = client->staging + (size_t)--chunks * WIRE_CHUNK;
    return 0;
}

/*
 * The region cannot grow once the server has its descriptor, so it is made for the largest window.
 * Over tcp its pages cost nothing until they are used.
 */
static int make_staging(struct client *client, bool writing, uint64_t most_bytes)
{
    const struct pindown_pool_options pool = {
        .size = sizeof pool, .access = writing ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE};
    int error = pindown_pool_open(&pool, &client->pool);
    if (error)
        return error;
    unsigned chunks = network_chunk_limit(client->fabric, WIRE_WINDOW);
    if (chunks > most_bytes / WIRE_CHUNK)
        chunks = (unsigned)(most_bytes / WIRE_CHUNK) + 1;
    while ((error = expose_staging(client, pool.access, chunks)) == -ENOMEM && chunks > 1)
        chunks /= 2;
    return error;
}

static int open_session(struct client *client, bool writing, int timeout_ms)
{
    struct wire_message reply = {0}, request = {.kind = WIRE_OPEN,
                                                .flags = writing ? WIRE_FOR_WRITING : 0,
                                                .body_len = WIRE_DESCRIPTOR};
    pindown_region_descriptor(client->region, request.body);
    const uint64_t asked_ns = cli_now_ns();
    const int error = ask(client, &request, WIRE_DONE, timeout_ms, &reply);
    client->window = window_start(client->spare_count, cli_now_ns() - asked_ns);
    client->size = reply.length;
    return error;
}

static int connect_to(const struct options *options, const struct pindown_address *address,
                      struct client *client)
{
    const struct pindown_fabric_options settings = {.toward = address->text, .max_peers = 1};
    int error = network_open(options, settings, &client->fabric);
    if (error)
        return error;
    error =
        pindown_fabric_connect(client->fabric, address->text, options->connect_ms, &client->peer);
    if (error != -ETIMEDOUT)
        return error;
    const struct pindown_fabric_info info = network_describe(client->fabric);
    return pindown_fail(error,
                        "no answer in %d s; is 'pindown serve' running there, with the same "
                        "--provider (%s)?",
                        options->connect_ms / 1000, info.provider);
}

int client_open(const struct options *options, const struct pindown_address *address, bool writing,
                uint64_t most_bytes, struct client *client)
{
    *client = (struct client){0};
    struct secret secret;
    int error = secret_load(options->secret_file, &secret);
    if (error)
        return error;
    error = connect_to(options, address, client);
    if (!error)
        error = greet(client, &secret, options->timeout_ms);
    if (!error)
        error = make_staging(client, writing, most_bytes);
    if (!error)
        error = secret_explain(&secret, open_session(client, writing, options->timeout_ms));
    sodium_memzero(&secret, sizeof secret);
    if (error)
        return pindown_fail(error, "%s: %s", address->text, pindown_last_error());
    return poller_start(&client->poller, client->fabric);
}

void client_close(struct client *client)
{
    poller_stop(&client->poller);
    pindown_fabric_close(client->fabric);
    pindown_pool_close(client->pool);
}

char *client_next_chunk(const struct client *client)
{
    return client->unfinished < client->window.size ? client->spare[client->spare_count - 1] : NULL;
}

int client_start(struct client *client, enum wire_kind kind, uint64_t offset, size_t len)
{
    char *const chunk = client->spare[--client->spare_count];
    client->requests[client->next_sequence % WIRE_WINDOW] =
        (struct client_request){.chunk = chunk, .len = len, .sent_ns = cli_now_ns()};
    client->unfinished++;
    struct wire_message request = {.kind = kind,
                                   .offset = offset,
                                   .length = len,
                                   .staging = (uint64_t)(chunk - client->staging)};
    return send_request(client, &request);
}

static int take_reply(struct client *client)
{
    struct wire_message reply = {0};
    poller_relieve(&client->poller);
    const int error = receive_reply(client, WIRE_DONE, -1, &reply);
    if (error)
        return error;
    struct client_request *const request = &client->requests[reply.sequence % WIRE_WINDOW];
    const uint64_t oldest = client->next_sequence - client->unfinished;
    if (reply.sequence < oldest || reply.sequence >= client->next_sequence || request->answered)
        return pindown_fail(-EPROTO, "a reply to another request");
    request->answered = true;
    window_adapt(&client->window, cli_now_ns() - request->sent_ns);
    return 0;
}

int client_finish(struct client *client, struct client_request *finished)
{
    const struct client_request *const oldest =
        &client->requests[(client->next_sequence - client->unfinished) % WIRE_WINDOW];
    while (!oldest->answered) {
        const int error = take_reply(client);
        if (error)
            return error;
    }
    client->unfinished--;
    client->spare[client->spare_count++] = oldest->chunk;
    *finished = *oldest;
    return 0;
}

int client_flush(struct client *client, uint64_t written)
{
    struct wire_message request = {.kind = WIRE_FLUSH, .length = written}, reply = {0};
    return ask(client, &request, WIRE_DONE, -1, &reply);
}
