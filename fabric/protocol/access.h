/* SPDX-License-Identifier: MIT */
/* An operation on a peer's region. remote.c checks it, and access.c runs it. */
#ifndef FABRIC_ACCESS_H
#define FABRIC_ACCESS_H

#include "protocol.h"

struct pindown_remote {
    TAILQ_ENTRY(pindown_remote) link; /* in fabric.remotes */
    struct pindown_fabric *fabric;
    struct pd_descriptor descriptor;
    uint64_t peer;
    unsigned users;            /* the caller, and each operation */
    atomic_bool failed;        /* also set without the lock, by a call that could not start */
    atomic_bool flush_refused; /* the latest flush was refused for its arguments */
};

enum pd_access_state { PD_ACCESS_NEW, PD_ACCESS_STARTED, PD_ACCESS_DONE };

struct pd_access {
    struct pd_op op;
    struct pindown_remote *remote;
    char *buf;
    size_t len;
    uint64_t offset, value;
    bool on_gpu;

    enum pd_access_state state;
    size_t received;
    void *bounce;
    struct pd_transfer transfer; /* its lease also registers a rendezvous source */
};

enum pindown_flush_method pd_flush_method(const struct pd_descriptor *region, uint64_t kind);
int pd_access_start(struct pd_core *core, struct pd_op *op);
void pd_remote_release(struct pindown_remote *remote);

#endif
