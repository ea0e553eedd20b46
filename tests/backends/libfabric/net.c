/* SPDX-License-Identifier: MIT */
/* The pair of endpoints that net.h declares. */
#include "net.h"
#include "support/harness.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHECK_FI(call) CHECK_EQ(call, 0)
/* rxm says -FI_EAGAIN until it has connected, which takes progress. */
#define POST(net, call)                                                                            \
    for (ssize_t posted; (posted = (call)) != 0; fi_cq_read((net)->cq, NULL, 0), sched_yield())    \
    CHECK_EQ(posted, -FI_EAGAIN)

bool net_on_verbs(void)
{
    return getenv("PINDOWN_TEST_ADDR") != NULL;
}

char *map_pages(size_t len)
{
    char *const pages =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

struct place place_of(const struct pindown_ref *ref, const void *addr)
{
    return (struct place){pindown_libfabric_key(ref), pindown_libfabric_addr(ref, addr)};
}

/* An emulator takes seconds to probe every provider, and to register rxm's default buffers. */
__attribute__((constructor)) static void keep_libfabric_small(void)
{
    setenv("FI_PROVIDER", net_on_verbs() ? "verbs,ofi_rxm" : "tcp,ofi_rxm", 1);
    setenv("FI_OFI_RXM_MSG_RX_SIZE", "16", 1);
    setenv("FI_OFI_RXM_MSG_TX_SIZE", "16", 1);
    setenv("FI_OFI_RXM_BUFFER_SIZE", "1024", 1);
}

struct net *net_open(int mr_mode)
{
    struct net *const net = calloc(1, sizeof *net);
    struct fi_info *const hints = fi_allocinfo();
    CHECK(net && hints);
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = FI_ORDER_RAW;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->mr_mode =
        mr_mode ? mr_mode : FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(net_on_verbs() ? "verbs;ofi_rxm" : "tcp");
    const char *const node = net_on_verbs() ? getenv("PINDOWN_TEST_ADDR") : "127.0.0.1";
    CHECK_FI(fi_getinfo(FI_VERSION(1, 13), node, NULL, FI_SOURCE, hints, &net->info));
    fi_freeinfo(hints);
    CHECK_FI(fi_fabric(net->info->fabric_attr, &net->fabric, NULL));
    CHECK_FI(fi_domain(net->fabric, net->info, &net->domain, NULL));
    pthread_mutex_init(&net->lock, NULL);
    return net;
}

static void open_ends(struct net *net)
{
    CHECK_FI(fi_av_open(net->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &net->av, NULL));
    CHECK_FI(fi_cq_open(net->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &net->cq,
                        NULL));
    for (int i = 0; i < 2; i++) {
        char name[128];
        size_t len = sizeof name;
        CHECK_FI(fi_endpoint(net->domain, net->info, &net->ends[i], NULL));
        CHECK_FI(fi_ep_bind(net->ends[i], &net->av->fid, 0));
        CHECK_FI(fi_ep_bind(net->ends[i], &net->cq->fid, FI_TRANSMIT | FI_RECV));
        CHECK_FI(fi_enable(net->ends[i]));
        CHECK_FI(fi_getname(&net->ends[i]->fid, name, &len));
        CHECK_EQ(fi_av_insert(net->av, name, 1, &net->target, 0, NULL), 1);
    }
    net->bounce = map_pages(NET_MAX_RMA);
    CHECK_FI(fi_mr_reg(net->domain, net->bounce, NET_MAX_RMA, FI_READ | FI_WRITE | FI_REMOTE_READ,
                       0, 1, 0, &net->bounce_mr, NULL));
}

static void begin(struct net *net)
{
    pthread_mutex_lock(&net->lock);
    if (!net->av)
        open_ends(net);
}

static int complete(struct net *net)
{
    struct fi_cq_entry entry;
    ssize_t got;
    while ((got = fi_cq_read(net->cq, &entry, 1)) == -FI_EAGAIN)
        sched_yield();
    if (got == 1)
        return 0;
    struct fi_cq_err_entry errors[2] = {0}; /* a newer libfabric's entry is longer */
    CHECK_EQ(fi_cq_readerr(net->cq, errors, 0), 1);
    return -abs(errors[0].err);
}

static int read_into_bounce(struct net *net, struct place from, size_t len)
{
    POST(net, fi_read(net->ends[0], net->bounce, len, fi_mr_desc(net->bounce_mr), net->target,
                      from.addr, from.key, net));
    return complete(net);
}

int net_read(struct net *net, struct place from, size_t len, void *out)
{
    CHECK(len <= NET_MAX_RMA);
    begin(net);
    const int error = read_into_bounce(net, from, len);
    if (!error)
        memcpy(out, net->bounce, len);
    pthread_mutex_unlock(&net->lock);
    return error;
}

int net_write(struct net *net, struct place to, const void *bytes, size_t len)
{
    CHECK(len <= NET_MAX_RMA);
    begin(net);
    memcpy(net->bounce, bytes, len);
    struct iovec iov = {net->bounce, len};
    void *desc = fi_mr_desc(net->bounce_mr);
    const struct fi_rma_iov remote = {to.addr, len, to.key};
    const struct fi_msg_rma message = {&iov, &desc, 1, net->target, &remote, 1, net, 0};
    /* tcp otherwise reports success before the target has looked at the key. */
    const uint64_t flags = FI_COMPLETION | (net_on_verbs() ? 0 : FI_DELIVERY_COMPLETE);
    POST(net, fi_writemsg(net->ends[0], &message, flags));
    const int error = complete(net);
    pthread_mutex_unlock(&net->lock);
    return error;
}

int net_message(struct net *net, const void *from, void *from_desc, void *to, void *to_desc,
                size_t len)
{
    begin(net);
    POST(net, fi_recv(net->ends[1], to, len, to_desc, FI_ADDR_UNSPEC, net));
    POST(net, fi_send(net->ends[0], from, len, from_desc, net->target, net));
    int error = complete(net);
    error = error ? error : complete(net);
    pthread_mutex_unlock(&net->lock);
    return error;
}

void net_close(struct net *net)
{
    if (net->av) {
        CHECK_FI(fi_close(&net->ends[0]->fid));
        CHECK_FI(fi_close(&net->ends[1]->fid));
        CHECK_FI(fi_close(&net->bounce_mr->fid));
        CHECK_FI(fi_close(&net->cq->fid));
        CHECK_FI(fi_close(&net->av->fid));
        munmap(net->bounce, NET_MAX_RMA);
    }
    /* This fails while any region is left. */
    CHECK_FI(fi_close(&net->domain->fid));
    CHECK_FI(fi_close(&net->fabric->fid));
    fi_freeinfo(net->info);
    free(net);
}
