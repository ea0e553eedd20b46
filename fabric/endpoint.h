/* SPDX-License-Identifier: MIT */
/*
 * The inside of an endpoint.
 *
 * The provider is asked for three things: small sends, RMA reads and, into one-sided regions, RMA
 * writes. A large payload goes by rendezvous: the sender registers its buffer (the source) and
 * sends the key in a rendezvous request, and the receiver reads the buffer (but see push.c). So
 * this library knows of every moment at which the provider may touch a caller's buffer, and for
 * which peer.
 *
 * The only way to make a provider let go of a transfer is to close its endpoint (a restart). Other
 * peers lose only their one-sided transfers in flight: packets are numbered and kept until
 * acknowledged, and rendezvous reads are repeated.
 *
 * One mutex guards all of it. The functions here expect it held, unless they say otherwise. They
 * never free a peer under their caller: pd_peer_end() only marks it, and the next tick (the
 * periodic timer pass over all peers) frees it.
 */
#ifndef FABRIC_ENDPOINT_H
#define FABRIC_ENDPOINT_H

#include "base/address.h"
#include "base/list.h"
#include "base/storage.h"
#include "base/wire.h"

#include <errno.h>
#include <pindown/libfabric.h>
#include <pindown/pool.h>
#include <pthread.h>
#include <stdatomic.h>

#define PD_NEVER INT64_MAX

enum {
    PD_MAX_OPS = 65536,
    PD_MAX_REQUESTS = 32, /* that a target holds for one peer */
    PD_RECEIVE_SLOTS = 64,
    PD_REGION_BUCKETS = 1024,
};

struct pd_peer;
TAILQ_HEAD(pd_op_list, pd_op);
TAILQ_HEAD(pd_region_list, pindown_region);

/* A send, receive or RMA that is posted to the provider. done() runs at its completion. */
struct pd_post {
    TAILQ_ENTRY(pd_post) link; /* in fabric.posts or fabric.idle_slots */
    struct pd_peer *peer;
    void (*done)(struct pindown_fabric *f, struct pd_post *post, int error, size_t len);
};

struct pd_slot {
    struct pd_post post;
    unsigned char *bytes;
};

/* A registration that is in use for a peer. */
struct pd_hold {
    TAILQ_ENTRY(pd_hold) link; /* in peer.holds */
    struct pd_peer *peer;
    struct pindown_ref *ref;
    unsigned granted; /* the remote right whose key the peer has, or 0 */
    bool is_completion_flag;
};

/* An RMA read or write that we make. */
struct pd_transfer {
    TAILQ_ENTRY(pd_transfer) link; /* in peer.transfers while a piece is still to be posted */
    struct pd_post post;
    struct pd_hold hold;
    char *buf;
    size_t len, moved, piece;
    uint64_t key, addr;
    bool write;
    bool one_sided; /* on a region, and so never repeated; otherwise part of a rendezvous */
    unsigned failures;
    uint64_t restarts; /* the count at the last try: a failure across our restart is not counted */
    /* push.c */
    struct pd_hold flag_hold;
    uint64_t flag_key;
    unsigned char completion_flag;
    bool pushing; /* the source that hold registers is being written to the peer */
    void (*done)(struct pd_peer *peer, struct pd_transfer *transfer, int error);
};

/* A thread that sleeps in the library. */
struct pd_waiter {
    TAILQ_ENTRY(pd_waiter) link; /* in fabric.waiters */
    pthread_cond_t *cond;        /* only while it sleeps as a follower */
    bool collects;               /* it takes queued completions */
};

enum pd_op_state { PD_OP_NEW, PD_OP_STARTED, PD_OP_DONE, PD_OP_COMPLETED };

struct pd_op {
    TAILQ_ENTRY(pd_op) link;
    /* fabric.receives, peer.ops, peer.accesses, fabric.completed, fabric.spare_ops or NULL */
    struct pd_op_list *list;
    TAILQ_ENTRY(pd_op) timer; /* in fabric.timed */
    int64_t deadline;
    int timeout_ms;
    struct pindown_completion result;
    enum pd_op_state state;
    struct pd_waiter *waiter; /* of a blocking call */
    struct pd_peer *peer;     /* NULL for a receive that is not matched */
    char *buf;
    size_t len;
    bool on_gpu;                 /* see gpu.h */
    struct pd_transfer transfer; /* its hold also registers a rendezvous source */
    /* Messages. */
    uint64_t ignore, id;
    bool tagged;
    /* Accesses to a region. */
    struct pindown_remote *remote;
    uint64_t offset, value;
    size_t received;
    void *bounce;
};

