/* SPDX-License-Identifier: MIT */
/* pindown/monitor.h */
#include <errno.h>

#include "monitor/flight.h"
#include "monitor/mappings.h"
#include "monitor/release.h"
#include "os/error.h"

_Static_assert(sizeof(struct pindown_watch) <= PD_NODE_SIZE, "a watch is one node");

#define WATCHER_SIZE (2 * PD_MAX_PAGE)

/* The options survive a fork, and the client, a page further on, does not. */
struct pindown_watcher {
    struct pindown_watcher_options options;
};

static struct pd_client *client_of(const struct pindown_watcher *watcher)
{
    return (struct pd_client *)((uintptr_t)watcher + PD_MAX_PAGE);
}

static int needs_a_monitor(void *ctx)
{
    const struct pd_client *const client = ctx;
    if (client->uses)
        return 0;
    return pindown_fail(-ENOSYS, "the monitor \"%s\" watches nothing: %s",
                        pindown_monitor_name(client->monitor), client->why);
}

static int attach(const struct pindown_watcher *watcher)
{
    struct pd_client *const client = client_of(watcher);
    if (atomic_load(&client->attached))
        return 0;
    return pd_client_attach(client, watcher->options.monitor, needs_a_monitor, client);
}

int pindown_watcher_open(const struct pindown_watcher_options *options,
                         struct pindown_watcher **watcher)
{
    if (!watcher)
        return pindown_fail(-EINVAL, "the place for the watcher is NULL");
    struct pindown_watcher_options own;
    int error = pindown_read_struct("struct pindown_watcher_options", options, sizeof own, &own);
    if (!error && own.flags)
        error = pindown_fail(-E2BIG, "unknown watcher flags %#x", own.flags);
    if (!error)
        error = pd_monitor_setting(&own.monitor);
    void *memory = NULL;
    if (!error)
        error = pd_wiped_map(WATCHER_SIZE, PD_MAX_PAGE, &memory);
    if (error)
        return error;
    struct pindown_watcher *const opened = memory;
    opened->options = own;
    error = attach(opened);
    if (error)
        pd_unmap(memory, WATCHER_SIZE);
    else
        *watcher = opened;
    return error;
}

static bool remove_if_owned(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)span;
    if (pd_state_owner(state) == ((const struct pd_owner *)ctx)->id)
        pindown_watch_remove((struct pindown_watch *)node);
    return true;
}

void pindown_watcher_close(struct pindown_watcher *watcher)
{
    if (!watcher)
        return;
    struct pd_client *const client = client_of(watcher);
    if (atomic_load(&client->attached)) {
        pd_index_all(remove_if_owned, &client->owner);
        pd_client_detach(client);
    }
    pd_unmap(watcher, WATCHER_SIZE);
}

void pindown_watcher_sync(struct pindown_watcher *watcher)
{
    const struct pd_client *const client = watcher ? client_of(watcher) : NULL;
    if (client && atomic_load(&client->attached) &&
        pd_client_sync(client, 0, PD_SYNC_PATIENTLY) != PD_SYNCED)
        pd_release_matching(PD_NODE_OWNER, pd_owner_bits(&client->owner));
}

int pindown_watcher_describe(struct pindown_watcher *watcher, struct pindown_monitor_info *info)
{
    if (!watcher)
        return pindown_fail(-EINVAL, "the watcher is NULL");
    const int error = attach(watcher);
    if (error)
        return error;
    const struct pindown_monitor_info now = pd_client_describe(client_of(watcher));
    return pd_write_struct("struct pindown_monitor_info", &now, sizeof now, info);
}

