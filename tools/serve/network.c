/* SPDX-License-Identifier: MIT */
/* Opens an endpoint as the command line asks, and adds advice to its errors. */
#include "network.h"

#include "cli.h"
#include "window.h"
#include "wire.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

enum { MIN_RECONNECT_MS = 3000, RECONNECTS_PER_TIMEOUT = 20 };
enum { VERBS_LOCKS_MIB = 40 }; /* for libfabric's own buffers */

int network_resolve(const struct options *options, struct pindown_address *address)
{
    const int error = pindown_address_parse(options->address, address);
    if (error)
        return (error == -EINVAL ? cli_usage_error : cli_error)("%s", pindown_last_error());
    return CLI_OK;
}

static int explain(int error)
{
    struct rlimit locked;
    if (error == -EADDRINUSE)
        return pindown_fail(error, "%s; choose another port with --listen", pindown_last_error());
    if (error == -ENOMEM && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
        locked.rlim_cur != RLIM_INFINITY)
        return pindown_fail(error,
                            "%s; verbs locks about %d MiB and 'ulimit -l' allows %s, so raise "
                            "that, or give both sides --provider tcp",
                            pindown_last_error(), VERBS_LOCKS_MIB,
                            cli_format_size(locked.rlim_cur).text);
    return error;
}

int network_open(const struct options *options, struct pindown_fabric_options settings,
                 struct pindown_fabric **fabric)
{
    const uint32_t share = (uint32_t)options->timeout_ms / RECONNECTS_PER_TIMEOUT;
    settings.size = sizeof settings;
    settings.provider = options->provider;
    settings.peer_timeout_ms = (uint32_t)options->timeout_ms;
    settings.reconnect_ms = share > MIN_RECONNECT_MS ? share : MIN_RECONNECT_MS;
    return explain(pindown_fabric_open(&settings, fabric));
}

/*
 * The cache's limit is half of "ulimit -l", where that is enforced. So staging takes half of what
 * libfabric leaves, and stays registered. The rest is for connections, and for clients' first
 * chunks.
 */
unsigned network_chunk_limit(struct pindown_fabric *fabric, unsigned most)
{
    struct pindown_stats stats = {.size = sizeof stats};
    if (strcmp(network_describe(fabric).provider, "verbs") != 0 ||
        pindown_stats(pindown_fabric_cache(fabric), &stats) != 0)
        return most;
    const uint64_t room = stats.max_bytes / WIRE_CHUNK,
                   taken = (VERBS_LOCKS_MIB << 20) / 2 / WIRE_CHUNK;
    if (room < taken + WINDOW_LEAST)
        return WINDOW_LEAST;
    return room - taken < most ? (unsigned)(room - taken) : most;
}

struct pindown_fabric_info network_describe(struct pindown_fabric *fabric)
{
    struct pindown_fabric_info info = {.size = sizeof info};
    pindown_fabric_describe(fabric, &info);
    info.provider[strcspn(info.provider, ";")] = '\0';
    return info;
}
