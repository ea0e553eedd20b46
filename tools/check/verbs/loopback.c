/* SPDX-License-Identifier: MIT */
/* Connects an RDMA device to itself, and makes one transfer at a time. */
#include "loopback.h"
#include "../../common/now.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { BUSY_POLLS = 200, PAUSE_NS = 100000, WAIT_SECONDS = 60 };

static _Thread_local char message[256];

__attribute__((format(printf, 2, 3))) static int fail(int error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    return error;
}

/* Reports a verbs call that failed. Some return a positive errno, and others set errno. */
static int call_failed(const char *call, int result)
{
    const int error = result > 0 ? result : errno > 0 ? errno : EIO;
    return fail(-error, "%s: %s", call, strerror(error));
}

const char *loopback_error(void)
{
    return message;
}

static int no_such_device(struct ibv_device *const *devices, const char *name)
{
    if (!devices || !devices[0])
        return fail(-ENODEV, "this machine has no RDMA device that libibverbs can use");
    fail(-ENODEV, "no RDMA device is named '%.64s'; this machine has", name);
    for (; *devices; devices++) {
        const size_t used = strlen(message);
        snprintf(message + used, sizeof message - used, " %s", ibv_get_device_name(*devices));
    }
    return -ENODEV;
}

static int open_device(const char *name, struct ibv_context **context)
{
    struct ibv_device **const devices = ibv_get_device_list(NULL);
    struct ibv_device **at = devices;
    while (at && *at && name && strcmp(ibv_get_device_name(*at), name) != 0)
        at++;
    int error = 0;
    if (!at || !*at)
        error = no_such_device(devices, name);
    else if ((*at)->transport_type != IBV_TRANSPORT_IB)
        error = fail(-ENODEV,
                     "%s is neither InfiniBand nor RoCE, so it cannot be connected to itself "
                     "without a connection manager",
                     ibv_get_device_name(*at));
    else if (!(*context = ibv_open_device(*at)))
        error = fail(-ENODEV, "cannot open %s: %s", ibv_get_device_name(*at), strerror(errno));
    if (devices)
        ibv_free_device_list(devices);
    return error;
}

/* A link-local address may have no route to itself, so an IPv4 one comes first. */
static void choose_gid(struct loopback *loop, const struct ibv_port_attr *port)
{
    bool any = false;
    for (int index = 0; index < port->gid_tbl_len && index <= UINT8_MAX; index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(loop->context, loop->path.port_num, (uint32_t)index, &entry, 0) != 0)
            continue;
        struct in6_addr address;
        memcpy(&address, entry.gid.raw, sizeof address);
        const bool best = entry.gid_type == IBV_GID_TYPE_ROCE_V2 && IN6_IS_ADDR_V4MAPPED(&address);
        if (best || !any)
            loop->path.grh = (struct ibv_global_route){
                .dgid = entry.gid, .sgid_index = (uint8_t)index, .hop_limit = 1};
        if (best)
            return;
        any = true;
    }
}

static int choose_port(struct loopback *loop)
{
    struct ibv_port_attr port;
    for (uint8_t number = 1; number && ibv_query_port(loop->context, number, &port) == 0;
         number++) {
        if (port.state != IBV_PORT_ACTIVE)
            continue;
        loop->mtu = port.active_mtu;
        loop->path = (struct ibv_ah_attr){
            .port_num = number,
            .dlid = port.lid,
            .is_global =
                port.link_layer == IBV_LINK_LAYER_ETHERNET || (port.flags & IBV_QPF_GRH_REQUIRED),
        };
        if (loop->path.is_global)
            choose_gid(loop, &port);
        return 0;
    }
    return fail(-ENODEV, "%s has no active port", ibv_get_device_name(loop->context->device));
}

static void destroy_queues(struct loopback_end *end)
{
    if (end->qp)
        ibv_destroy_qp(end->qp);
    if (end->cq)
        ibv_destroy_cq(end->cq);
    end->qp = NULL;
    end->cq = NULL;
}