static int start_watching(const struct pd_client *client, struct pindown_watch *watch,
                          unsigned flags)
{
    const struct pd_span pages = pd_node_span(&watch->node);
    struct pd_cover cover;
    const int error =
        pd_cover(client, pages, PD_ACCEPT_INACCESSIBLE | (flags ? PD_ACCEPT_SHARED : 0), &cover);
    if (error)
        return error;
    if (!(cover.bits & PD_NODE_COVERED) && !(flags & PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EOPNOTSUPP, "a release of %p-%p could go unseen (%s)",
                            (void *)pages.start, (void *)pages.end,
                            pindown_uncached_name(cover.why));
    if (cover.bits & PD_NODE_VERIFY && watch->watcher->options.released &&
        !(flags & PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EOPNOTSUPP,
                            "only pindown_watch_stale() sees every release of %p-%p: use a watcher "
                            "with no callback",
                            (void *)pages.start, (void *)pages.end);
    watch->identity = cover.identity;
    if (pd_flight_overlaps(pages) || !pd_node_publish(&watch->node, cover.bits))
        return pindown_fail(-EAGAIN, "another thread is releasing part of %p-%p",
                            (void *)pages.start, (void *)pages.end);
    return 0;
}

int pindown_watch_add(struct pindown_watcher *watcher, const void *addr, size_t len, unsigned flags,
                      void *tag, struct pindown_watch **watch)
{
    if (!watcher || !watch)
        return pindown_fail(-EINVAL, "the watcher, or the place for the watch, is NULL");
    if (flags & ~(unsigned)(PINDOWN_WATCH_SHARED | PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EINVAL, "unknown watch flags %#x", flags);
    int error = pd_check_range(addr, len);
    if (!error)
        error = attach(watcher);
    if (error)
        return error;
    /* Always probe, or a late event for the last user of these addresses would reach us. */
    const struct pd_client *const client = client_of(watcher);
    const enum pd_sync sync = pd_client_sync(client, PINDOWN_USES_PROBE, PD_SYNC_PATIENTLY);
    if (sync == PD_SYNC_BUSY)
        return pindown_fail(-EAGAIN, "other threads keep releasing watched memory");
    if (sync == PD_SYNC_OFF && !(flags & PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EOPNOTSUPP, "the monitor has stopped working");

    struct pd_state *const state = pd_state();
    pd_lock(&state->watches);
    struct pindown_watch *const added = (struct pindown_watch *)pd_node_take(&state->free_watches);
    pd_unlock(&state->watches);
    if (!added)
        return pindown_fail(-ENOMEM, "no room for more than %u ranges", pd_node_count());
    added->watcher = watcher;
    added->tag = tag;
    pd_index_insert(&added->node, pd_pages((uintptr_t)addr, len),
                    pd_owner_bits(&client->owner) | PD_NODE_WATCH | PD_NODE_HEARS);
    error = start_watching(client, added, flags);
    if (error)
        pindown_watch_remove(added);
    else
        *watch = added;
    return error;
}

int pindown_watch_stale(const struct pindown_watch *watch)
{
    /* One that was inherited through a fork is blank. */
    if (!watch || !watch->watcher ||
        pd_client_sync(client_of(watch->watcher), 0, PD_SYNC_PATIENTLY) != PD_SYNCED)
        return 1;
    const uint64_t state = atomic_load(&watch->node.state);
    return state & PD_NODE_LOST || (state & PD_NODE_VERIFY &&
                                    !pd_same_identity(pd_node_span(&watch->node), watch->identity));
}

void pindown_watch_remove(struct pindown_watch *watch)
{
    if (!watch || !(atomic_load(&watch->node.state) & PD_NODE_INDEXED))
        return;
    pd_index_remove(&watch->node);
    for (unsigned round = 0; atomic_load(&watch->callbacks); round++)
        pd_back_off(round);
    struct pd_state *const state = pd_state();
    pd_lock(&state->watches);
    pd_node_give(&state->free_watches, &watch->node);
    pd_unlock(&state->watches);
}

const char *pindown_uncached_name(enum pindown_uncached reason)
{
    static const char *const names[] = {"disabled",   "exact",       "shared",     "unwatchable",
                                        "race",       "map_count",   "lock_limit", "fork",
                                        "single_use", "inaccessible"};
    return (unsigned)reason < sizeof names / sizeof *names ? names[reason] : NULL;
}
