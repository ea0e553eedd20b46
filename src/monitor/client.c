/* SPDX-License-Identifier: MIT */
/* Chooses a client's monitor, and starts and stops what the clients share. */
#include "monitor/client.h"

#include <errno.h>

#include "monitor/hooks/hooks.h"
#include "monitor/release.h"
#include "monitor/userfaultfd.h"
#include "monitor/watched.h"
#include "os/error.h"
#include "os/file.h"
#include "os/maps.h"
#include "os/process.h"
#include "os/settings.h"

#define HOOKS_UNFIT (PD_ALERT_HOOKS_DOUBTED | PD_ALERT_HOOKS_LEAK | PD_ALERT_HOOKS_BROKEN)

static const char *const names[] = {"auto",   "strict",   "userfaultfd", "memhooks",
                                    "manual", "disabled", NULL};

/* These survive a fork. Under the setup lock. */
static struct pd_file maps_file;
static bool hooks_tried;

/* This thread holds the setup lock for a fork, and may be in a fork handler of the host. */
static _Thread_local bool forking;

const char *pindown_monitor_name(enum pindown_monitor monitor)
{
    return (unsigned)monitor <= PINDOWN_MONITOR_DISABLED ? names[monitor] : NULL;
}

int pd_monitor_setting(uint32_t *monitor)
{
    if (*monitor > PINDOWN_MONITOR_DISABLED)
        return pindown_fail(-EINVAL, "monitor %u is not an enum pindown_monitor", *monitor);
    return *monitor ? 0 : pd_setting_word("PINDOWN_MONITOR", names, monitor);
}

/* Held across a fork, so that no child sees libc half patched or a descriptor not yet noted. */
static void before_fork(void)
{
    pd_lock(&pd_state()->setup);
    forking = true;
    pd_watched_before_fork();
}

static void after_fork_in_parent(void)
{
    forking = false;
    pd_watched_after_fork();
    pd_unlock(&pd_state()->setup);
}

static void drop_inherited(void)
{
    pd_events_drop_inherited();
    pd_file_close(&maps_file);
}

/* The host's handlers run first, and may have opened a cache already. */
static void after_fork_in_child(void)
{
    forking = false;
    if (!pd_state()->ready)
        drop_inherited();
}

/* Returns what end_setup() needs. */
static int begin_setup(struct pd_state *state)
{
    const int cancel = pd_hold_cancel();
    if (!forking)
        pd_lock(&state->setup);
    return cancel;
}

static void end_setup(struct pd_state *state, int cancel)
{
    if (!forking)
        pd_unlock(&state->setup);
    pd_allow_cancel(cancel);
}

