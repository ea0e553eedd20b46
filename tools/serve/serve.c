/* SPDX-License-Identifier: MIT */
/* pindown serve: setting up, the event loop, and stopping. */
#include "serve.h"

#include "cli.h"
#include "network.h"
#include "session.h"

#include <signal.h>

enum { BATCH = 16 };

static atomic_bool stopping;
static struct pindown_fabric *to_wake;

static void request_stop(int number)
{
    (void)number;
    atomic_store(&stopping, true);
    pindown_fabric_wake(to_wake);
}

static void set_stop_handler(void (*handler)(int))
{
    static const int stops[] = {SIGINT, SIGTERM};
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++)
        sigaction(stops[i], &action, NULL);
}

static int run_loop(struct server *server)
{
    while (!atomic_load(&stopping)) {
        struct pindown_completion completions[BATCH];
        const int limit = chunks_trim(&server->chunks);
        const int count = pindown_fabric_poll(server->fabric, BATCH, limit, completions);
        if (count < 0)
            return cli_error("the endpoint is lost: %s", pindown_last_error());
        for (int i = 0; i < count; i++)
            session_handle(server, &completions[i]);
        session_answer_flushes(server);
    }
    return CLI_OK;
}

/* Scripts wait for this line, and take the port from it. */
static void announce(const struct server *server, const struct options *options)
{
    const struct pindown_fabric_info info = network_describe(server->fabric);
    uint64_t size = 0;
    store_size(&server->store, &size);
    if (server->store.unwritable && !options->read_only)
        cli_note("%s: writes will be refused: %s", options->file, server->store.unwritable);
    else if (size == 0)
        cli_note("%s is empty, and writes do not extend it; size it as in 'fallocate -l 1G FILE'",
                 options->file);
    if (server->secret.utf16)
        cli_note("%s is saved as UTF-16, so it matches only copies that are", options->secret_file);
    cli_note_if_ipv6_only(info.address.text);
    printf("Listening on %s (%s), serving ", info.address.text, info.provider);
    cli_print_text(stdout, options->file);
    printf(" (%s, %s, %s)\n", server->store.kind, cli_format_size(size).text,
           server->store.unwritable ? "read-only" : "read and write");
    fflush(stdout);
}

static int listen_and_serve(struct server *server, const struct options *options,
                            const struct pindown_address *address, struct pindown_pool *pool)
{
    const struct pindown_fabric_options settings = {.listen = address->text,
                                                    .flags = PINDOWN_FABRIC_PEER_EVENTS};
    if (network_open(options, settings, &server->fabric) != 0)
        return cli_error("%s", pindown_last_error());
    chunks_init(&server->chunks, pool, pindown_fabric_cache(server->fabric),
                network_chunk_limit(server->fabric, CHUNKS_MAX_LIMIT));
    flusher_init(&server->flusher, &server->store, server->fabric);
    to_wake = server->fabric;
    set_stop_handler(request_stop);
    signal(SIGPIPE, SIG_IGN);
    announce(server, options);
    const int status = run_loop(server);
    set_stop_handler(SIG_DFL);
    flusher_stop(&server->flusher);
    pindown_fabric_close(server->fabric);
    session_free_all(server);
    return status;
}

int serve_command(const struct options *options)
{
    /* The address is resolved once, so that the one that is bound is the one that was checked. */
    struct pindown_address address;
    int status = network_resolve(options, &address);
    if (status != CLI_OK)
        return status;
    if (!address.loopback && !options->secret_file)
        return cli_usage_error("%s is not a loopback address, so it needs --secret-file",
                               address.text);

    struct server server = {.timeout_ms = options->timeout_ms};
    TAILQ_INIT(&server.sessions);
    if (secret_load(options->secret_file, &server.secret) != 0)
        return cli_error("%s", pindown_last_error());
    if (store_open(options->file, options->read_only, &server.store) != 0)
        return cli_error("%s: %s", options->file, pindown_last_error());
    struct pindown_pool *pool = NULL;
    status = pindown_pool_open(NULL, &pool) == 0
                 ? listen_and_serve(&server, options, &address, pool)
                 : cli_error("%s", pindown_last_error());
    pindown_pool_close(pool);
    store_close(&server.store);
    return status;
}
