/* SPDX-License-Identifier: MIT */
/* Opening, describing and closing an endpoint. */
#include "../common/sized.h"
#include "endpoint.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_PEERS = 65536, MAX_PING_MS = 1000 };

static int read_options(const struct pindown_fabric_options *given, struct pindown_fabric *f)
{
    struct pindown_fabric_options *const options = &f->options;
    const int error =
        pindown_read_struct("pindown_fabric_options", given, sizeof *options, options);
    if (error)
        return error;
    if (options->flags & ~(uint32_t)PINDOWN_FABRIC_PEER_EVENTS)
        return pindown_fail(-E2BIG, "pindown_fabric_options has unknown flags");
    if (options->max_peers > MAX_PEERS)
        return pindown_fail(-EINVAL, "max_peers is above %d", MAX_PEERS);
    options->max_peers = options->max_peers ? options->max_peers : 1024;
    options->peer_timeout_ms = options->peer_timeout_ms ? options->peer_timeout_ms : 60000;
    options->reconnect_ms = options->reconnect_ms ? options->reconnect_ms : 3000;
    const uint32_t shorter = options->reconnect_ms < options->peer_timeout_ms
                                 ? options->reconnect_ms
                                 : options->peer_timeout_ms;
    f->ping_ms = shorter / 4 < MAX_PING_MS ? shorter / 4 + 1 : MAX_PING_MS;
    f->grace_ms = f->ping_ms / 2;
    return 0;
}

static int choose_address(struct pindown_fabric *f)
{
    if (f->options.listen || !f->options.toward)
        return pd_address_read(f->options.listen ? f->options.listen : "127.0.0.1:0", true,
                               &f->address);
    union pd_address peer;
    const int error = pd_address_read(f->options.toward, true, &peer);
    return error ? error : pd_address_toward(&peer, &f->address);
}

static int allocate(struct pindown_fabric *f)
{
    /* Peers that are ending or being refused have slots too. */
    f->table_size = 2 * (size_t)f->options.max_peers + 16;
    f->table = calloc(f->table_size, sizeof(struct pd_peer *));
    bool *const page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) {
        madvise(page, 1, MADV_WIPEONFORK);
        *page = true;
        f->ours = page;
    }
    return f->table && f->ours ? 0 : pindown_fail(-ENOMEM, "no memory for an endpoint");
}

static void init(struct pindown_fabric *f)
{
    TAILQ_INIT(&f->posts);
    TAILQ_INIT(&f->idle_slots);
    TAILQ_INIT(&f->waiters);
    TAILQ_INIT(&f->completed);
    TAILQ_INIT(&f->timed);
    TAILQ_INIT(&f->spare_ops);
    TAILQ_INIT(&f->peers);
    TAILQ_INIT(&f->syncs);
    TAILQ_INIT(&f->remotes);
    for (int tagged = 0; tagged < 2; tagged++) {
        TAILQ_INIT(&f->receives[tagged]);
        TAILQ_INIT(&f->arrivals[tagged]);
    }
    for (size_t i = 0; i < PD_REGION_BUCKETS; i++)
        TAILQ_INIT(&f->regions[i]);
    pthread_mutex_init(&f->lock, NULL);
    f->cq_fd = f->listen_fd = f->wakeup_fd = f->user_fd = f->timer_fd = -1;
    f->next_tick = f->next_deadline = PD_NEVER;
}

static void destroy(struct pindown_fabric *f)
{
    pd_provider_stop(f);
    pd_peers_close(f);
    pd_messages_discard(f, PINDOWN_ANY_PEER);
    pd_regions_close(f);
    pd_remotes_close(f);
    pd_ops_close(f);
    pd_provider_close(f);
    pd_progress_close(f);
    if (f->ours)
        munmap((void *)f->ours, 1);
    pthread_mutex_destroy(&f->lock);
    free(f->table);
    free(f);
}

int pindown_fabric_open(const struct pindown_fabric_options *options,
                        struct pindown_fabric **fabric)
{
    if (!fabric)
        return pindown_fail(-EINVAL, "the output is NULL");
    struct pindown_fabric *const f = calloc(1, sizeof *f);
    if (!f)
        return pindown_fail(-ENOMEM, "no memory for an endpoint");
    init(f);
    int error = read_options(options, f);
    if (!error)
        error = choose_address(f);
    if (!error)
        error = allocate(f);
    if (!error)
        error = pd_progress_open(f);
    if (!error)
        error = pd_provider_open(f);
    if (error) {
        destroy(f);
        return error;
    }
    *fabric = f;
    return 0;
}

static bool messages_have_arrived(struct pindown_fabric *f, void *arg)
{
    (void)arg;
    PD_EACH (const struct pd_peer, peer, &f->peers)
        if (peer->state == PD_LIVE && pd_link_has_messages(peer))
            return false;
    return true;
}

static bool all_are_acknowledged(struct pindown_fabric *f, void *arg)
{
    (void)arg;
    PD_EACH (const struct pd_peer, peer, &f->peers)
        if (peer->state == PD_LIVE && !TAILQ_EMPTY(&peer->packets))
            return false;
    return true;
}

static bool nothing_is_posted(struct pindown_fabric *f, void *arg)
{
    (void)arg;
    return f->post_count == 0;
}

/* Closing loses what is still in a socket, so this waits for the peers to acknowledge it. */
static int close_gracefully(struct pindown_fabric *f)
{
    f->closing = true;
    PD_EACH (struct pd_peer, peer, &f->peers) {
        if (!TAILQ_EMPTY(&peer->packets))
            peer->owed_flags |= PD_FLAG_PING;
        pd_link_pump(peer);
    }
    const bool arrived =
        pd_wait(f, pd_deadline(f, f->options.reconnect_ms), messages_have_arrived, NULL);
    pd_wait(f, pd_deadline(f, f->grace_ms), all_are_acknowledged, NULL);
    f->options.max_peers = 0;
    PD_EACH (struct pd_peer, peer, &f->peers)
        pd_peer_end(peer, 0, "the endpoint was closed");
    pd_wait(f, pd_deadline(f, f->grace_ms / 2), nothing_is_posted, NULL);
    return arrived ? 0 : -ETIMEDOUT;
}

int pindown_fabric_close(struct pindown_fabric *fabric)
{
    if (!fabric)
        return 0;
    int error = pd_enter(fabric);
    if (error)
        return error;
    error = pd_leave(fabric, close_gracefully(fabric));
    destroy(fabric);
    return error ? pindown_fail(error, "a peer did not confirm all messages before the close") : 0;
}

int pindown_fabric_describe(struct pindown_fabric *fabric, struct pindown_fabric_info *info)
{
    const int error = pd_enter(fabric);
    if (error)
        return error;
    struct pindown_fabric_info known = fabric->counters;
    pd_address_describe(&fabric->address, &known.address);
    pd_leave(fabric, 0);
    if (!pd_sized_write(&known, sizeof known, info))
        return pindown_fail(-EINVAL, "pindown_fabric_info is NULL, or its size is not set");
    return 0;
}

struct pindown_cache *pindown_fabric_cache(struct pindown_fabric *fabric)
{
    return fabric ? fabric->cache : NULL;
}
