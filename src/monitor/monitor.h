/* SPDX-License-Identifier: MIT */
/*
 * All that a cache or a watcher needs from the monitor. The monitor invalidates a node when the
 * pages under it are released. A client takes each range through these steps:
 *
 *     pd_monitor_sync()       wait until earlier releases have reached the nodes
 *     pd_monitor_insert()     from here on, a release that the monitor sees invalidates the node
 *     pd_monitor_start()      make sure that it sees them, or else say why it cannot
 *                             (a cache pins the pages now)
 *     pd_monitor_publish()    succeeds only if no release has touched the range since the insert
 *     pd_monitor_validate()   at each use, for memory whose releases cannot all be seen
 *
 * Atomics in the core are sequentially consistent unless they say otherwise.
 */
#ifndef PD_MONITOR_MONITOR_H
#define PD_MONITOR_MONITOR_H

#include <pindown/pindown.h>

#include "monitor/alert.h"
#include "ranges/ranges.h"

/* A cache or a watcher. It must lie in memory that a fork wipes. */
struct pd_client {
    struct pd_owner owner;
    _Atomic bool attached;
    /* Only the monitor uses the rest. */
    uint32_t monitor, uses; /* enum pindown_monitor and PINDOWN_USES_*, as chosen at the attach */
    bool is_cache;
    char why[448];
};

/* Checks an enum pindown_monitor, and replaces AUTO by the value of PINDOWN_MONITOR, if set. */
int pd_monitor_read_setting(uint32_t *monitor);

struct pd_attachment {
    uint32_t monitor; /* enum pindown_monitor */
    /* A cache's, for any cache's node: the identity that it keeps, or 0. It is safe in a hook. */
    uint64_t (*identity_of)(const struct pd_node *node);
    /* Runs once the monitor works, under a lock that keeps other attaches out. It may fail. */
    int (*ready)(void *ctx);
    void *ctx;
};

/* Does nothing if the client is attached, as when two threads of a forked child race to do it. */
int pd_monitor_attach(struct pd_client *client, const struct pd_attachment *attachment);
/* The client must have no node left. */
void pd_monitor_detach(struct pd_client *client);

/* False in a forked child, until it attaches the client again. */
static inline bool pd_monitor_is_attached(const struct pd_client *client)
{
    return atomic_load(&client->attached);
}

/* From now on, a fork invalidates each node that has moved_by_fork. */
int pd_monitor_invalidate_at_fork(void);

enum pd_sync {
    PD_SYNCED,    /* every release that has returned has reached the nodes */
    PD_SYNC_BUSY, /* events kept coming for all of the tries */
    PD_SYNC_OFF,  /* nothing is monitored */
};
enum { PD_SYNC_BRIEFLY = 32, PD_SYNC_PATIENTLY = 4000 }; /* tries */

/* Call it with no lock held, since it may repeat the hooks' self-test. */
enum pd_sync pd_monitor_sync(const struct pd_client *client, unsigned tries);

/* A client may skip pd_monitor_sync() if the first of these is false, and the second is zero. */
static inline bool pd_monitor_must_always_sync(const struct pd_client *client)
{
    return client->uses & PINDOWN_USES_PROBE;
}

static inline uint32_t pd_monitor_alerts(void)
{
    /* Acquire, paired with the event thread clearing its flag after it has invalidated nodes. */
    return atomic_load_explicit(&pd_alert.bits, memory_order_acquire) | pd_canary_change();
}

/* Those alerts that can change what pd_monitor_describe() says. */
static inline uint32_t pd_monitor_lasting_alerts(void)
{
    return pd_alerts(~(uint32_t)(PD_ALERT_DRAINING | PD_ALERT_UNREAPED));
}

/* Waits for the events that have been read. Later ones will find each node that is in the index. */
void pd_monitor_flush_events(void);

/*
 * Puts a node in the index, INACTIVE. The caller sets kind, rights, device and moved_by_fork. For a
 * device's memory it may set notified too.
 */
static inline void pd_monitor_insert(const struct pd_client *client, struct pd_node *node,
                                     struct pd_span span, union pd_state state)
{
    state.word |=
        (union pd_state){.owner = client->owner.id, .notified = client->uses && !state.device}.word;
    pd_index_insert(node, span, state);
}

/* When shared or file memory gets a witness, by which a use can check it: see witness/witness.h. */
enum pd_checking {
    PD_CHECK_NEVER,
    PD_CHECK_IF_UNNOTICED, /* not on a disk, nor where a pin could block a seal */
    PD_CHECK_IF_UNHOOKED,  /* only if no hook would see this process truncate it */
    PD_CHECK_ALWAYS,
};

