/* SPDX-License-Identifier: MIT */
/* Tests an endpoint against bad packets, which a bare libfabric endpoint sends to it. */
#include "base/address.h"
#include "base/wire.h"
#include "pair.h"

#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROOM = 256 * KIB };

struct bare {
    struct fid_ep *ep;
    struct fid_cq *cq;
    void *desc;
    fi_addr_t server;
    unsigned char *out, *in;
    struct pindown_address own;
    size_t received; /* bytes in "in", or 0 while the receive is posted */
    bool sent;
    uint64_t sessions, token;
    uint32_t seq;
};

static struct fi_info *bare_info(const union pd_address *server, const char *provider)
{
    struct fi_info *const hints = fi_allocinfo(), *info = NULL;
    union pd_address own = *server;
    pd_address_set_port(&own, 0);
    CHECK(hints);
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(provider);
    hints->addr_format = FI_SOCKADDR_IN;
    hints->src_addrlen = sizeof own.v4;
    CHECK((hints->src_addr = malloc(sizeof own)));
    memcpy(hints->src_addr, &own, sizeof own);
    CHECK_EQ(fi_getinfo(FI_VERSION(1, 13), NULL, NULL, 0, hints, &info), 0);
    fi_freeinfo(hints);
    return info;
}

static void bare_open(struct bare *b, struct pindown_fabric *server)
{
    const struct pindown_fabric_info about = info_of(server);
    union pd_address address;
    CHECK_OK(pd_address_read(about.address.text, false, &address));
    struct fi_info *const info = bare_info(&address, about.provider);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    *b = (struct bare){.out = make_buffer(2 * ROOM, 0), .received = 1};
    b->in = b->out + ROOM;
    CHECK_EQ(fi_fabric(info->fabric_attr, &fabric, NULL), 0);
    CHECK_EQ(fi_domain(fabric, info, &domain, NULL), 0);
    CHECK_EQ(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL), 0);
    CHECK_EQ(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &b->cq, NULL), 0);
    CHECK_EQ(fi_endpoint(domain, info, &b->ep, NULL), 0);
    CHECK_EQ(fi_ep_bind(b->ep, &av->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(b->ep, &b->cq->fid, FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_enable(b->ep), 0);
    CHECK_EQ(fi_mr_reg(domain, b->out, 2 * ROOM, FI_SEND | FI_RECV, 0, 1, 0, &mr, NULL), 0);
    b->desc = fi_mr_desc(mr);
    CHECK_EQ(fi_av_insert(av, &address, 1, &b->server, 0, NULL), 1);
    CHECK_EQ(fi_getname(&b->ep->fid, &address, &(size_t){sizeof address}), 0);
    pd_address_describe(&address, &b->own);
    fi_freeinfo(info);
}

static void bare_poll(struct bare *b)
{
    struct fi_cq_msg_entry entry;
    struct fi_cq_err_entry failure[2] = {{0}};
    if (b->received && fi_recv(b->ep, b->in, ROOM, b->desc, FI_ADDR_UNSPEC, b->in) == 0)
        b->received = 0;
    const ssize_t count = fi_cq_read(b->cq, &entry, 1);
    if (count == -FI_EAVAIL && fi_cq_readerr(b->cq, failure, 0) == 1)
        entry = (struct fi_cq_msg_entry){.op_context = failure->op_context, .len = 1};
    else if (count != 1)
        entry.op_context = NULL;
    if (entry.op_context == b->in)
        b->received = entry.len;
    else if (entry.op_context)
        b->sent = true;
    else
        usleep(100);
}

static void bare_send(struct bare *b, size_t len)
{
    while (fi_send(b->ep, b->out, len, b->desc, b->server, b->out) != 0)
        bare_poll(b);
    for (b->sent = false; !b->sent;)
        bare_poll(b);
}

static size_t encode(struct bare *b, struct pd_packet packet)
{
    packet.version = packet.type > PD_PUSHED ? 2 : 1;
    packet.token = b->token;
    packet.seq = b->seq;
    b->seq += pd_packet_numbered(packet.type);
    pd_packet_write_header(&packet, b->out);
    pd_packet_write_body(&packet, b->out);
    return pd_packet_size(&packet);
}

static void bare_join(struct bare *b)
{
    b->token = b->seq = 0;
    const size_t len = encode(b, (struct pd_packet){.type = PD_HELLO,
                                                    .word = {++b->sessions},
                                                    .payload = b->own.text,
                                                    .len = strlen(b->own.text)});
    struct pd_packet got = {0};
    for (int turn = 0; got.type != PD_WELCOME || got.token != b->sessions; turn++) {
        if (turn % 100 == 0)
            bare_send(b, len);
        bare_poll(b);
        if (b->received)
            pd_packet_read(b->in, b->received, &got);
    }
    b->token = got.word[0];
}

static void expect_rejection(struct bare *b, struct pindown_fabric *server, size_t len)
{
    const uint64_t before = info_of(server).rejected;
    bare_send(b, len);
    while (info_of(server).rejected == before)
        bare_poll(b);
}

static void check_still_serving(struct pair *p)
{
    char got = 0;
    CHECK_OK(pindown_fabric_inject_tagged(p->a, p->to_b, 1, "x", 1));
    CHECK_OK(pindown_fabric_recv_tagged_wait(p->b, p->to_a, 1, 0, &got, 1, LONG_MS, NULL));
    CHECK_EQ(got, 'x');
}

TEST(garbage_of_any_size_is_counted_and_dropped)
{
    static const size_t sizes[] = {0, 1, 23, 24, 100, 16384, 16385, 131073};
    static const char *const hosts[] = {"",      "localhost", "0.0.0.0",
                                        "[::1]", "\033[2J",   "127.0.0.1"};
    struct pair p;
    static struct bare b; /* static, so that a leak checker can reach it */
    pair_open(&p, default_options());
    bare_open(&b, p.b);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        fill(b.out, ROOM, i + 1);
        expect_rejection(&b, p.b, sizes[i]);
        check_still_serving(&p);
    }
    /* The last host is wrong only for an endpoint that other machines can reach. */
    for (size_t i = 0; i < sizeof hosts / sizeof *hosts - b.own.loopback; i++) {
        char text[PINDOWN_ADDRESS_SIZE];
        const int len = snprintf(text, sizeof text, "%s:%u", hosts[i], b.own.port);
        const struct pd_packet hello = {
            .type = PD_HELLO, .word = {1}, .payload = text, .len = (size_t)len};
        expect_rejection(&b, p.b, encode(&b, hello));
    }
    /* The right slot is not enough: the rest of a token is random. */
    for (b.token = 0; b.token < 3; b.token++)
        expect_rejection(&b, p.b, encode(&b, (struct pd_packet){.type = PD_BYE}));
    check_still_serving(&p);
    CHECK_EQ(info_of(p.b).peers, 1);
    pair_close(&p);
}