static void add_fork_handlers(void)
{
    /* Without them a child only keeps two descriptors, as it does after a raw clone. */
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int make_ready(struct pd_state *state)
{
    if (state->ready)
        return 0;
    const int error = pd_index_init();
    if (error)
        return error;
    drop_inherited();
    state->own_nodes.id = PD_OWNER_MONITOR;
    pd_owner_add(&state->own_nodes);
    /* In a child, these were about the parent's threads. */
    if (atomic_load(&pd_alert.bits) & PD_ALERT_HOOKS_ON_TRIAL)
        atomic_fetch_or(&pd_alert.bits, PD_ALERT_HOOKS_DOUBTED);
    atomic_fetch_and(&pd_alert.bits, HOOKS_UNFIT | PD_ALERT_FENCE);
    state->ready = true;
    return 0;
}

static int open_maps(struct pd_state *state)
{
    if (atomic_load(&state->maps_fd))
        return 0;
    const int error = pd_file_keep(pd_open(PD_MAPS_PATH), &maps_file);
    if (error)
        return pindown_fail(-ENOSYS, "cannot tell kinds of memory apart without %s: %s",
                            PD_MAPS_PATH, pd_strerror(error));
    atomic_store(&state->maps_fd, maps_file.fd);
    return 0;
}

void pd_hooks_retry(void)
{
    const bool were_trusted = hooks_tried;
    pd_hooks_try(hooks_tried);
    hooks_tried = true;
    /* What only the hooks were guarding may have gone while they were in doubt. */
    if (were_trusted)
        pd_release_matching(PD_NODE_HEARS | PD_NODE_EVENTS, PD_NODE_HEARS);
    atomic_fetch_and(&pd_alert.bits, ~(uint32_t)PD_ALERT_HOOKS_ON_TRIAL);
}

/* unfit: the alert bits that rule the hooks out. */
static int test_hooks(uint32_t unfit)
{
    pd_hooks_audit();
    if (!hooks_tried || atomic_load(&pd_alert.bits) & (PD_ALERT_HOOKS_DOUBTED | unfit))
        pd_hooks_retry();
    const uint32_t alerts = atomic_load(&pd_alert.bits) & unfit;
    if (!alerts)
        return 0;
    char gap[PD_MESSAGE_SIZE];
    pd_hooks_explain(alerts, gap, sizeof gap);
    return pindown_fail(-ENOSYS, "%s", gap);
}

static int start_events(struct pd_state *state)
{
    if (state->event_users && atomic_load(&pd_alert.bits) & PD_ALERT_EVENTS_LOST)
        return pindown_fail(-ENOSYS, "the program has closed the userfaultfd");
    const int error = state->event_users ? 0 : pd_events_start();
    if (!error)
        state->event_users++;
    return error;
}

static void explain(struct pd_client *client, const char *text)
{
    pd_append(client->why, sizeof client->why, text);
}

static bool works(struct pd_client *client, int error)
{
    if (error)
        explain(client, pindown_last_error());
    return !error;
}

static void choose(struct pd_state *state, struct pd_client *client)
{
    client->monitor = PINDOWN_MONITOR_DISABLED;
    if (!works(client, open_maps(state))) {
        explain(client, "to cache, mount /proc");
        return;
    }
    /* Patching is quicker, and at some sites only possible, before there is a second thread. */
    const bool patched = works(client, pd_hooks_install());
    const bool events = works(client, start_events(state));
    const bool hooks =
        patched && works(client, test_hooks(events ? PD_ALERT_HOOKS_BROKEN : HOOKS_UNFIT));
    client->uses = (hooks ? PINDOWN_USES_HOOKS : 0) | (events ? PINDOWN_USES_EVENTS : 0) |
                   (events && !hooks ? PINDOWN_USES_PROBE : 0);
    if (events)
        client->monitor = hooks ? PINDOWN_MONITOR_AUTO : PINDOWN_MONITOR_USERFAULTFD;
    else if (hooks)
        client->monitor = PINDOWN_MONITOR_MEMHOOKS;
    if (events && hooks)
        explain(client, "the first choice, and both passed the self-test");
    else if (hooks)
        explain(client, "to see releases that are made without libc too, allow userfaultfd, on "
                        "Linux 5.15 or later");
    else if (!events)
        explain(client,
                "to cache, allow userfaultfd, on Linux 5.15 or later, or the patching of libc");
    else if (!patched)
        explain(client,
                "for hits with no system call, link glibc dynamically and allow writable code");
}

static int start_by_name(struct pd_state *state, struct pd_client *client, uint32_t monitor)
{
    static const uint32_t uses[PINDOWN_MONITOR_DISABLED + 1] = {
        [PINDOWN_MONITOR_STRICT] = PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE,
        [PINDOWN_MONITOR_USERFAULTFD] = PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE,
        [PINDOWN_MONITOR_MEMHOOKS] = PINDOWN_USES_HOOKS,
    };
    const bool events = uses[monitor] & PINDOWN_USES_EVENTS;
    const bool hooks = uses[monitor] & PINDOWN_USES_HOOKS;
    int error = monitor == PINDOWN_MONITOR_DISABLED ? 0 : open_maps(state);
    if (!error && hooks)
        error = pd_hooks_install();
    if (!error && events && !(error = start_events(state)))
        client->uses = PINDOWN_USES_EVENTS;
    if (!error && hooks)
        error = test_hooks(events ? PD_ALERT_HOOKS_BROKEN : HOOKS_UNFIT);
    if (error)
        return pindown_fail(error, "the monitor \"%s\" does not work here: %s", names[monitor],
                            pindown_last_error());
    client->monitor = monitor;
    client->uses = uses[monitor];
    explain(client, "asked for by name");
    return 0;
}

static void leave(struct pd_state *state, struct pd_client *client)
{
    if (client->uses & PINDOWN_USES_EVENTS && --state->event_users == 0)
        pd_events_stop();
    pd_owner_remove(&client->owner);
    client->uses = 0;
    client->why[0] = '\0';
    if (--state->clients)
        return;
    atomic_store(&state->listening, false);
    pd_release_matching(PD_NODE_MAPPING, PD_NODE_MAPPING);
    atomic_store(&state->maps_fd, 0);
    pd_file_close(&maps_file);
}

static int enter(struct pd_state *state, struct pd_client *client, uint32_t monitor,
                 int (*ready)(void *ctx), void *ctx)
{
    int error = make_ready(state);
    if (!error)
        error = pd_owner_add(&client->owner);
    if (error)
        return error;
    state->clients++;
    atomic_store(&state->listening, true);
    if (monitor == PINDOWN_MONITOR_AUTO)
        choose(state, client);
    else
        error = start_by_name(state, client, monitor);
    if (!error && ready)
        error = ready(ctx);
    if (error)
        leave(state, client);
    else
        atomic_store(&client->attached, true);
    return error;
}

int pd_client_attach(struct pd_client *client, uint32_t monitor, int (*ready)(void *ctx), void *ctx)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = pd_wiped_once(&pd_state_, sizeof(struct pd_state));
    if (error)
        return error;
    /* Before our lock: a constructor that opens a cache holds the loader's lock already. */
    pd_stay_loaded();
    pd_hooks_prepare();
    pthread_once(&once, add_fork_handlers);

    struct pd_state *const state = pd_state();
    const int cancel = begin_setup(state);
    if (!atomic_load(&client->attached))
        error = enter(state, client, monitor, ready, ctx);
    end_setup(state, cancel);
    return error;
}

void pd_client_detach(struct pd_client *client)
{
    struct pd_state *const state = pd_state();
    const int cancel = begin_setup(state);
    atomic_store(&client->attached, false);
    leave(state, client);
    end_setup(state, cancel);
}