/* Why it has none. */
enum pd_obstacle {
    PD_NO_OBSTACLE,
    PD_NO_PAGEMAP,
    PD_NO_DESCRIPTOR,
    PD_WRONG_KIND,
    PD_OLD_KERNEL,
    PD_NO_ROOM,
    PD_NO_PAGES,    /* they cannot be faulted in */
    PD_NOT_ALLOWED, /* by its enum pd_checking */
    PD_LONG_LIST,   /* the surveys that it takes are too dear for now: see quota.h */
    PD_NO_RECORD,   /* its mapping has not been surveyed, or has changed since */
};

/* The memory under a node, and what its client knows about that. */
struct pd_memory {
    struct pd_span pages;
    enum pd_sync sync; /* unless PD_SYNCED, it will not be monitored */
    bool trust_shared; /* the caller vouches that no other process releases shared pages there */
    enum pd_checking checking;
    bool writes;       /* the device may write to it */
    bool in_parallel;  /* threads may be started to fault it in */
    bool maybe_device; /* an adapter may have failed to claim it */
    bool on_device;    /* the client validates it by itself */
};

/* How that memory is monitored. */
struct pd_monitoring {
    union pd_state found;      /* fields for the node, among them its validation */
    uint64_t identity;         /* if pd_needs_validator(found): keep it for pd_monitor_validate() */
    enum pindown_uncached why; /* if the validation is PD_UNMONITORED */
    bool misses_truncation;    /* it is trusted, and not even this process's truncation is seen */
    enum pd_obstacle obstacle; /* if that is PINDOWN_UNCACHED_SHARED */
};

/* The only error is -EFAULT, if some of the pages are not mapped. */
int pd_monitor_start(const struct pd_client *client, struct pd_node *node,
                     const struct pd_memory *memory, struct pd_monitoring *monitoring);

/* Adds the fields of "found", and sets the life. False if a release has touched the range. */
static inline bool pd_monitor_publish(struct pd_node *node, union pd_state found, enum pd_life life)
{
    const union pd_state state = pd_node_state(node);
    const bool racing =
        (state.notified || state.moved_by_fork) && pd_in_progress_overlaps(pd_node_span(node));
    pd_test_point(PD_AT_MISS_CHECKED);
    return !racing && pd_node_publish(node, found, life);
}

/* A use of a node for which pd_needs_validator() is true. */
struct pd_use {
    union pd_state state;
    struct pd_span span;
    uint64_t identity;    /* from pd_monitor_start() */
    bool for_hit;         /* and not only to answer whether a reference or a watch is stale */
    struct pd_span pages; /* those of the span that the use is about */
    bool vouches;         /* as for pd_memory.trust_shared */
};

/*
 * Whether the pages are still those that it had at pd_monitor_start(), unless the node is LOST
 * afterwards. Hold no lock.
 */
bool pd_monitor_validate(const struct pd_client *client, const struct pd_use *use);
/* After a valid use that vouches for all of a node's pages. Later such uses may need no check. */
void pd_monitor_trust(const struct pd_client *client, struct pd_node *node, union pd_state seen);
/* Call it once for each identity that pd_monitor_start() has given, after its last use. */
void pd_monitor_end_validation(union pd_state state, uint64_t identity);
/* These say why a hit is slow or memory is not cached, and the remedy. NULL: there is no need. */
const char *pd_monitor_validation_warning(unsigned validation);
const char *pd_monitor_obstacle_warning(enum pd_obstacle obstacle);

/* While this is on, a release that ends one of the owner's entries raises an alert for all hits. */
void pd_monitor_report_dead(uint32_t owner, bool report);
/* Clears that alert, and visits each owner for which it was raised. */
void pd_monitor_take_reported(void (*visit)(const void *ctx, uint32_t owner), const void *ctx);

static inline bool pd_monitor_has_reported(void)
{
    return pd_alerts(PD_ALERT_UNREAPED);
}

/* Stops monitoring the mappings in which no client has a node left, and unmaps their witnesses. */
void pd_monitor_trim(const struct pd_client *client);

/* Where membarrier() is refused, references need fences. That is an alert, so that hits see it. */
static inline void pd_monitor_demand_fences(void)
{
    pd_alert_raise(PD_ALERT_FENCE);
}

static inline bool pd_monitor_demands_fences(void)
{
    return pd_alerts(PD_ALERT_FENCE);
}

/* The alerts that concern even a get which does not rely on the monitor, such as a device's. */
static inline bool pd_monitor_alerts_for_all(void)
{
    return pd_alerts(PD_ALERT_UNREAPED | PD_ALERT_FENCE);
}

struct pindown_monitor_info pd_monitor_describe(const struct pd_client *client);
/* A bit for each lasting problem that stops the client's caching, or keeps it off its fast path. */
uint32_t pd_monitor_problems(const struct pd_client *client);
/* Writes what one of those problems has done to the client, its cause and its remedy. */
void pd_monitor_explain(const struct pd_client *client, uint32_t problem, char *text, size_t size);

#ifdef PINDOWN_TEST_POINTS
/* Checks the monitor's structures, and those of the ranges below it. */
const char *pd_monitor_check(void);
#endif

#endif
