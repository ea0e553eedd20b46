/* SPDX-License-Identifier: MIT */
/* Chooses a client's monitor, and starts and stops the parts that all clients share. */
#include "monitor/client.h"

#include <errno.h>

#include "monitor/events/events.h"
#include "monitor/hooks/hooks.h"
#include "monitor/monitor.h"
#include "monitor/notify.h"
#include "monitor/own_nodes.h"
#include "monitor/survey.h"
#include "monitor/userfaultfd/descriptor.h"
#include "monitor/userfaultfd/record.h"
#include "monitor/witness/record.h"
#include "os/board.h"
#include "os/error.h"
#include "os/lock.h"
#include "os/pagemap.h"
#include "os/process.h"
#include "os/settings.h"

struct setup {
    struct pd_lock lock; /* the setup lock: outermost of all, and guards the rest */
    bool ready;
    unsigned clients, event_users;
};
static PD_WIPED(the_setup, struct setup);

/* This thread holds the setup lock for a fork, and may be in a fork handler of the program. */
static _Thread_local bool forking;

static const char *const names[] = {"auto",   "strict",   "userfaultfd", "memhooks",
                                    "manual", "disabled", NULL};

static struct setup *setup(void)
{
    return pd_wiped(&the_setup);
}

const char *pindown_monitor_name(enum pindown_monitor monitor)
{
    return (unsigned)monitor <= PINDOWN_MONITOR_DISABLED ? names[monitor] : NULL;
}

int pd_monitor_read_setting(uint32_t *monitor)
{
    if (*monitor > PINDOWN_MONITOR_DISABLED)
        return pindown_fail(-EINVAL, "monitor %u is not an enum pindown_monitor", *monitor);
    return *monitor ? 0 : pd_setting_word("PINDOWN_MONITOR", names, monitor);
}

/* With the lock held, no child gets libc half patched, or a descriptor that is not recorded yet. */
static void before_fork(void)
{
    pd_lock(&setup()->lock);
    forking = true;
    pd_uffd_before_fork();
}

static void after_fork_in_parent(void)
{
    forking = false;
    pd_uffd_after_fork();
    pd_unlock(&setup()->lock);
}

/* A child's copies of these descriptors would act on its parent. */
static void close_inherited(void)
{
    pd_uffd_close_inherited();
    pd_survey_close();
    pd_pagemap_close();
    pd_board_drop_inherited();
}

/* The program's fork handlers run first, and may have opened a cache already. */
static void after_fork_in_child(void)
{
    forking = false;
    if (!setup()->ready)
        close_inherited();
}

