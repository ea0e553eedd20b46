/* SPDX-License-Identifier: MIT */
/* Performs a script's steps against the server, and verifies every reply. */
#include "client.h"
#include "cli.h"
#include "now.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum {
    GUARD_SIZE = 64, /* after an exposed payload */
    /*
     * The endpoint holds only so many bytes of messages that have no receive yet. This is half of
     * that limit, and the overhead that each message adds to its length.
     */
    MAX_BACKLOG_BYTES = 512 << 10,
    REPLY_OVERHEAD = 256,
};

struct pending {
    STAILQ_ENTRY(pending) link;
    struct request request;
    const struct step *step;
    uint64_t sent_ns;
    unsigned char *reply; /* while a receive is posted */
    unsigned char *exposed;
    struct pindown_region *region;
};

struct client {
    const struct settings *settings;
    const char *server, *name;
    struct tally *tally;
    const struct step *step; /* NULL outside the script */
    int timeout_ms;
    struct pindown_fabric *fabric; /* NULL after goodbye */
    uint64_t peer, last_id, seed;
    STAILQ_HEAD(, pending) unanswered[LANES];
    uint64_t unclaimed[LANES]; /* replies that no step has taken yet */
    uint64_t backlog;          /* what the outstanding replies count toward MAX_BACKLOG_BYTES */
};

__attribute__((format(printf, 2, 3))) static _Noreturn void die(const struct client *client,
                                                                const char *format, ...)
{
    char text[640];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (client->step)
        cli_error("%s:%zu: %s, %s: %s", client->settings->file, client->step->line, client->name,
                  client->step->name, text);
    else
        cli_error("%s: %s", client->name, text);
    _exit(CLI_FAILED);
}

static void must(const struct client *client, int result, const char *what)
{
    if (result < 0)
        die(client, "cannot %s: %s", what, pindown_last_error());
}

static void *allocate(const struct client *client, size_t len)
{
    void *const memory = malloc(len);
    if (!memory)
        die(client, "no memory for %zu bytes", len);
    return memory;
}

static uint64_t backlog_of(const struct request *request)
{
    return REPLY_OVERHEAD + (reply_len(request) <= PINDOWN_MAX_INJECT ? reply_len(request) : 0);
}

static void verify(struct client *client, uint64_t seed, const unsigned char *bytes, size_t len,
                   const char *what)
{
    const size_t wrong = payload_check(seed, bytes, len);
    if (wrong < len)
        die(client, "wrong byte at %zu of the %zu %s", wrong, len, what);
}

static void verify_exposed(struct client *client, struct pending *pending)
{
    const struct request *const request = &pending->request;
    const unsigned char *const payload = pending->exposed + request->offset;
    verify(client, ~request->seed, pending->exposed, request->offset, "before the payload");
    verify(client, request->seed, payload, request->size, "in the payload");
    verify(client, ~request->seed, payload + request->size, GUARD_SIZE, "after the payload");
    must(client, pindown_region_withdraw(pending->region), "withdraw a buffer");
}

static void discard(struct pending *pending)
{
    free(pending->reply);
    free(pending->exposed);
    free(pending);
}

static void take_reply(struct client *client, const struct pindown_completion *completion)
{
    struct pending *const pending = completion->context;
    const struct request *const request = &pending->request;
    const enum lane lane = lane_of(request->kind);
    const uint64_t elapsed = cli_now_ns() - pending->sent_ns;
    const struct step *const step = client->step;
    client->step = pending->step;
    if (completion->error)
        die(client, "no reply: %s", completion->why);
    int error;
    const char *const fault = reply_decode(pending->reply, completion->len, request, &error);
    if (fault)
        die(client, "%s", fault);
    if (error)
        die(client, "the server answered: %s",
            error == -EBADMSG ? "it read a wrong byte" : strerror(-error));
    if (is_rma(request->kind))
        verify_exposed(client, pending);
    else
        verify(client, request->seed, pending->reply + REPLY_SIZE, request->size, "in the payload");
    client->step = step;

    tally_reply(&client->tally->lanes[lane], request->size, elapsed);
    client->unclaimed[lane]++;
    client->backlog -= backlog_of(request);
    STAILQ_REMOVE_HEAD(&client->unanswered[lane], link);
    discard(pending);
}

static void progress(struct client *client, int timeout_ms)
{
    struct pindown_completion completion;
    const int count = pindown_fabric_poll(client->fabric, 1, timeout_ms, &completion);
    must(client, count, "poll");
    if (count)
        take_reply(client, &completion);
}

static void post_receive(struct client *client, enum lane lane)
{
    struct pending *const oldest = STAILQ_FIRST(&client->unanswered[lane]);
    if (!oldest || oldest->reply)
        return;
    const size_t len = reply_len(&oldest->request);
    oldest->reply = allocate(client, len);
    /* Only the lane that a step waits for has to answer in time: see await_reply(). */
    must(client,
         lane == LANE_MSG
             ? pindown_fabric_recv(client->fabric, client->peer, oldest->reply, len, -1, oldest)
             : pindown_fabric_recv_tagged(client->fabric, client->peer, reply_tag(&oldest->request),
                                          0, oldest->reply, len, -1, oldest),
         "receive");
}

static void check_timeout(const struct client *client, uint64_t since_ns, const char *what)
{
    if (cli_now_ns() - since_ns > (uint64_t)client->timeout_ms * 1000000)
        die(client, "%s in %d s; --timeout allows more", what, client->timeout_ms / 1000);
}

/*
 * Waits for a reply in one lane. Other lanes get a receive only if their replies could fill the
 * endpoint, and so leave the server no room to send this one.
 */
