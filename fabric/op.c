/* SPDX-License-Identifier: MIT */
/* What all operations share: starting, blocking, time limits and completion. */
#include "base/gpu.h"
#include "endpoint.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SPARE = 256 };

int pd_op_check_buffer(const struct pindown_fabric *f, struct pd_op *op, size_t max)
{
    if (op->len > max)
        return pindown_fail(-EMSGSIZE, "%zu bytes are more than the limit of %zu", op->len, max);
    if (op->len && (!op->buf || !pd_in_bounds((uintptr_t)op->buf, op->len, UINTPTR_MAX)))
        return pindown_fail(-EINVAL, "the buffer is NULL, or wraps around");
    op->on_gpu = f && op->len && pd_is_gpu_buffer(op->buf);
    if (op->on_gpu && !f->verbs)
        return pd_refuse_gpu_buffer(op->buf, "tcp would have to copy it");
    if (op->on_gpu && op->len <= PINDOWN_MAX_INJECT)
        return pd_refuse_gpu_buffer(op->buf, "up to PINDOWN_MAX_INJECT bytes are always copied");
    return 0;
}

void pd_op_move(struct pd_op *op, struct pd_op_list *list)
{
    if (op->list)
        TAILQ_REMOVE(op->list, op, link);
    op->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, op, link);
}

struct pd_op *pd_op_event(enum pindown_completion_kind kind, uint64_t peer)
{
    struct pd_op *const op = calloc(1, sizeof *op);
    if (op) {
        op->result.why = "";
        op->result.kind = kind;
        op->result.peer = peer;
    }
    return op;
}

static void recycle(struct pindown_fabric *f, struct pd_op *op)
{
    pd_op_move(op, NULL);
    if (f->spare_count < MAX_SPARE) {
        pd_op_move(op, &f->spare_ops);
        f->spare_count++;
    } else {
        free(op);
    }
}

static void count_collected(struct pindown_fabric *f)
{
    if (f->counters.operations-- >= PD_MAX_OPS)
        pd_made_room(f);
}

static int launch(struct pindown_fabric *f, struct pd_op *op, pd_start_fn *start)
{
    if (f->counters.operations >= PD_MAX_OPS)
        return pindown_fail(-EAGAIN, "%d operations are outstanding", PD_MAX_OPS);
    /* The timer is set first, since the operation may complete inside start(). */
    if (op->deadline != PD_NEVER)
        TAILQ_INSERT_TAIL(&f->timed, op, timer);
    const int error = start(f, op);
    if (error) {
        PD_REMOVE(&f->timed, op, timer);
        return error;
    }
    f->counters.operations++;
    if (op->deadline < f->next_deadline && op->state != PD_OP_COMPLETED) {
        f->next_deadline = op->deadline;
        f->wakeup_pending = true;
    }
    return 0;
}

static int run_queued(struct pindown_fabric *f, const struct pd_op *model, int64_t deadline,
                      pd_start_fn *start)
{
    struct pd_op *op = TAILQ_FIRST(&f->spare_ops);
    if (op) {
        pd_op_move(op, NULL);
        f->spare_count--;
    } else if (!(op = malloc(sizeof *op))) {
        return pindown_fail(-ENOMEM, "no memory for an operation");
    }
    *op = *model;
    op->result.why = "";
    op->deadline = deadline;
    const int error = launch(f, op, start);
    if (error)
        recycle(f, op);
    f->gave_eagain |= error == -EAGAIN;
    return error;
}

struct attempt {
    struct pd_op *op;
    pd_start_fn *start;
    int error;
};

static bool try_launch(struct pindown_fabric *f, void *arg)
{
    struct attempt *const attempt = arg;
    attempt->error = launch(f, attempt->op, attempt->start);
    return attempt->error != -EAGAIN;
}

static int run_blocking(struct pindown_fabric *f, const struct pd_op *model, int64_t deadline,
                        pd_start_fn *start, struct pindown_completion *out)
{
    struct pd_op op = *model;
    op.result.why = "";
    op.deadline = deadline;
    struct attempt attempt = {&op, start, 0};
    if (!try_launch(f, &attempt)) {
        f->blocked++;
        pd_wait(f, deadline, try_launch, &attempt);
        f->blocked--;
    }
    if (attempt.error == -EAGAIN)
        return pindown_fail(-ETIMEDOUT, "the time limit passed: %s", pindown_last_error());
    if (attempt.error)
        return attempt.error;
    pd_wait_for_op(f, &op);
    count_collected(f);
    op.result.context = NULL;
    if (out && (!op.result.error || op.result.error == -EMSGSIZE))
        *out = op.result;
    if (op.result.error)
        return pindown_fail(op.result.error, "%s (%s)", op.result.why, strerror(-op.result.error));
    return 0;
}

int pd_op_run(struct pindown_fabric *f, const struct pd_op *model, int timeout_ms,
              pd_start_fn *start, struct pindown_completion *out)
{
    const int error = pd_enter(f);
    if (error)
        return error;
    const int64_t deadline = pd_deadline(f, timeout_ms);
    return pd_leave(f, model->result.context == PINDOWN_BLOCK
                           ? run_blocking(f, model, deadline, start, out)
                           : run_queued(f, model, deadline, start));
}

void pd_op_fail(struct pd_op *op, int error, const char *why)
{
    if (!op->result.error) {
        op->result.error = error;
        op->result.why = why;
    }
}

void pd_op_complete(struct pindown_fabric *f, struct pd_op *op)
{
    pd_hold_release(&op->transfer.hold);
    PD_REMOVE(&f->timed, op, timer);
    pd_op_move(op, NULL);
    op->state = PD_OP_COMPLETED;
    if (op->result.context != PINDOWN_BLOCK)
        pd_op_move(op, &f->completed);
    pd_wake_for_op(f, op);
}

size_t pd_ops_collect(struct pindown_fabric *f, size_t max, struct pindown_completion *out)
{
    size_t count = 0;
    PD_EACH (struct pd_op, op, &f->completed) {
        if (count == max)
            break;
        out[count++] = op->result;
        recycle(f, op);
        count_collected(f);
    }
    return count;
}

void pd_ops_expire(struct pindown_fabric *f)
{
    f->next_deadline = PD_NEVER;
    for (struct pd_op *op = TAILQ_FIRST(&f->timed), *next; op; op = next) {
        next = TAILQ_NEXT(op, timer);
        if (op->deadline > f->now) {
            f->next_deadline = op->deadline < f->next_deadline ? op->deadline : f->next_deadline;
            continue;
        }
        PD_REMOVE(&f->timed, op, timer);
        pd_op_fail(op, -ETIMEDOUT, "the time limit passed");
        if (op->peer)
            pd_peer_end(op->peer, -ECONNRESET, "an operation with the peer ran out of time");
        else
            pd_op_complete(f, op);
    }
}

void pd_ops_close(struct pindown_fabric *f)
{
    struct pd_op_list *const lists[] = {&f->receives[0], &f->receives[1], &f->completed,
                                        &f->spare_ops};
    for (size_t i = 0; i < sizeof lists / sizeof(struct pd_op_list *); i++)
        PD_EACH (struct pd_op, op, lists[i])
            free(op);
}
