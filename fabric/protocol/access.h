/* SPDX-License-Identifier: MIT */
/*
 * An access is an operation on a peer's region. remote.c checks it, access.c cuts it into parts and
 * keeps the order, and part.c moves each part.
 */
#ifndef FABRIC_ACCESS_H
#define FABRIC_ACCESS_H

#include "protocol.h"

struct pindown_remote {
    TAILQ_ENTRY(pindown_remote) link; /* in fabric.remotes */
    struct pindown_fabric *fabric;
    struct pd_descriptor descriptor;
    uint64_t peer;
    unsigned users; /* the caller, and each operation */
    bool failed;    /* a write, flush or commit has completed with an error */
    /* These are set without the lock, as calls return. */
    atomic_bool call_failed; /* a write, flush or commit could not start */
    atomic_bool
        flush_refused; /* the latest flush was refused: for its arguments, or with -EAGAIN */
};

struct pd_access {
    struct pd_op op;
    struct pindown_remote *remote;
    const struct pindown_block *blocks; /* a flush and a commit have one, with no buffer */
    size_t block_count;
    uint64_t value; /* of a commit; or the kind of a flush */
    bool on_gpu;    /* one of its buffers is */

    /* access.c */
    struct pindown_block only_block; /* or else blocks is allocated, unless the call blocks */
    bool after_failed_call;
    size_t next_block, next_byte; /* where the next part begins */
    bool all_started;
    unsigned open_parts;
    struct pd_part *prepared; /* the next part, if it has been made */
};

/* One RMA transfer, or one request to the target. */
struct pd_part {
    /* access.c sets these. */
    struct pd_access *access;
    struct pindown_block range;
    const struct pindown_block *list; /* blocks that travel as one, of range.len bytes; or NULL */
    size_t list_count;
    bool one_sided;
    void (*done)(struct pd_peer *peer);

    TAILQ_ENTRY(pd_part) link; /* in one of its peer's two lists, once started */
    char *buf;                 /* range.buf, or else our own */
    size_t received;
    bool chunk_failed;
    struct pd_lease source;
    struct pd_transfer transfer;
};

/* access.c */
enum pindown_flush_method pd_flush_method(const struct pd_descriptor *region, uint64_t kind);
int pd_access_start(struct pd_core *core, struct pd_op *op);
void pd_remote_release(struct pindown_remote *remote);

/* part.c. A part that has started frees itself, and records its error in the access. */
int pd_part_make(struct pd_peer *peer, const struct pd_part *model, struct pd_part **part);
int pd_part_start(struct pd_peer *peer, struct pd_part *part);
void pd_part_free(struct pd_peer *peer, struct pd_part *part);

#endif
