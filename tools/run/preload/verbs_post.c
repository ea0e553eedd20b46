/* SPDX-License-Identifier: MIT */
/*
 * Checks each work request before the provider gets it.
 *
 * A provider has only a few functions for each operation, however many queue pairs there are. Each
 * gets a trampoline of its own that checks and then calls it. So posting looks up no object, and
 * nothing here has to track an object's lifetime or a fork.
 */
#include "verbs_post.h"

#include "checks.h"
#include "offers.h"
#include "record.h"

#include <errno.h>

enum operation {
    POST_SEND,
    POST_RECV,
    POST_SRQ_RECV,
    SET_SGE,
    SET_SGE_LIST,
    SET_INLINE,
    SET_INLINE_LIST,
    RDMA_READ,
    OPERATIONS
};
enum { TRAMPOLINES = 8, MAX_SGE = 1024 /* more than any device takes */ };

static void *_Atomic originals[OPERATIONS][TRAMPOLINES];

enum { NAMES_REGIONS = 1, IS_SENT = 2 }; /* what a request does with its list */

/* This runs before the post. Afterwards, a completion could let another thread free the list. */
static void check_list(enum call call, const struct ibv_context *context,
                       const struct ibv_sge *list, size_t count, unsigned role)
{
    const int error = errno;
    enum outcome outcome =
        role & NAMES_REGIONS && count > MAX_SGE ? OUTCOME_UNCHECKED : OUTCOME_EXEMPT;
    for (size_t i = 0; role && list && count <= MAX_SGE && i < count; i++) {
        const struct span bytes = {list[i].addr, list[i].length};
        if (role & NAMES_REGIONS)
            check_use(call, (struct region_name){(uintptr_t)context, list[i].lkey}, bytes,
                      &outcome);
        if (role & IS_SENT && offers_check_message(call, bytes))
            outcome = OUTCOME_STALE;
    }
    count_operation(outcome);
    errno = error;
}

/* In the ibv_wr interface, one call names the operation and the next gives its list. */
static _Thread_local bool building_a_read __attribute__((tls_model("initial-exec")));

static unsigned role_of_next_list(void)
{
    const unsigned role = building_a_read ? NAMES_REGIONS : NAMES_REGIONS | IS_SENT;
    building_a_read = false;
    return role;
}

static void check_inline(enum call call, const struct ibv_data_buf *list, size_t count)
{
    for (size_t i = 0; i < count && i < MAX_SGE; i++) {
        if (offers_check_message(call, (struct span){(uintptr_t)list[i].addr, list[i].length})) {
            count_operation(OUTCOME_STALE);
            return;
        }
    }
}

/* The list of any other request may hold anything. */
static unsigned role_of_list(const struct ibv_send_wr *wr)
{
    switch (wr->opcode) {
    case IBV_WR_RDMA_READ:
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
    case IBV_WR_TSO:
        return NAMES_REGIONS;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_SEND_WITH_INV:
        return wr->send_flags & IBV_SEND_INLINE ? IS_SENT : IS_SENT | NAMES_REGIONS;
    default:
        return 0;
    }
}

static void check_sends(const struct ibv_context *context, const struct ibv_send_wr *wr)
{
    for (; wr; wr = wr->next)
        check_list(CALL_POST_SEND, context, wr->sg_list, (size_t)wr->num_sge, role_of_list(wr));
}

static void check_receives(enum call call, const struct ibv_context *context,
                           const struct ibv_recv_wr *wr)
{
    for (; wr; wr = wr->next)
        check_list(call, context, wr->sg_list, (size_t)wr->num_sge, NAMES_REGIONS);
}

#define ORIGINAL(operation, n, trampoline)                                                         \
    ((__typeof__(&(trampoline)))atomic_load(&originals[operation][n]))