static void await_reply(struct client *client, enum lane lane)
{
    const uint64_t start = cli_now_ns();
    while (!client->unclaimed[lane]) {
        check_timeout(client, start, "no reply");
        for (enum lane other = 0; other < LANES; other++)
            if (other == lane || client->backlog > MAX_BACKLOG_BYTES)
                post_receive(client, other);
        progress(client, 1000);
    }
    client->unclaimed[lane]--;
}

static void transmit(struct client *client, const struct request *request)
{
    unsigned char bytes[REQUEST_SIZE];
    request_encode(request, bytes);
    const uint64_t start = cli_now_ns();
    int result;
    while ((result = pindown_fabric_inject(client->fabric, client->peer, bytes, sizeof bytes)) ==
           -EAGAIN) {
        check_timeout(client, start, "the server took no request");
        progress(client, 1000);
    }
    must(client, result, "send a request");
}

static void expose(struct client *client, struct pending *pending)
{
    struct request *const request = &pending->request;
    const bool read = request->kind == KIND_READ;
    const size_t end = request->offset + request->size;
    pending->exposed = allocate(client, end + GUARD_SIZE);
    payload_fill(~request->seed, pending->exposed, read ? request->offset : end);
    if (read)
        payload_fill(request->seed, pending->exposed + request->offset, request->size);
    payload_fill(~request->seed, pending->exposed + end, GUARD_SIZE);
    must(client,
         pindown_region_expose(client->fabric, pending->exposed, end + GUARD_SIZE,
                               read ? PINDOWN_REMOTE_READ : PINDOWN_REMOTE_WRITE, &pending->region),
         "expose a buffer");
    pindown_region_descriptor(pending->region, request->descriptor);
}

static void send_request(struct client *client, enum kind kind, uint64_t size, uint64_t offset)
{
    struct pending *const pending = allocate(client, sizeof *pending);
    client->seed = client->seed * 6364136223846793005U + 1;
    *pending = (struct pending){.request = {.kind = kind,
                                            .id = ++client->last_id,
                                            .size = size,
                                            .offset = offset,
                                            .seed = client->seed},
                                .step = client->step};
    if (is_rma(kind))
        expose(client, pending);
    pending->sent_ns = cli_now_ns();
    transmit(client, &pending->request);
    STAILQ_INSERT_TAIL(&client->unanswered[lane_of(kind)], pending, link);
    client->backlog += backlog_of(&pending->request);
    client->tally->lanes[lane_of(kind)].requests++;
}

static void hello(struct client *client)
{
    if (!client->fabric) {
        const struct pindown_fabric_options options = {.size = sizeof options,
                                                       .toward = client->server,
                                                       .provider = client->settings->provider,
                                                       .max_peers = 1,
                                                       .peer_timeout_ms = client->timeout_ms};
        must(client, pindown_fabric_open(&options, &client->fabric), "open an endpoint");
        must(client,
             pindown_fabric_connect(client->fabric, client->server, client->timeout_ms,
                                    &client->peer),
             "reach the server");
        for (enum lane lane = 0; lane < LANES; lane++) {
            STAILQ_INIT(&client->unanswered[lane]);
            client->unclaimed[lane] = 0;
        }
        client->backlog = 0;
    }
    send_request(client, KIND_HELLO, 0, 0);
    await_reply(client, LANE_HELLO);
}

static void goodbye(struct client *client)
{
    if (!client->fabric)
        return;
    transmit(client, &(struct request){.kind = KIND_GOODBYE});
    tally_cache(&client->tally->cache, pindown_fabric_cache(client->fabric));
    must(client, pindown_fabric_close(client->fabric), "say goodbye");
    client->fabric = NULL;
    for (enum lane lane = 0; lane < LANES; lane++) {
        for (struct pending *next, *it = STAILQ_FIRST(&client->unanswered[lane]); it; it = next) {
            next = STAILQ_NEXT(it, link);
            discard(it);
        }
    }
}

static void perform(struct client *client, const struct step *step)
{
    switch (step->action) {
    case DO_NOTHING:
        break;
    case DO_HELLO:
        hello(client);
        break;
    case DO_GOODBYE:
        goodbye(client);
        break;
    case DO_REQUEST:
        send_request(client, step->kind, step->size, step->offset);
        break;
    case DO_RESPONSE:
        await_reply(client, lane_of(step->kind));
        break;
    case DO_SLEEP: /* the endpoint is not polled meanwhile, which stalls the server */
        nanosleep(&(struct timespec){(time_t)(step->ms / 1000), (long)(step->ms % 1000) * 1000000},
                  NULL);
        break;
    case DO_EXIT:
        if (client->fabric)
            tally_cache(&client->tally->cache, pindown_fabric_cache(client->fabric));
        client->tally->exits++;
        _exit(CLI_OK);
    }
}

/* A call that never returns must fail the run too. No step takes more than three timeouts. */
static void set_watchdog(const struct client *client)
{
    alarm((unsigned)(4 * client->settings->timeout_s + 10));
}

_Noreturn void client_run(const struct settings *settings, const char *server, const char *name,
                          struct tally *tally)
{
    struct client client = {.settings = settings,
                            .server = server,
                            .name = name,
                            .tally = tally,
                            .timeout_ms = (int)settings->timeout_s * 1000};
    if (getrandom(&client.seed, sizeof client.seed, 0) != sizeof client.seed)
        client.seed = cli_now_ns();
    set_watchdog(&client);
    hello(&client);
    for (size_t i = 0; i < settings->script.count; i++) {
        client.step = &settings->script.steps[i];
        for (uint64_t n = 0; n < client.step->count && client.step->action != DO_NOTHING; n++) {
            set_watchdog(&client);
            perform(&client, client.step);
        }
    }
    client.step = NULL;
    set_watchdog(&client);
    goodbye(&client);
    _exit(CLI_OK);
}
