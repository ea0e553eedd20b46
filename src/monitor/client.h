/* SPDX-License-Identifier: MIT */
/* A user of the monitors: a cache or a watcher. */
#ifndef PD_MONITOR_CLIENT_H
#define PD_MONITOR_CLIENT_H

#include <pindown/pindown.h>

#include "monitor/state.h"

/* Must lie in memory that a fork wipes. */
struct pd_client {
    struct pd_owner owner;
    _Atomic bool attached;
    uint32_t monitor, uses;
    char why[448];
};

/* Applies PINDOWN_MONITOR to a request for AUTO, and checks the range. */
int pd_monitor_setting(uint32_t *monitor);

/*
 * Starts what the monitor needs. ready(ctx), if any, then runs under the setup lock, and may fail.
 * Does nothing if the client is attached already, as when two threads of a child race to revive it.
 */
int pd_client_attach(struct pd_client *client, uint32_t monitor, int (*ready)(void *ctx),
                     void *ctx);
/* The client has no node left. */
void pd_client_detach(struct pd_client *client);

/* PINDOWN_USES_*, after what has happened to the hooks and events since the attach. */
uint32_t pd_client_uses(const struct pd_client *client);
struct pindown_monitor_info pd_client_describe(const struct pd_client *client);

/* The PD_ALERT_ bits that keep the client from caching or from its fast path, and that last. */
uint32_t pd_client_setbacks(const struct pd_client *client);
/* Appends the cause of each, and its remedy. */
void pd_explain_setbacks(uint32_t setbacks, char *text, size_t size);

enum pd_sync {
    PD_SYNCED,    /* every release that has returned has reached the nodes */
    PD_SYNC_BUSY, /* events kept coming for all of the tries */
    PD_SYNC_OFF,  /* nothing is monitored */
};
enum { PD_SYNC_BRIEFLY = 32, PD_SYNC_PATIENTLY = 4000 };

/* With no lock held: it may repeat the hooks' self-test. */
enum pd_sync pd_client_sync(const struct pd_client *client, uint32_t more_uses, unsigned tries);

/* Repeats the hooks' self-test if it is due, and nobody else is running it. With no lock held. */
void pd_client_settle_doubt(const struct pd_client *client);

/* For client.c and sync.c. Under the setup lock. */
void pd_hooks_retry(void);

#endif
