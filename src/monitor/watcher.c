/* SPDX-License-Identifier: MIT */
/* The public watchers and watches of pindown/monitor.h. A watcher is a client of the monitor. */
#include <errno.h>

#include "monitor/notify.h"
#include "monitor/sync.h"
#include "os/error.h"
#include "os/lock.h"

_Static_assert(sizeof(struct pindown_watch) <= PD_NODE_SIZE, "a watch is one node");

#define WATCHER_SIZE (2 * PD_MAX_PAGE)

struct unused_watches {
    struct pd_lock lock; /* nothing is taken under it */
    struct pd_free_nodes nodes;
};
static PD_WIPED(the_unused, struct unused_watches);

/* The options survive a fork. The watcher's client lies a page further on, and does not. */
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
    if (pd_monitor_is_attached(client))
        return 0;
    return pd_monitor_attach(
        client, &(struct pd_attachment){watcher->options.monitor, NULL, needs_a_monitor, client});
}

int pindown_watcher_open(const struct pindown_watcher_options *options,
                         struct pindown_watcher **watcher)
{
    if (!watcher)
        return pindown_fail(-EINVAL, "the output pointer for the watcher is NULL");
    struct pindown_watcher_options own;
    int error = pindown_read_struct("struct pindown_watcher_options", options, sizeof own, &own);
    if (!error && own.flags)
        error = pindown_fail(-E2BIG, "unknown watcher flags %#x", own.flags);
    if (!error)
        error = pd_monitor_read_setting(&own.monitor);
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

static bool remove_watch(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)ctx, (void)state, (void)span;
    pindown_watch_remove((struct pindown_watch *)node);
    return true;
}

void pindown_watcher_close(struct pindown_watcher *watcher)
{
    if (!watcher)
        return;
    struct pd_client *const client = client_of(watcher);
    if (pd_monitor_is_attached(client)) {
        pd_index_all(PD_WHERE(owner, client->owner.id), remove_watch, NULL);
        pd_monitor_detach(client);
    }
    pd_unmap(watcher, WATCHER_SIZE);
}

void pindown_watcher_sync(struct pindown_watcher *watcher)
{
    const struct pd_client *const client = watcher ? client_of(watcher) : NULL;
    if (client && pd_monitor_is_attached(client) &&
        pd_monitor_sync(client, PD_SYNC_PATIENTLY) != PD_SYNCED)
        pd_notify_matching(PD_WHERE(owner, client->owner.id));
}

int pindown_watcher_describe(struct pindown_watcher *watcher, struct pindown_monitor_info *info)
{
    if (!watcher)
        return pindown_fail(-EINVAL, "the watcher is NULL");
    const int error = attach(watcher);
    if (error)
        return error;
    const struct pindown_monitor_info now = pd_monitor_describe(client_of(watcher));
    return pd_write_struct("struct pindown_monitor_info", &now, sizeof now, info);
}

