/* SPDX-License-Identifier: MIT */
/*
 * Operations, timers and waiting: what an endpoint has whatever it moves. One mutex guards the
 * whole endpoint. Functions of this and every other layer expect it held, unless they say
 * otherwise.
 */
#ifndef FABRIC_CORE_H
#define FABRIC_CORE_H

#include "base/clock.h"
#include "base/list.h"

#include <pindown/fabric.h>

#include <pthread.h>
#include <stdatomic.h>

struct pd_core;
TAILQ_HEAD(pd_op_list, pd_op);

/* The first member of each kind of operation. */
struct pd_op {
    TAILQ_ENTRY(pd_op) link;
    struct pd_op_list *list;  /* that link is in, or NULL */
    TAILQ_ENTRY(pd_op) timer; /* in core.timed */
    int64_t deadline;
    struct pindown_completion result;
    bool completed;
    struct pd_waiter *waiter; /* of a blocking call */
    struct pd_peer *peer;     /* NULL for a receive that is not matched */
};

/* The event loop, which whoever waits has to turn. */
struct pd_loop {
    void (*turn)(struct pd_core *core);
    bool (*may_sleep)(struct pd_core *core);
};

struct pd_core {
    const bool *ours; /* points into a page that fork() clears, so it is false in a child */
    pthread_mutex_t lock;
    const struct pd_loop *loop;
    struct pd_clock clock;
    int64_t turned_at, next_tick, next_deadline;

    TAILQ_HEAD(, pd_waiter) waiters;
    struct pd_waiter *leader; /* the waiter that sleeps on the provider */
    int provider_fd;          /* -1 while the endpoint is down */
    int wakeup_fd, user_fd, timer_fd;
    bool wakeup_written;     /* wakeup_fd is readable already */
    bool wakeup_pending;     /* the leader, or a program that waits on user_fd, must be woken */
    bool fd_exported, armed; /* user_fd was asked for; the program may be waiting on it */
    bool gave_eagain;        /* so a poll must return once there is room again */
    unsigned blocked;        /* blocking calls that wait for room */
    atomic_uint wakes;       /* calls for a poll to return; relaxed, as wakeup_fd does the waking */
    unsigned wakes_broadcast; /* the value of wakes when all waiters were last woken */
    unsigned wakes_taken;     /* the value of wakes when a poll last returned empty */

    struct pd_op_list completed, timed;
    uint64_t operations; /* started, and not yet collected */
};

/* These go around work that is done without the lock, and must not be left half done. */
static inline int pd_forbid_cancel(void)
{
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline int pd_restore_cancel(int before, int result)
{
    pthread_setcancelstate(before, NULL);
    return result;
}

/* wait.c. pd_core_close() follows pd_core_open() whatever its result. */
int pd_core_open(struct pd_core *core, const struct pd_loop *loop);
void pd_core_close(struct pd_core *core);
/* These take and drop the lock. Between them a thread cannot be canceled, unless it asks to be. */
int pd_enter(struct pd_core *core);
int pd_leave(struct pd_core *core, int result);
/* These drop it around slow work, and take it again. */
void pd_unlock(struct pd_core *core);
void pd_relock(struct pd_core *core);
int64_t pd_deadline(struct pd_core *core, int64_t timeout_ms);
/* Asks for a tick, the pass of the event loop over all peers, in this time or less. */
void pd_tick_in(struct pd_core *core, int64_t ms);
bool pd_take_tick(struct pd_core *core);
typedef bool pd_ready_fn(struct pd_core *core, void *arg);
/* Turns the event loop until ready() or the deadline, and drops the lock to sleep. */
bool pd_wait(struct pd_core *core, int64_t deadline, pd_ready_fn *ready, void *arg);
/*
 * The same, but the thread may be canceled in its sleep. It then calls abandon(), which must leave
 * nothing that points into its stack, and pd_leave().
 */
typedef void pd_abandon_fn(struct pd_core *core, void *arg);
bool pd_wait_cancelable(struct pd_core *core, int64_t deadline, pd_ready_fn *ready,
                        pd_abandon_fn *abandon, void *arg);
/* Makes the thread that sleeps on the provider look again. */
void pd_wake_leader(struct pd_core *core);
void pd_wake_all(struct pd_core *core);
/* Says that a call which gave -EAGAIN may now succeed. */
void pd_made_room(struct pd_core *core);

/* op.c */
/* Starts op or fails, leaving it in no list. It is called again after -EAGAIN. */
typedef int pd_start_fn(struct pd_core *core, struct pd_op *op);
/*
 * Runs the operation of this size that begins with op, or a copy of it if the call does not block.
 * It takes the lock. out is for a blocking call, and may be NULL.
 */
int pd_op_run(struct pd_core *core, struct pd_op *op, size_t size, int timeout_ms,
              pd_start_fn *start, struct pindown_completion *out);
/* Makes a peer event beforehand, so that pd_event_report() cannot fail. */
struct pd_op *pd_event_make(enum pindown_completion_kind kind, uint64_t peer);
void pd_event_report(struct pd_core *core, struct pd_op *event);
/* Takes op out of its list, if any, and appends it to another, if that is not NULL. */
void pd_op_move(struct pd_op *op, struct pd_op_list *list);
/* The first error is kept. */
void pd_op_fail(struct pd_op *op, int error, const char *why);
void pd_op_complete(struct pd_core *core, struct pd_op *op);
/* Fails the operations whose time is up. One that has a peer completes once that has ended. */
void pd_ops_expire(struct pd_core *core, void (*end)(struct pd_peer *peer));
void pd_ops_free(struct pd_op_list *list);

/* poll.c: pindown_fabric_poll() and its like. All but the first take the lock if they need it. */
int pd_poll_set_provider(struct pd_core *core, int fd);
int pd_poll(struct pd_core *core, size_t max, int timeout_ms, struct pindown_completion *out);
void pd_poll_wake(struct pd_core *core);
int pd_poll_fd(struct pd_core *core);

#endif