enum pd_peer_state { PD_CONNECTING, PD_LIVE, PD_ENDING };

struct pd_peer {
    TAILQ_ENTRY(pd_peer) link; /* in fabric.peers */
    struct pindown_fabric *fabric;
    uint64_t id, token, their_token;
    union pd_address address;
    uint64_t fi_addr;
    enum pd_peer_state state;
    TAILQ_HEAD(, pd_hold) holds;
    struct pd_op_list ops;

    /* peer.c. Times are on the clock fabric.awake. */
    int64_t heard_at, pinged_at, broken_at, ended_at;
    unsigned pings;
    bool broken; /* the provider failed or refused something since we last heard from it */
    /* Our restart broke the connection, so reconnect_ms does not run until the peer is heard. */
    bool timer_suspended;
    bool fenced;  /* the peer's reads of our sources are over */
    bool writing; /* the peer was ended while it may have been writing to our buffers */
    bool said_bye;
    int error;
    const char *why;
    struct pd_op *left; /* its PINDOWN_PEER_LEFT, made early so that it cannot be lost */
    int *connect_error; /* where a waiting connect wants the error */

    /* link.c */
    TAILQ_HEAD(, outgoing) packets; /* numbered, and not yet acknowledged */
    struct outgoing *unsent;        /* the first of them to transmit, or NULL */
    TAILQ_HEAD(, pd_transfer) transfers;
    size_t queued_bytes;
    uint32_t next_seq, sent_seq, acked_seq, expected_seq, told_seq;
    unsigned posts, one_sided_waiting;
    uint8_t owed_flags;
    bool owes_ack;
    int64_t retry_at, rewound_at;
    int backoff;

    /* message.c. Costs are running totals, modulo 2^32. */
    uint32_t cost_sent, cost_credited, cost_arrived, cost_matched, cost_told;
    uint64_t last_rendezvous_id;

    /* remote.c */
    struct pd_op_list accesses;
    struct pd_op *unstarted; /* the first of them to start, or NULL */
    unsigned access_count, open_requests;
    bool committing;

    /* target.c */
    TAILQ_HEAD(, request) requests;
    unsigned request_count;
};

struct pindown_region {
    TAILQ_ENTRY(pindown_region) link; /* in a bucket of fabric.regions */
    struct pindown_fabric *fabric;
    struct pd_descriptor descriptor;
    struct pd_storage storage;
    struct pindown_ref *ref; /* if one-sided */
    unsigned users;          /* requests and syncs under way */
    int sync_error; /* the kernel reports a failed sync once; every later flush gets this */
    bool withdrawn;
};

struct pindown_remote {
    TAILQ_ENTRY(pindown_remote) link; /* in fabric.remotes */
    struct pindown_fabric *fabric;
    struct pd_descriptor descriptor;
    uint64_t peer;
    unsigned users;            /* the caller, and each operation */
    atomic_bool failed;        /* also set without the lock, by a call that could not start */
    atomic_bool flush_refused; /* the latest flush was refused for its arguments */
};

struct pindown_fabric {
    const bool *ours; /* points into a page that fork() clears, so it is false in a child */
    pthread_mutex_t lock;
    struct pindown_fabric_options options;
    struct pindown_fabric_info counters;
    bool closing; /* each packet asks for its acknowledgement at once */

    /* provider.c */
    struct fi_info *info;
    struct fid_fabric *fi_fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;    /* NULL after a restart that failed */
    int cq_fd, listen_fd; /* the provider's own, or -1 */
    union pd_address address;
    bool verbs, reads_are_unsafe;
    bool reads_expose; /* the target of a read has a remote right to be written */
    size_t max_piece, max_posts, post_count;
    struct pindown_cache *cache;
    struct pindown_pool *pool;
    struct pindown_ref *slots_ref;
    struct pd_slot slots[PD_RECEIVE_SLOTS];
    TAILQ_HEAD(, pd_post) posts, idle_slots;

