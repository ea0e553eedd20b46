/* SPDX-License-Identifier: MIT */
/* Opening, describing and closing an endpoint. */
#include "../common/sized.h"
#include "endpoint.h"

#include <stdlib.h>

enum { MAX_PEERS = 65536, MAX_PING_MS = 1000 };

static int read_options(const struct pindown_fabric_options *given,
                        struct pindown_fabric_options *options)
{
    const int error =
        pindown_read_struct("pindown_fabric_options", given, sizeof *options, options);
    if (error)
        return error;
    if (options->flags & ~(uint32_t)PINDOWN_FABRIC_PEER_EVENTS)
        return pindown_fail(-E2BIG, "pindown_fabric_options has unknown flags");
    if (options->max_peers > MAX_PEERS)
        return pindown_fail(-EINVAL, "max_peers is above %d", MAX_PEERS);
    return 0;
}

static void apply_options(const struct pindown_fabric_options *options, struct pindown_fabric *f)
{
    struct pd_clock *const clock = &f->core.clock;
    f->max_peers = options->max_peers ? options->max_peers : 1024;
    f->peer_events = options->flags & PINDOWN_FABRIC_PEER_EVENTS;
    clock->peer_timeout_ms = options->peer_timeout_ms ? options->peer_timeout_ms : 60000;
    clock->reconnect_ms = options->reconnect_ms ? options->reconnect_ms : 3000;
    const int64_t shorter = pd_earlier(clock->reconnect_ms, clock->peer_timeout_ms);
    clock->ping_ms = pd_earlier(shorter / 4 + 1, MAX_PING_MS);
    clock->grace_ms = clock->ping_ms / 2;
}

static int choose_address(const struct pindown_fabric_options *options, union pd_address *address)
{
    if (options->listen || !options->toward)
        return pd_address_read(options->listen ? options->listen : "127.0.0.1:0", true, address);
    union pd_address peer;
    const int error = pd_address_read(options->toward, true, &peer);
    return error ? error : pd_address_toward(&peer, address);
}

static void destroy(struct pindown_fabric *f)
{
    pd_ofi_stop(&f->ofi);
    PD_EACH (struct pd_channel, channel, &f->transport.channels)
        pd_endpoint_drop(pd_peer_of(channel));
    pd_messages_close(f);
    pd_regions_close(f);
    pd_remotes_close(f);
    pd_ops_free(&f->core.completed);
    pd_ofi_close(&f->ofi);
    pd_core_close(&f->core);
    free(f->table);
    free(f);
}

static int open_layers(const struct pindown_fabric_options *options, struct pindown_fabric *f)
{
    pd_ofi_init(&f->ofi);
    f->ofi.received = pd_endpoint_receive;
    pd_transport_init(&f->transport, &f->core, &f->ofi);
    int error = pd_core_open(&f->core, &pd_endpoint_loop);
    if (!error)
        error = pd_protocol_init(f);
    if (!error)
        error = choose_address(options, &f->ofi.address);
    if (!error)
        error = pd_ofi_open(&f->ofi, options->provider, options->cache);
    return error ? error : pd_poll_set_provider(&f->core, f->ofi.cq_fd);
}

int pindown_fabric_open(const struct pindown_fabric_options *options,
                        struct pindown_fabric **fabric)
{
    if (!fabric)
        return pindown_fail(-EINVAL, "the output is NULL");
    struct pindown_fabric_options known;
    int error = read_options(options, &known);
    if (error)
        return error;
    struct pindown_fabric *const f = calloc(1, sizeof *f);
    if (!f)
        return pindown_fail(-ENOMEM, "no memory for an endpoint");
    apply_options(&known, f);
    const int cancel_state = pd_forbid_cancel();
    error = open_layers(&known, f);
    if (error)
        destroy(f);
    else
        *fabric = f;
    return pd_restore_cancel(cancel_state, error);
}

static bool is_acknowledged(struct pd_core *core, void *type)
{
    PD_EACH (const struct pd_channel, channel, &pd_fabric_of(core)->transport.channels)
        if (channel->state == PD_LIVE &&
            pd_link_awaits_ack(&channel->stream, *(const enum pd_packet_type *)type))
            return false;
    return true;
}

static bool nothing_is_posted(struct pd_core *core, void *arg)
{
    (void)arg;
    return pd_fabric_of(core)->ofi.post_count == 0;
}

/* Closing loses what is still in a socket, so this waits for the peers to acknowledge it. */
static int close_gracefully(struct pindown_fabric *f)
{
    struct pd_core *const core = &f->core;
    PD_EACH (struct pd_channel, channel, &f->transport.channels) {
        pd_link_hurry(&channel->stream);
        pd_channel_pump(channel);
    }
    enum pd_packet_type messages = PD_MESSAGE, all = 0;
    const bool arrived =
        pd_wait(core, pd_deadline(core, core->clock.reconnect_ms), is_acknowledged, &messages);
    pd_wait(core, pd_deadline(core, core->clock.grace_ms), is_acknowledged, &all);
    f->max_peers = 0;
    PD_EACH (struct pd_channel, channel, &f->transport.channels)
        pd_channel_end(channel, 0, "the endpoint was closed");
    pd_wait(core, pd_deadline(core, core->clock.grace_ms / 2), nothing_is_posted, NULL);
    return arrived ? 0 : -ETIMEDOUT;
}

int pindown_fabric_close(struct pindown_fabric *fabric)
{
    if (!fabric)
        return 0;
    int error = pd_enter(&fabric->core);
    if (error)
        return error;
    error = pd_leave(&fabric->core, close_gracefully(fabric));
    const int cancel_state = pd_forbid_cancel();
    destroy(fabric);
    pd_restore_cancel(cancel_state, 0);
    return error ? pindown_fail(error, "a peer did not confirm all messages before the close") : 0;
}

int pindown_fabric_describe(struct pindown_fabric *fabric, struct pindown_fabric_info *info)
{
    const int error = pd_enter(pd_core_of(fabric));
    if (error)
        return error;
    const struct pd_transport *const transport = &fabric->transport;
    struct pindown_fabric_info known = {.peers = transport->open_channels,
                                        .operations = fabric->core.operations,
                                        .bytes_waiting = fabric->bytes_waiting,
                                        .bytes_copied = transport->bytes_copied,
                                        .rejected = transport->rejected,
                                        .restarts = transport->restarts};
    memcpy(known.provider, fabric->ofi.name, sizeof known.provider);
    pd_address_describe(&fabric->ofi.address, &known.address);
    pd_leave(&fabric->core, 0);
    if (!pd_sized_write(&known, sizeof known, info))
        return pindown_fail(-EINVAL, "pindown_fabric_info is NULL, or its size is not set");
    return 0;
}

struct pindown_cache *pindown_fabric_cache(struct pindown_fabric *fabric)
{
    return fabric ? fabric->ofi.cache : NULL;
}