static void add_fork_handlers(void)
{
    /* If this fails, a child only keeps some descriptors, as it does after a raw clone(). */
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Returns the thread's cancel state, for end_setup(). */
static int begin_setup(void)
{
    const int cancel = pd_hold_cancel();
    if (!forking)
        pd_lock(&setup()->lock);
    return cancel;
}

static void end_setup(int cancel)
{
    if (!forking)
        pd_unlock(&setup()->lock);
    pd_allow_cancel(cancel);
}

/* Runs once in each process. */
static int make_ready(void)
{
    if (setup()->ready)
        return 0;
    const int error = pd_index_init();
    if (error)
        return error;
    close_inherited();
    pd_own_nodes_init();
    /* A child has its parent's alerts. Those about the parent's threads no longer apply. */
    if (pd_alerts(PD_ALERT_HOOKS_IN_TEST))
        pd_alert_raise(PD_ALERT_HOOKS_SUSPECT);
    pd_alert_clear(PD_ALERT_DRAINING | PD_ALERT_EVENTS_LOST | PD_ALERT_HOOKS_IN_TEST);
    setup()->ready = true;
    return 0;
}

void pd_retest_suspect_hooks(void)
{
    if (!pd_try_lock(&setup()->lock))
        return;
    if (pd_alerts(PD_ALERT_HOOKS_SUSPECT))
        pd_hooks_self_test();
    pd_unlock(&setup()->lock);
}

/* Events make up for hooks that something bypasses, but nothing makes up for broken ones. */
static int test_hooks(bool with_events)
{
    const uint32_t fatal = with_events ? PD_ALERT_HOOKS_BROKEN : PD_ALERTS_OF_HOOKS;
    pd_hooks_audit();
    if (!pd_hooks_were_tested() || pd_alerts(PD_ALERT_HOOKS_SUSPECT | fatal))
        pd_hooks_self_test();
    const uint32_t alerts = pd_alerts(fatal);
    if (!alerts)
        return 0;
    char cause[PD_MESSAGE_SIZE];
    pd_hooks_explain(alerts, cause, sizeof cause);
    return pindown_fail(-ENOSYS, "%s", cause);
}

static int start_events(void)
{
    if (setup()->event_users && pd_alerts(PD_ALERT_EVENTS_LOST))
        return pindown_fail(-ENOSYS, "the program has closed the userfaultfd");
    const int error = setup()->event_users ? 0 : pd_events_start();
    if (!error)
        setup()->event_users++;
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

/* For "auto": starts all that works here, and notes why the rest does not. */
static void choose(struct pd_client *client)
{
    client->monitor = PINDOWN_MONITOR_DISABLED;
    if (!works(client, pd_survey_open())) {
        explain(client, "to cache, mount /proc");
        return;
    }
    /* Patching comes first: with a second thread it is slower, and at some sites impossible. */
    const bool patched = works(client, pd_hooks_install());
    const bool events = works(client, start_events());
    const bool hooks = patched && works(client, test_hooks(events));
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

static int start_by_name(struct pd_client *client, uint32_t monitor)
{
    static const uint32_t uses[PINDOWN_MONITOR_DISABLED + 1] = {
        [PINDOWN_MONITOR_STRICT] = PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE,
        [PINDOWN_MONITOR_USERFAULTFD] = PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE,
        [PINDOWN_MONITOR_MEMHOOKS] = PINDOWN_USES_HOOKS,
    };
    const bool events = uses[monitor] & PINDOWN_USES_EVENTS;
    const bool hooks = uses[monitor] & PINDOWN_USES_HOOKS;
    int error = monitor == PINDOWN_MONITOR_DISABLED ? 0 : pd_survey_open();
    if (!error && hooks)
        error = pd_hooks_install();
    if (!error && events && !(error = start_events()))
        client->uses = PINDOWN_USES_EVENTS;
    if (!error && hooks)
        error = test_hooks(events);
    if (error)
        return pindown_fail(error, "the monitor \"%s\" does not work here: %s", names[monitor],
                            pindown_last_error());
    client->monitor = monitor;
    client->uses = uses[monitor];
    explain(client, "asked for by name");
    return 0;
}

static void leave(struct pd_client *client)
{
    if (client->uses & PINDOWN_USES_EVENTS && --setup()->event_users == 0)
        pd_events_stop();
    if (client->is_cache)
        pd_board_leave();
    pd_owner_remove(&client->owner);
    client->uses = 0;
    client->why[0] = '\0';
    pd_witnesses_end_unused();
    if (--setup()->clients)
        return;
    pd_hooks_set_active(false);
    pd_notify_matching(PD_WHERE(kind, PD_KIND_MAPPING));
    pd_survey_close();
    pd_pagemap_close();
}

static int enter(struct pd_client *client, const struct pd_attachment *attachment)
{
    int error = make_ready();
    if (!error)
        error = pd_owner_add(&client->owner);
    if (error)
        return error;
    client->is_cache = attachment->identity_of;
    /* It comes before the event thread, which keeps a copy of its descriptor. */
    if (client->is_cache && (error = pd_board_enter())) {
        pd_owner_remove(&client->owner);
        return error;
    }
    if (client->is_cache)
        pd_witnesses_init(attachment->identity_of);
    setup()->clients++;
    pd_hooks_set_active(true);
    if (attachment->monitor == PINDOWN_MONITOR_AUTO)
        choose(client);
    else
        error = start_by_name(client, attachment->monitor);
    if (!error)
        error = attachment->ready(attachment->ctx);
    if (error)
        leave(client);
    else
        atomic_store(&client->attached, true);
    return error;
}

int pd_monitor_attach(struct pd_client *client, const struct pd_attachment *attachment)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = pd_wiped_init();
    if (error)
        return error;
    /* These take the loader's lock, which a constructor that opens a cache holds before ours. */
    pd_stay_loaded();
    pd_hooks_prepare();
    pthread_once(&once, add_fork_handlers);

    const int cancel = begin_setup();
    if (!pd_monitor_is_attached(client))
        error = enter(client, attachment);
    end_setup(cancel);
    return error;
}

void pd_monitor_detach(struct pd_client *client)
{
    const int cancel = begin_setup();
    atomic_store(&client->attached, false);
    leave(client);
    end_setup(cancel);
}