    /* progress.c */
    int64_t now, awake; /* milliseconds; awake leaves out the times when nobody polled */
    int64_t progressed_at, next_tick, next_deadline;
    int64_t ping_ms, grace_ms;
    TAILQ_HEAD(, pd_waiter) waiters;
    struct pd_waiter *leader; /* the waiter that sleeps on the provider */
    int wakeup_fd, user_fd, timer_fd;
    bool wakeup_written;     /* wakeup_fd is readable already */
    bool wakeup_pending;     /* the leader, or a program that waits on user_fd, must be woken */
    bool fd_exported, armed; /* user_fd was asked for; the program may be waiting on it */
    bool gave_eagain;        /* so a poll must return once there is room again */
    unsigned blocked;        /* blocking calls that wait for room */
    atomic_uint wakes;       /* calls for a poll to return; relaxed, as wakeup_fd does the waking */
    unsigned wakes_broadcast; /* the value of wakes when all waiters were last woken */
    unsigned wakes_taken;     /* the value of wakes when a poll last returned empty */

    /* op.c */
    struct pd_op_list completed, timed, spare_ops;
    unsigned spare_count;

    /* peer.c */
    TAILQ_HEAD(, pd_peer) peers;
    struct pd_peer **table;
    size_t table_size, next_slot;
    uint64_t peers_made;
    bool needs_restart; /* a connection fails everything, and the provider does not replace it */

    /* message.c; [1] is for tagged messages */
    struct pd_op_list receives[2];
    TAILQ_HEAD(, arrival) arrivals[2];
    size_t orphan_bytes, lost_bytes;

    /* region.c, target.c, remote.c */
    struct pd_region_list regions[PD_REGION_BUCKETS];
    TAILQ_HEAD(, request) syncs;
    TAILQ_HEAD(, pindown_remote) remotes;
    bool syncing;
};

/* provider.c */
int pd_provider_open(struct pindown_fabric *f);
void pd_provider_stop(struct pindown_fabric *f);
void pd_provider_close(struct pindown_fabric *f);
void pd_provider_restart(struct pindown_fabric *f);
void pd_provider_drain(struct pindown_fabric *f);
bool pd_provider_may_sleep(struct pindown_fabric *f);
int pd_provider_add(struct pindown_fabric *f, const union pd_address *address, uint64_t *fi_addr);
void pd_provider_remove(struct pindown_fabric *f, uint64_t fi_addr);
int pd_provider_send(struct pd_post *post, const void *bytes, size_t len,
                     const struct pindown_ref *ref);
int pd_provider_transfer(struct pd_transfer *transfer);

/* hold.c */
void *pd_buffer_alloc(struct pindown_fabric *f, size_t len);
void pd_buffer_free(struct pindown_fabric *f, void *buffer);
int pd_hold_local(struct pd_peer *peer, const void *buf, size_t len, unsigned access,
                  struct pd_hold *hold);
/* Lets the peer read the buffer, and gives the length, key and address that it needs. */
int pd_hold_source(struct pd_peer *peer, const void *buf, size_t len, struct pd_hold *hold,
                   uint64_t words[3]);
/* Lets the peer write the buffer. */
int pd_hold_sink(struct pd_peer *peer, void *buf, size_t len, struct pd_hold *hold);
struct pd_hold *pd_hold_find(const struct pd_peer *peer, unsigned granted, uint64_t key);
void pd_hold_release(struct pd_hold *hold);
void pd_holds_revoke(struct pd_peer *peer);
bool pd_holds_shared(const struct pd_peer *peer);

/* progress.c. pd_enter() and pd_leave() take and drop the lock. */
int pd_progress_open(struct pindown_fabric *f);
void pd_progress_close(struct pindown_fabric *f);
int pd_progress_include_fd(struct pindown_fabric *f, int fd, bool on);
int pd_enter(struct pindown_fabric *f);
int pd_leave(struct pindown_fabric *f, int result);
int64_t pd_deadline(struct pindown_fabric *f, int64_t timeout_ms);
void pd_tick_in(struct pindown_fabric *f, int64_t ms);
/* Makes progress until ready() or the deadline, dropping the lock to sleep. */
bool pd_wait(struct pindown_fabric *f, int64_t deadline,
             bool (*ready)(struct pindown_fabric *f, void *arg), void *arg);
void pd_wait_for_op(struct pindown_fabric *f, struct pd_op *op);
void pd_wake_for_op(struct pindown_fabric *f, const struct pd_op *op);
void pd_wake_all(struct pindown_fabric *f);
void pd_made_room(struct pindown_fabric *f);

/* op.c */
/* Starts op or fails, leaving it in no list. It is called again after -EAGAIN. */
typedef int pd_start_fn(struct pindown_fabric *f, struct pd_op *op);
/* Runs a copy of model, without the lock held. out is for a blocking call, and may be NULL. */
int pd_op_run(struct pindown_fabric *f, const struct pd_op *model, int timeout_ms,
              pd_start_fn *start, struct pindown_completion *out);