static int publish(struct pindown_watch *watch, unsigned flags, struct pd_monitoring monitoring)
{
    const struct pd_span pages = pd_node_span(&watch->node);
    if (monitoring.found.validation == PD_UNMONITORED && !(flags & PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EOPNOTSUPP, "a release of %p-%p could go unseen (%s)",
                            (void *)pages.start, (void *)pages.end,
                            pindown_uncached_name(monitoring.why));
    if (pd_needs_validator(monitoring.found) && watch->watcher->options.released &&
        !(flags & PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EOPNOTSUPP,
                            "only pindown_watch_stale() sees every release of %p-%p: use a watcher "
                            "with no callback",
                            (void *)pages.start, (void *)pages.end);
    watch->identity = monitoring.identity;
    if (!pd_monitor_publish(&watch->node, monitoring.found, PD_INACTIVE))
        return pindown_fail(-EAGAIN, "another thread is releasing part of %p-%p",
                            (void *)pages.start, (void *)pages.end);
    return 0;
}

static int start_watching(const struct pd_client *client, struct pindown_watch *watch,
                          unsigned flags)
{
    const struct pd_memory memory = {pd_node_span(&watch->node), .trust_shared = flags != 0};
    struct pd_monitoring monitoring;
    int error = pd_monitor_start(client, &watch->node, &memory, &monitoring);
    if (!error && (error = publish(watch, flags, monitoring)) &&
        pd_needs_validator(monitoring.found))
        pd_monitor_end_validation(monitoring.found, monitoring.identity);
    return error;
}

int pindown_watch_add(struct pindown_watcher *watcher, const void *addr, size_t len, unsigned flags,
                      void *tag, struct pindown_watch **watch)
{
    if (!watcher || !watch)
        return pindown_fail(-EINVAL, "the watcher, or the output pointer for the watch, is NULL");
    if (flags & ~(unsigned)(PINDOWN_WATCH_SHARED | PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EINVAL, "unknown watch flags %#x", flags);
    int error = pd_check_range(addr, len);
    if (!error)
        error = attach(watcher);
    if (error)
        return error;
    /* Without a probe, a late event about earlier pages here would reach the new watch. */
    const struct pd_client *const client = client_of(watcher);
    const enum pd_sync sync = pd_client_sync_by_probe(client, PD_SYNC_PATIENTLY);
    if (sync == PD_SYNC_BUSY)
        return pindown_fail(-EAGAIN, "other threads keep releasing monitored memory");
    if (sync == PD_SYNC_OFF && !(flags & PINDOWN_WATCH_BEST_EFFORT))
        return pindown_fail(-EOPNOTSUPP,
                            "the monitor has stopped working; pindown_watcher_describe() says why");

    struct unused_watches *const unused = pd_wiped(&the_unused);
    pd_lock(&unused->lock);
    struct pindown_watch *const added = (struct pindown_watch *)pd_node_take(&unused->nodes);
    pd_unlock(&unused->lock);
    if (!added)
        return pindown_fail(-ENOMEM, "no room for more than %u ranges", pd_node_count());
    added->watcher = watcher;
    added->tag = tag;
    pd_monitor_insert(client, &added->node, pd_pages((uintptr_t)addr, len),
                      (union pd_state){.kind = PD_KIND_WATCH});
    error = start_watching(client, added, flags);
    if (error)
        pindown_watch_remove(added);
    else
        *watch = added;
    return error;
}

int pindown_watch_stale(const struct pindown_watch *watch)
{
    /* A watch that was inherited through a fork is all zeros. */
    if (!watch || !watch->watcher ||
        pd_monitor_sync(client_of(watch->watcher), PD_SYNC_PATIENTLY) != PD_SYNCED)
        return 1;
    const union pd_state state = pd_node_state(&watch->node);
    const struct pd_use use = {state, pd_node_span(&watch->node), watch->identity,
                               .for_hit = false};
    return state.life == PD_LOST ||
           (pd_needs_validator(state) && !pd_monitor_validate(client_of(watch->watcher), &use));
}

void pindown_watch_remove(struct pindown_watch *watch)
{
    if (!watch || pd_node_life(&watch->node) == PD_FREE)
        return;
    const union pd_state state = pd_node_state(&watch->node);
    pd_index_remove(&watch->node);
    for (unsigned round = 0; atomic_load(&watch->callbacks); round++)
        pd_back_off(round);
    if (pd_needs_validator(state))
        pd_monitor_end_validation(state, watch->identity);
    struct unused_watches *const unused = pd_wiped(&the_unused);
    pd_lock(&unused->lock);
    pd_node_give(&unused->nodes, &watch->node);
    pd_unlock(&unused->lock);
}

const char *pindown_uncached_name(enum pindown_uncached reason)
{
    static const char *const names[] = {"disabled",   "exact",        "shared",     "unwatchable",
                                        "race",       "map_count",    "lock_limit", "fork",
                                        "single_use", "inaccessible", "unproved"};
    return (unsigned)reason < sizeof names / sizeof *names ? names[reason] : NULL;
}
