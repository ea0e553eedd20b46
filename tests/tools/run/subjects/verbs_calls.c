/* SPDX-License-Identifier: MIT */
/* verbs-calls SCENE: each of libibverbs' ways to register memory and to post, on a real device. */
#include "loopback.h"
#include "subject.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { IOVA = 0x40000000, LOCAL = IBV_ACCESS_LOCAL_WRITE };

static struct loopback loop;
static struct ibv_pd *pd;
static char *buffer;

static struct ibv_sge stale_sge(const struct ibv_mr *mr)
{
    REQUIRE(mr);
    discard(buffer);
    return (struct ibv_sge){(uintptr_t)buffer, 8, mr->lkey};
}

static struct ibv_sge new_stale_sge(void)
{
    return stale_sge(ibv_reg_mr(pd, buffer, buffer_bytes(), LOCAL));
}

static void post_receive(struct ibv_sge sge)
{
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    REQUIRE(AT("use", ibv_post_recv(loop.near.qp, &wr, &bad)) == 0);
}

static void receive(void)
{
    post_receive(new_stale_sge());
}

static void shared_queue(void)
{
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = 4, .max_sge = 1}};
    struct ibv_srq *const srq = ibv_create_srq(pd, &attributes);
    struct ibv_sge sge = new_stale_sge();
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    REQUIRE(srq && AT("use", ibv_post_srq_recv(srq, &wr, &bad)) == 0);
}

/* The stale buffer is the second of the second request. */
static void chain(void)
{
    char *const good = map_buffer(NULL);
    const struct ibv_mr *const mr = ibv_reg_mr(pd, good, buffer_bytes(), LOCAL);
    REQUIRE(mr);
    struct ibv_sge list[] = {{(uintptr_t)good, 8, mr->lkey}, new_stale_sge()};
    struct ibv_send_wr second = {.sg_list = list, .num_sge = 2, .opcode = IBV_WR_SEND}, *bad;
    struct ibv_send_wr first = {
        .next = &second, .sg_list = list, .num_sge = 1, .opcode = IBV_WR_SEND};
    REQUIRE(AT("use", ibv_post_send(loop.near.qp, &first, &bad)) == 0);
}

static void iova(void)
{
    struct ibv_sge sge = stale_sge(ibv_reg_mr_iova(pd, buffer, buffer_bytes(), IOVA, LOCAL));
    sge.addr = IOVA + 16;
    post_receive(sge);
}

static void iova2(void)
{
    post_receive(stale_sge(ibv_reg_mr_iova2(pd, buffer, buffer_bytes(), (uintptr_t)buffer, LOCAL)));
}

static void by_handle(void)
{
    void *const library = dlopen("libibverbs.so.1", RTLD_NOW);
    __typeof__(&ibv_reg_mr_iova2) const reg = dlvsym(library, "ibv_reg_mr_iova2", "IBVERBS_1.8");
    REQUIRE(reg);
    post_receive(stale_sge(reg(pd, buffer, buffer_bytes(), (uintptr_t)buffer, LOCAL)));
}

/*
 * The queue pair stays unconnected: the tracer checks its requests, and the device then refuses
 * them.
 */
static struct ibv_qp_ex *extended_qp(void)
{
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = loop.near.cq,
        .recv_cq = loop.near.cq,
        .cap = {.max_send_wr = 4, .max_send_sge = 2, .max_inline_data = 16},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ,
    };
    struct ibv_qp *const qp = ibv_create_qp_ex(loop.context, &attributes);
    if (!qp)
        subject_skip("the device has no ibv_wr interface");
    REQUIRE(ibv_qp_to_qp_ex(qp));
    struct ibv_qp_ex *const extended = ibv_qp_to_qp_ex(qp);
    ibv_wr_start(extended);
    ibv_wr_send(extended);
    return extended;
}

static void set_sge(void)
{
    struct ibv_qp_ex *const qp = extended_qp();
    const struct ibv_sge sge = new_stale_sge();
    AT("use", ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length));
    ibv_wr_complete(qp);
}