/* It sets op->on_gpu, and refuses a GPU's buffer that the CPU would have to copy. */
int pd_op_check_buffer(const struct pindown_fabric *f, struct pd_op *op, size_t max);
struct pd_op *pd_op_event(enum pindown_completion_kind kind, uint64_t peer);
/* Takes op out of its list, if any, and appends it to another, if that is not NULL. */
void pd_op_move(struct pd_op *op, struct pd_op_list *list);
/* The first error is kept. */
void pd_op_fail(struct pd_op *op, int error, const char *why);
void pd_op_complete(struct pindown_fabric *f, struct pd_op *op);
size_t pd_ops_collect(struct pindown_fabric *f, size_t max, struct pindown_completion *out);
void pd_ops_expire(struct pindown_fabric *f);
void pd_ops_close(struct pindown_fabric *f);

/* peer.c */
struct pd_peer *pd_peer_find(const struct pindown_fabric *f, uint64_t id);
int pd_peer_missing(uint64_t id);
void pd_peer_end(struct pd_peer *peer, int error, const char *why);
/* Ends a peer that broke the protocol. */
void pd_peer_reject(struct pd_peer *peer);
void pd_peer_mark_broken(struct pd_peer *peer);
void pd_peers_receive(struct pindown_fabric *f, const unsigned char *bytes, size_t size);
void pd_peers_tick(struct pindown_fabric *f);
void pd_peers_close(struct pindown_fabric *f);
int pd_random(uint64_t *value);

/* link.c */
/* Queues a numbered packet. sent, if any, completes when the provider has taken it. */
int pd_link_queue(struct pd_peer *peer, const struct pd_packet *packet, struct pd_op *sent);
/* The same, where there is no caller to tell: a failure ends the peer. */
void pd_link_reply(struct pd_peer *peer, const struct pd_packet *packet);
/* Hands an unnumbered packet to the provider now, or fails. */
int pd_link_signal(struct pd_peer *peer, const struct pd_packet *packet);
/* Applies the header's acknowledgement, credit and flags. True for the next numbered packet. */
bool pd_link_accept(struct pd_peer *peer, const struct pd_packet *packet);
/* Queues a transfer whose hold is taken. */
void pd_link_transfer(struct pd_peer *peer, struct pd_transfer *transfer);
/* Queues a read of all or the start of a source that the peer has announced. */
int pd_link_pull(struct pd_peer *peer, void *buf, size_t len, uint64_t key, uint64_t addr,
                 struct pd_transfer *transfer);
/* Counts a failed rendezvous transfer, and ends the peer after too many. */
bool pd_link_may_repeat(struct pd_peer *peer, struct pd_transfer *transfer);
/* Whether a message is not yet acknowledged. */
bool pd_link_has_messages(const struct pd_peer *peer);
void pd_link_pump(struct pd_peer *peer);
void pd_link_drop(struct pd_peer *peer);

/* push.c, in the order of events */
int pd_push_ask(struct pd_peer *peer, struct pd_transfer *transfer);
void pd_push_asked(struct pd_peer *peer, const struct pd_packet *packet);
void pd_push_ended(struct pd_peer *peer, struct pd_transfer *transfer);
void pd_push_arrived(struct pd_peer *peer, const struct pd_packet *packet);

/* message.c */
void pd_message_arrived(struct pd_peer *peer, const struct pd_packet *packet);
void pd_message_taken(struct pd_peer *peer, uint64_t id, int error);
void pd_messages_orphan(struct pd_peer *peer);
/* Drops the unmatched messages of one peer, or of all for PINDOWN_ANY_PEER. */
void pd_messages_discard(struct pindown_fabric *f, uint64_t peer);

/* region.c */
struct pindown_region *pd_region_find(struct pindown_fabric *f, uint64_t id);
void pd_regions_close(struct pindown_fabric *f);

/* target.c */
void pd_target_request(struct pd_peer *peer, const struct pd_packet *packet);
void pd_target_taken(struct pd_peer *peer, int error);
bool pd_target_uses(const struct pd_peer *peer, const struct pindown_region *region);
/* Does one waiting sync, with the lock dropped. */
void pd_target_sync(struct pindown_fabric *f);
void pd_target_drop(struct pd_peer *peer);

/* remote.c */
void pd_remote_reply(struct pd_peer *peer, const struct pd_packet *packet);
void pd_remote_advance(struct pd_peer *peer);
void pd_remote_drop(struct pd_peer *peer);
void pd_remotes_close(struct pindown_fabric *f);

#endif