static int make_queues(struct ibv_context *context, struct loopback_end *end)
{
    destroy_queues(end);
    if (!end->pd && !(end->pd = ibv_alloc_pd(context)))
        return call_failed("ibv_alloc_pd", 0);
    end->cq = ibv_create_cq(context, 2 * LOOPBACK_DEPTH, NULL, NULL, 0);
    if (!end->cq)
        return call_failed("ibv_create_cq", 0);
    struct ibv_qp_init_attr attr = {
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .cap = {LOOPBACK_DEPTH, LOOPBACK_DEPTH, LOOPBACK_SGES, LOOPBACK_SGES, 0},
        .qp_type = IBV_QPT_RC,
    };
    end->qp = ibv_create_qp(end->pd, &attr);
    return end->qp ? 0 : call_failed("ibv_create_qp", 0);
}

int loopback_connect(const struct loopback *loop, struct ibv_qp *qp, uint32_t peer)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    struct ibv_qp_attr attr = {
        .port_num = loop->path.port_num,
        .qp_access_flags =
            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
        .ah_attr = loop->path,
        .path_mtu = loop->mtu,
        .dest_qp_num = peer,
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 19, /* 2 s: an emulated device on a busy machine can stall that long */
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        attr.qp_state = steps[i].state;
        const int result = ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask);
        if (result)
            return call_failed("ibv_modify_qp", result);
    }
    return 0;
}

int loopback_reconnect(struct loopback *loop)
{
    int error = make_queues(loop->context, &loop->near);
    if (!error)
        error = make_queues(loop->context, &loop->far);
    if (!error)
        error = loopback_connect(loop, loop->near.qp, loop->far.qp->qp_num);
    return error ? error : loopback_connect(loop, loop->far.qp, loop->near.qp->qp_num);
}

int loopback_open(const char *name, struct loopback *loop)
{
    *loop = (struct loopback){0};
    int error = open_device(name, &loop->context);
    if (!error)
        error = choose_port(loop);
    if (!error)
        error = loopback_reconnect(loop);
    if (error)
        loopback_close(loop);
    return error;
}

void loopback_close(struct loopback *loop)
{
    struct loopback_end *const ends[] = {&loop->near, &loop->far};
    for (size_t i = 0; i < 2; i++) {
        destroy_queues(ends[i]);
        if (ends[i]->pd)
            ibv_dealloc_pd(ends[i]->pd);
    }
    if (loop->context)
        ibv_close_device(loop->context);
    *loop = (struct loopback){0};
}

int loopback_wait(struct loopback_end *end)
{
    struct ibv_wc done;
    int count;
    const time_t start = cli_now_seconds();
    for (unsigned polls = 0; (count = ibv_poll_cq(end->cq, 1, &done)) == 0; polls++) {
        if (polls < BUSY_POLLS)
            continue;
        if (cli_now_seconds() - start > WAIT_SECONDS)
            return fail(-ETIMEDOUT, "a transfer did not complete in %d s", WAIT_SECONDS);
        /* A software device needs this CPU, and a yield does not hand it over. */
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
    if (count < 0)
        return fail(-EIO, "ibv_poll_cq failed");
    if (done.status == IBV_WC_SUCCESS)
        return 0;
    const int error = done.status == IBV_WC_REM_ACCESS_ERR ? -EACCES
                      : done.status == IBV_WC_LOC_PROT_ERR ? -EPERM
                                                           : -EIO;
    return fail(error, "a transfer failed: %s", ibv_wc_status_str(done.status));
}

int loopback_transfer(struct loopback_end *end, enum ibv_wr_opcode opcode, const void *local,
                      uint32_t lkey, const void *remote, uint32_t rkey, uint32_t len)
{
    struct ibv_sge sge = {.addr = (uintptr_t)local, .length = len, .lkey = lkey};
    struct ibv_send_wr *bad,
        request = {
            .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = (uintptr_t)remote;
        request.wr.atomic.rkey = rkey;
        request.wr.atomic.compare_add = 1;
    } else {
        request.wr.rdma.remote_addr = (uintptr_t)remote;
        request.wr.rdma.rkey = rkey;
    }
    const int result = ibv_post_send(end->qp, &request, &bad);
    return result ? call_failed("ibv_post_send", result) : loopback_wait(end);
}