TEST(a_peer_that_breaks_the_protocol_is_dropped)
{
    static const struct pd_packet offences[] = {
        {.type = PD_WELCOME},
        {.type = PD_ACK, .ack = 1000},
        {.type = PD_ACK, .credit = 1},
        {.type = PD_MESSAGE, .word = {1}},
        {.type = PD_TAKEN},
        {.type = PD_TAKEN, .word = {1}},
        {.type = PD_CHUNK, .word = {1}},
        {.type = PD_ANSWER},
        {.type = PD_PULL, .word = {1, 0, 1}},
        {.type = PD_PUSHED},
    };
    struct pair p;
    static struct bare b;
    pair_open(&p, default_options());
    bare_open(&b, p.b);
    for (size_t i = 0; i < sizeof offences / sizeof *offences; i++) {
        bare_join(&b);
        CHECK_EQ(info_of(p.b).peers, 2);
        expect_rejection(&b, p.b, encode(&b, offences[i]));
        CHECK_EQ(info_of(p.b).peers, 1);
    }
    bare_join(&b);
    const struct pd_packet flood = {.type = PD_MESSAGE, .payload = b.in + KIB, .len = 16000};
    for (int i = 0; i < MIB / (16000 + 256); i++)
        bare_send(&b, encode(&b, flood));
    expect_rejection(&b, p.b, encode(&b, flood));
    CHECK_OP(info_of(p.b).bytes_waiting, <=, MIB);
    check_still_serving(&p);
    pair_close(&p);
}

static struct bare *late_sender;

/* libfabric finds this before librdmacm's own, so a packet can come just as a connection ends. */
void rdma_destroy_ep(void *id);
void rdma_destroy_ep(void *id)
{
    struct bare *const sender = late_sender;
    late_sender = NULL;
    if (sender)
        bare_send(sender, 1);
    ((__typeof__(rdma_destroy_ep) *)dlsym(RTLD_NEXT, "rdma_destroy_ep"))(id);
}

static void close_as_a_packet_comes(void)
{
    static struct bare b;
    struct pindown_fabric *const server = open_endpoint(default_options());
    struct pump pump;
    pump_start(&pump, server);
    bare_open(&b, server);
    expect_rejection(&b, server, 1);
    pump_stop(&pump);
    late_sender = &b;
    CHECK_OK(pindown_fabric_close(server));
    CHECK(!late_sender);
}

static void close_with_no_shared_queue(int fd)
{
    (void)fd;
    setrlimit(RLIMIT_CORE, &(const struct rlimit){0});
    setenv("FI_OFI_RXM_USE_SRX", "0", 1);
    close_as_a_packet_comes();
}

/* The control shows the crash that ofi/shared_queue.h describes. */
TEST(a_packet_that_comes_during_the_close_does_no_harm)
{
    if (!getenv("SOFTROCE_ADDR"))
        test_skip("it needs Soft-RoCE, which keeps the completions of a closed connection");
    const struct child control = child_start(close_with_no_shared_queue);
    int status = 0;
    CHECK_EQ(waitpid(control.pid, &status, 0), control.pid);
    close_as_a_packet_comes();
    if (status == 0 && fi_version() > FI_VERSION(2, 6))
        test_skip("this libfabric no longer crashes without a shared receive queue");
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}