static void set_sge_list(void)
{
    struct ibv_qp_ex *const qp = extended_qp();
    const struct ibv_sge sge = new_stale_sge();
    AT("use", ibv_wr_set_sge_list(qp, 1, &sge));
    ibv_wr_complete(qp);
}

static void inline_send(void)
{
    struct ibv_sge sge = new_stale_sge();
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
    ibv_post_send(loop.near.qp, &wr, &(struct ibv_send_wr *){NULL});
}

/* The message itself is in good pages. */
static struct ibv_sge stale_offer(void)
{
    uint64_t *const message = (uint64_t *)map_buffer(NULL);
    const struct ibv_mr *const own = ibv_reg_mr(pd, message, buffer_bytes(), 0);
    const struct ibv_mr *const offered =
        AT("registration", ibv_reg_mr(pd, buffer, buffer_bytes(), IBV_ACCESS_REMOTE_READ));
    REQUIRE(own && offered);
    AT("release", discard(buffer));
    message[0] = (uintptr_t)buffer;
    message[1] = offered->rkey;
    return (struct ibv_sge){(uintptr_t)message, 16, own->lkey};
}

static void post_offer(enum ibv_wr_opcode opcode, unsigned flags)
{
    struct ibv_sge sge = stale_offer();
    struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    AT("use", ibv_post_send(loop.near.qp, &wr, &(struct ibv_send_wr *){NULL}));
}

static void offer_by_write(void)
{
    post_offer(IBV_WR_RDMA_WRITE, 0);
}

static void offer_inline(void)
{
    post_offer(IBV_WR_SEND, IBV_SEND_INLINE);
}

static void offer_by_sge(void)
{
    const struct ibv_sge sge = stale_offer();
    AT("use", ibv_wr_set_sge(extended_qp(), sge.lkey, sge.addr, sge.length));
}

static void offer_by_data(void)
{
    const struct ibv_sge sge = stale_offer();
    AT("use", ibv_wr_set_inline_data(extended_qp(), (void *)sge.addr, sge.length));
}

static void offer_by_data_list(void)
{
    const struct ibv_sge sge = stale_offer();
    const struct ibv_data_buf data = {(void *)sge.addr, sge.length};
    AT("use", ibv_wr_set_inline_data_list(extended_qp(), 1, &data));
}

/* The old offer lies in the buffer that a read is to fill, and goes nowhere. */
static void read_over_offer(void)
{
    const struct ibv_sge sge = stale_offer();
    struct ibv_qp_ex *const qp = extended_qp();
    ibv_wr_rdma_read(qp, 0, 0);
    ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
}

static void peer_writable(void)
{
    const int remote = LOCAL | IBV_ACCESS_REMOTE_WRITE;
    REQUIRE(ibv_reg_mr(pd, buffer, buffer_bytes(), LOCAL | IBV_ACCESS_REMOTE_READ));
    REQUIRE(AT("registration", ibv_reg_mr(pd, buffer, buffer_bytes(), remote)));
    AT("release", discard(buffer));
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"receive", receive},
        {"shared-queue", shared_queue},
        {"chain", chain},
        {"iova", iova},
        {"iova2", iova2},
        {"by-handle", by_handle},
        {"set-sge", set_sge},
        {"set-sge-list", set_sge_list},
        {"inline", inline_send},
        {"offer-by-write", offer_by_write},
        {"offer-inline", offer_inline},
        {"offer-by-sge", offer_by_sge},
        {"offer-by-data", offer_by_data},
        {"offer-by-data-list", offer_by_data_list},
        {"read-over-offer", read_over_offer},
        {"peer-writable", peer_writable},
        {NULL, NULL},
    };
    if (loopback_open(getenv("PINDOWN_TEST_DEVICE"), &loop) != 0)
        subject_skip(loopback_error());
    pd = loop.near.pd;
    buffer = map_buffer(NULL);
    subject_play(scenes, argv[argc - 1]);
    return 0;
}