#define DEFINE_TRAMPOLINES(n)                                                                      \
    static int post_send_##n(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)  \
    {                                                                                              \
        check_sends(qp->context, wr);                                                              \
        return ORIGINAL(POST_SEND, n, post_send_##n)(qp, wr, bad);                                 \
    }                                                                                              \
    static int post_recv_##n(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)  \
    {                                                                                              \
        check_receives(CALL_POST_RECV, qp->context, wr);                                           \
        return ORIGINAL(POST_RECV, n, post_recv_##n)(qp, wr, bad);                                 \
    }                                                                                              \
    static int post_srq_##n(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) \
    {                                                                                              \
        check_receives(CALL_POST_SRQ_RECV, srq->context, wr);                                      \
        return ORIGINAL(POST_SRQ_RECV, n, post_srq_##n)(srq, wr, bad);                             \
    }                                                                                              \
    static void set_sge_##n(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)   \
    {                                                                                              \
        const struct ibv_sge sge = {.addr = addr, .length = length, .lkey = lkey};                 \
        check_list(CALL_WR_SET_SGE, qp->qp_base.context, &sge, 1, role_of_next_list());            \
        ORIGINAL(SET_SGE, n, set_sge_##n)(qp, lkey, addr, length);                                 \
    }                                                                                              \
    static void set_list_##n(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)       \
    {                                                                                              \
        check_list(CALL_WR_SET_SGE_LIST, qp->qp_base.context, list, count, role_of_next_list());   \
        ORIGINAL(SET_SGE_LIST, n, set_list_##n)(qp, count, list);                                  \
    }                                                                                              \
    static void rdma_read_##n(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)                  \
    {                                                                                              \
        building_a_read = true;                                                                    \
        ORIGINAL(RDMA_READ, n, rdma_read_##n)(qp, rkey, addr);                                     \
    }                                                                                              \
    static void set_inline_##n(struct ibv_qp_ex *qp, void *addr, size_t length)                    \
    {                                                                                              \
        check_inline(CALL_WR_SET_INLINE_DATA, &(struct ibv_data_buf){addr, length}, 1);            \
        ORIGINAL(SET_INLINE, n, set_inline_##n)(qp, addr, length);                                 \
    }                                                                                              \
    static void set_inlines_##n(struct ibv_qp_ex *qp, size_t count,                                \
                                const struct ibv_data_buf *list)                                   \
    {                                                                                              \
        check_inline(CALL_WR_SET_INLINE_DATA_LIST, list, count);                                   \
        ORIGINAL(SET_INLINE_LIST, n, set_inlines_##n)(qp, count, list);                            \
    }

DEFINE_TRAMPOLINES(0)
DEFINE_TRAMPOLINES(1)
DEFINE_TRAMPOLINES(2)
DEFINE_TRAMPOLINES(3)
DEFINE_TRAMPOLINES(4)
DEFINE_TRAMPOLINES(5)
DEFINE_TRAMPOLINES(6)
DEFINE_TRAMPOLINES(7)

#define ALL_TRAMPOLINES(name)                                                                      \
    name##_0, name##_1, name##_2, name##_3, name##_4, name##_5, name##_6, name##_7

static void *const trampolines[OPERATIONS][TRAMPOLINES] = {
    [POST_SEND] = {ALL_TRAMPOLINES(post_send)},
    [POST_RECV] = {ALL_TRAMPOLINES(post_recv)},
    [POST_SRQ_RECV] = {ALL_TRAMPOLINES(post_srq)},
    [SET_SGE] = {ALL_TRAMPOLINES(set_sge)},
    [SET_SGE_LIST] = {ALL_TRAMPOLINES(set_list)},
    [SET_INLINE] = {ALL_TRAMPOLINES(set_inline)},
    [SET_INLINE_LIST] = {ALL_TRAMPOLINES(set_inlines)},
    [RDMA_READ] = {ALL_TRAMPOLINES(rdma_read)},
};

static void redirect(enum operation operation, void *field)
{
    void *_Atomic *const pointer = field;
    void *const current = atomic_load(pointer);
    for (size_t n = 0; current && n < TRAMPOLINES; n++) {
        void *taken = NULL;
        if (current == trampolines[operation][n])
            return;
        if (atomic_compare_exchange_strong(&originals[operation][n], &taken, current) ||
            taken == current) {
            atomic_store(pointer, trampolines[operation][n]);
            return;
        }
    }
    if (current)
        record_count(COUNT_DROPPED, 1);
}

void verbs_follow_context(struct ibv_context *context)
{
    redirect(POST_SEND, &context->ops.post_send);
    redirect(POST_RECV, &context->ops.post_recv);
    redirect(POST_SRQ_RECV, &context->ops.post_srq_recv);
}

void verbs_follow_qp(struct ibv_qp_ex *qp)
{
    redirect(SET_SGE, &qp->wr_set_sge);
    redirect(SET_SGE_LIST, &qp->wr_set_sge_list);
    redirect(SET_INLINE, &qp->wr_set_inline_data);
    redirect(SET_INLINE_LIST, &qp->wr_set_inline_data_list);
    redirect(RDMA_READ, &qp->wr_rdma_read);
}
