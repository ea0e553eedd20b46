/* SPDX-License-Identifier: MIT */
/* What all operations share: starting, blocking, time limits and completion. */
#include "inside.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_OPS = 65536 };

void pd_op_move(struct pd_op *op, struct pd_op_list *list)
{
    if (op->list)
        TAILQ_REMOVE(op->list, op, link);
    op->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, op, link);
}

struct pd_op *pd_event_make(enum pindown_completion_kind kind, uint64_t peer)
{
    struct pd_op *const op = calloc(1, sizeof *op);
    if (op) {
        op->result.why = "";
        op->result.kind = kind;
        op->result.peer = peer;
    }
    return op;
}

void pd_event_report(struct pd_core *core, struct pd_op *event)
{
    core->operations++;
    pd_op_complete(core, event);
}

static void count_collected(struct pd_core *core)
{
    if (core->operations-- >= MAX_OPS)
        pd_made_room(core);
}

static int launch(struct pd_core *core, struct pd_op *op, pd_start_fn *start)
{
    if (core->operations >= MAX_OPS)
        return pindown_fail(-EAGAIN, "%d operations are outstanding", MAX_OPS);
    /* The timer is set first, since the operation may complete inside start(). */
    if (op->deadline != PD_NEVER)
        TAILQ_INSERT_TAIL(&core->timed, op, timer);
    const int error = start(core, op);
    if (error) {
        PD_REMOVE(&core->timed, op, timer);
        return error;
    }
    core->operations++;
    if (op->deadline < core->next_deadline && !op->completed) {
        core->next_deadline = op->deadline;
        core->wakeup_pending = true;
    }
    return 0;
}

static int run_queued(struct pd_core *core, const struct pd_op *model, size_t size,
                      pd_start_fn *start)
{
    struct pd_op *const op = malloc(size);
    if (!op)
        return pindown_fail(-ENOMEM, "no memory for an operation");
    const int error = launch(core, memcpy(op, model, size), start);
    if (error)
        free(op);
    core->gave_eagain |= error == -EAGAIN;
    return error;
}

struct attempt {
    struct pd_op *op;
    pd_start_fn *start;
    int error;
};

static bool try_launch(struct pd_core *core, void *arg)
{
    struct attempt *const attempt = arg;
    attempt->error = launch(core, attempt->op, attempt->start);
    return attempt->error != -EAGAIN;
}

static bool is_completed(struct pd_core *core, void *op)
{
    (void)core;
    return ((const struct pd_op *)op)->completed;
}

static void wait_for(struct pd_core *core, struct pd_op *op, pd_abandon_fn *abandon)
{
    struct pd_waiter waiter = {.ready = is_completed, .abandon = abandon, .arg = op};
    op->waiter = &waiter;
    if (!op->completed)
        pd_wait_as(core, &waiter, PD_NEVER);
    op->waiter = NULL;
    count_collected(core);
}

/* The operation of a canceled thread ends as if its time limit had passed. */
static void abandon_op(struct pd_core *core, void *arg)
{
    struct pd_op *const op = arg;
    if (!op->completed && !op->peer)
        pd_op_complete(core, op);
    if (!op->completed) {
        PD_REMOVE(&core->timed, op, timer);
        TAILQ_INSERT_TAIL(&core->timed, op, timer);
        core->next_deadline = op->deadline = core->clock.now;
    }
    wait_for(core, op, NULL);
}

static void abandon_attempt(struct pd_core *core, void *attempt)
{
    (void)attempt;
    core->blocked--;
}

static int run_blocking(struct pd_core *core, struct pd_op *op, pd_start_fn *start,
                        struct pindown_completion *out)
{
    struct attempt attempt = {op, start, 0};
    if (!try_launch(core, &attempt)) {
        core->blocked++;
        pd_wait_cancelable(core, op->deadline, try_launch, abandon_attempt, &attempt);
        core->blocked--;
    }
    if (attempt.error == -EAGAIN)
        return pindown_fail(-ETIMEDOUT, "the time limit passed: %s", pindown_last_error());
    if (attempt.error)
        return attempt.error;
    wait_for(core, op, abandon_op);
    op->result.context = NULL;
    if (out && (!op->result.error || op->result.error == -EMSGSIZE))
        *out = op->result;
    if (op->result.error)
        return pindown_fail(op->result.error, "%s (%s)", op->result.why,
                            strerror(-op->result.error));
    return 0;
}

int pd_op_run(struct pd_core *core, struct pd_op *op, size_t size, int timeout_ms,
              pd_start_fn *start, struct pindown_completion *out)
{
    const int error = pd_enter(core);
    if (error)
        return error;
    op->result.why = "";
    op->deadline = pd_deadline(core, timeout_ms);
    return pd_leave(core, op->result.context == PINDOWN_BLOCK ? run_blocking(core, op, start, out)
                                                              : run_queued(core, op, size, start));
}

void pd_op_fail(struct pd_op *op, int error, const char *why)
{
    if (!op->result.error) {
        op->result.error = error;
        op->result.why = why;
    }
}

void pd_op_complete(struct pd_core *core, struct pd_op *op)
{
    PD_REMOVE(&core->timed, op, timer);
    pd_op_move(op, NULL);
    op->completed = true;
    if (op->waiter) {
        pd_wake(core, op->waiter);
    } else if (op->result.context != PINDOWN_BLOCK) {
        pd_op_move(op, &core->completed);
        pd_wake_collector(core);
    }
}

size_t pd_ops_collect(struct pd_core *core, size_t max, struct pindown_completion *out)
{
    size_t count = 0;
    PD_EACH (struct pd_op, op, &core->completed) {
        if (count == max)
            break;
        out[count++] = op->result;
        pd_op_move(op, NULL);
        free(op);
        count_collected(core);
    }
    return count;
}

void pd_ops_expire(struct pd_core *core, void (*end)(struct pd_peer *peer))
{
    if (core->clock.now < core->next_deadline)
        return;
    core->next_deadline = PD_NEVER;
    for (struct pd_op *op = TAILQ_FIRST(&core->timed), *next; op; op = next) {
        next = TAILQ_NEXT(op, timer);
        if (op->deadline > core->clock.now) {
            core->next_deadline = pd_earlier(op->deadline, core->next_deadline);
            continue;
        }
        PD_REMOVE(&core->timed, op, timer);
        pd_op_fail(op, -ETIMEDOUT, "the time limit passed");
        if (op->peer)
            end(op->peer);
        else
            pd_op_complete(core, op);
    }
}

void pd_ops_free(struct pd_op_list *list)
{
    PD_EACH (struct pd_op, op, list)
        free(op);
}
