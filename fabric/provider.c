/* SPDX-License-Identifier: MIT */
/* Every call into libfabric. */
#include "endpoint.h"

#include <fcntl.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCH = 16, MAX_BATCHES = 8 };

static int to_error(int code)
{
    return code > 0 && code < FI_ERRNO_OFFSET ? -code : -EIO;
}

static int check(int result, const char *call)
{
    return result ? pindown_fail(to_error(-result), "%s: %s", call, fi_strerror(-result)) : 0;
}

static int find(struct pindown_fabric *f, bool verbs)
{
    struct fi_info *const hints = fi_allocinfo();
    if (!hints)
        return -FI_ENOMEM;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_WAW;
    hints->rx_attr->msg_order = hints->tx_attr->msg_order;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    if (verbs)
        hints->domain_attr->mr_mode =
            FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    else
        hints->tx_attr->iov_limit = hints->tx_attr->rma_iov_limit = 2;
    hints->fabric_attr->prov_name = (char *)(verbs ? "verbs;ofi_rxm" : "tcp");
    hints->addr_format = f->address.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    hints->src_addrlen = pd_address_size(&f->address);
    /* For a port that is taken, verbs says FI_ENODATA, as if it lacked a NIC. */
    union pd_address any_port = f->address;
    pd_address_set_port(&any_port, 0);
    hints->src_addr = &any_port;
    const int result = fi_getinfo(FI_VERSION(1, 13), NULL, NULL, 0, hints, &f->info);
    hints->src_addr = hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    f->verbs = verbs;
    return result;
}

/*
 * The provider gives the same error for another machine's address as for being absent, so the
 * address is tried with a plain socket.
 */
static int check_local(const union pd_address *address, const char *name)
{
    union pd_address any_port = *address;
    pd_address_set_port(&any_port, 0);
    const int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const int cause = fd < 0 || bind(fd, &any_port.any, pd_address_size(address)) ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (cause == EADDRNOTAVAIL)
        return pindown_fail(-cause, "%s is not an address of this machine", name);
    return cause ? pindown_fail(-cause, "cannot listen on %s: %s", name, strerror(cause)) : 0;
}

static int choose(struct pindown_fabric *f)
{
    const char *const asked = f->options.provider;
    const bool tcp = asked && strcmp(asked, "tcp") == 0;
    const bool verbs = asked && (!strcmp(asked, "verbs") || !strcmp(asked, "verbs;ofi_rxm"));
    if (asked && !tcp && !verbs)
        return pindown_fail(-EINVAL, "the provider is \"tcp\" or \"verbs\", not \"%.40s\"", asked);
    struct pindown_address name;
    pd_address_describe(&f->address, &name);
    const int error = check_local(&f->address, name.text);
    if (error)
        return error;

    int result = -FI_ENODATA;
    if (verbs || (!tcp && !name.loopback && !pd_address_is_wildcard(&f->address))) {
        /* If this comes too late, the cache finds out, and refuses to expose regions. */
        (void)pindown_libfabric_disable_cache();
        result = find(f, true);
    }
    if (result == -FI_ENODATA && !verbs)
        result = find(f, false);
    if (result == -FI_ENODATA)
        return pindown_fail(-ENODEV, "libfabric has no %s provider for %s%s",
                            verbs ? "verbs" : "tcp", name.text,
                            getenv("FI_PROVIDER") ? "; FI_PROVIDER is set" : "");
    return check(result, "fi_getinfo");
}

static void track(struct pindown_fabric *f, struct pd_post *post)
{
    TAILQ_INSERT_TAIL(&f->posts, post, link);
    f->post_count++;
    f->wakeup_pending = true;
    post->peer->posts++;
}

static void report(struct pindown_fabric *f, struct pd_post *post, int error, size_t len)
{
    if (post->peer) {
        PD_REMOVE(&f->posts, post, link);
        f->post_count--;
        post->peer->posts--;
    }
    post->done(f, post, error, len);
}

static void post_slots(struct pindown_fabric *f)
{
    void *const desc = f->slots_ref ? pindown_libfabric_desc(f->slots_ref) : NULL;
    PD_EACH (struct pd_post, post, &f->idle_slots) {
        const struct pd_slot *const slot = PD_OWNER(post, struct pd_slot, post);
        if (fi_recv(f->ep, slot->bytes, PD_MAX_PACKET, desc, FI_ADDR_UNSPEC, post) != 0) {
            pd_tick_in(f, 1);
            return;
        }
        PD_REMOVE(&f->idle_slots, post, link);
    }
}

static void slot_filled(struct pindown_fabric *f, struct pd_post *post, int error, size_t len)
{
    if (!error && len <= PD_MAX_PACKET)
        pd_peers_receive(f, PD_OWNER(post, struct pd_slot, post)->bytes, len);
    else
        f->counters.rejected++;
    PD_REMOVE(&f->idle_slots, post, link);
    TAILQ_INSERT_TAIL(&f->idle_slots, post, link);
}

static int make_slots(struct pindown_fabric *f)
{
    /*
     * Under rxm a local use implies remote read. A cache registers a whole slab at once only if the
     * pool has that right too.
     */
    const struct pindown_pool_options options = {
        .size = sizeof options, .access = PINDOWN_REMOTE_READ, .keep_bytes = 4 << 20};
    const size_t size = (size_t)PD_RECEIVE_SLOTS * PD_MAX_PACKET;
    void *block = NULL;
    int error = pindown_pool_open(&options, &f->pool);
    if (!error)
        error = pindown_pool_alloc(f->pool, size, &block);
    if (!error && f->verbs)
        error = pindown_get(f->cache, block, size, PINDOWN_LOCAL_WRITE, &f->slots_ref);
    for (size_t i = 0; !error && i < PD_RECEIVE_SLOTS; i++)
        f->slots[i] = (struct pd_slot){.post.done = slot_filled,
                                       .bytes = (unsigned char *)block + i * PD_MAX_PACKET};
    return error;
}

static int open_cache(struct pindown_fabric *f)
{
    const struct pindown_libfabric_options fabric_options = {
        .size = sizeof fabric_options, .flags = PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE};
    struct pindown_options options;
    int error = pindown_read_struct("pindown_options", f->options.cache, sizeof options, &options);
    if (error)
        return error;
    options.size = sizeof options;
    /* Over tcp each registration is exact, so a monitor would burden the process for nothing. */
    if (!f->verbs && options.monitor == PINDOWN_MONITOR_AUTO)
        options.monitor = PINDOWN_MONITOR_DISABLED;
    struct pindown_libfabric_info info = {.size = sizeof info};
    error = pindown_libfabric_open(f->domain, f->info, &fabric_options, &options, &f->cache);
    if (!error)
        error = pindown_libfabric_describe(f->cache, &info);
    f->reads_expose = info.implied & PINDOWN_REMOTE_WRITE;
    return error;
}

static int open_queue(struct pindown_fabric *f)
{
    struct fi_cq_attr attr = {.size = 4096, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    int fd = -1;
    int error = check(fi_cq_open(f->domain, &attr, &f->cq, NULL), "fi_cq_open");
    if (!error)
        error = check(fi_control(&f->cq->fid, FI_GETWAIT, &fd), "fi_control");
    if (error)
        return error;
    f->cq_fd = fd;
    return pd_progress_include_fd(f, fd, true);
}

static int open_ep(struct pindown_fabric *f)
{
    if (f->info->src_addrlen != pd_address_size(&f->address))
        return pindown_fail(-ENODEV, "the provider offers another kind of address");
    memcpy(f->info->src_addr, &f->address, f->info->src_addrlen);
    int result = fi_endpoint(f->domain, f->info, &f->ep, NULL);
    if (result)
        f->ep = NULL;
    if (!result)
        result = fi_ep_bind(f->ep, &f->av->fid, 0);
    if (!result)
        result = fi_ep_bind(f->ep, &f->cq->fid, FI_TRANSMIT | FI_RECV);
    if (!result)
        result = fi_enable(f->ep);
    union pd_address bound = {0};
    size_t size = sizeof bound;
    if (!result)
        result = fi_getname(&f->ep->fid, &bound, &size);
    if (result == -FI_ENODATA && pd_address_port(&f->address))
        result = -FI_EADDRINUSE;
    if (result) {
        struct pindown_address name;
        pd_address_describe(&f->address, &name);
        return pindown_fail(to_error(-result), "cannot listen on %s over %s: %s", name.text,
                            f->counters.provider, fi_strerror(-result));
    }
    pd_address_set_port(&f->address, pd_address_port(&bound));
    f->listen_fd = f->verbs ? -1 : pd_address_find_listener(&f->address);
    if (f->listen_fd >= 0)
        fcntl(f->listen_fd, F_SETFD, FD_CLOEXEC);
    return 0;
}

static int start(struct pindown_fabric *f)
{
    int error = open_queue(f);
    if (!error)
        error = open_ep(f);
    if (error) {
        pd_provider_stop(f);
        return error;
    }
    TAILQ_INIT(&f->idle_slots);
    for (size_t i = 0; i < PD_RECEIVE_SLOTS; i++)
        TAILQ_INSERT_TAIL(&f->idle_slots, &f->slots[i].post, link);
    post_slots(f);
    return 0;
}

/*
 * When a connection closes, rxm (1.17 to 2.6 at least) posts the buffers of its unread receives
 * again, to the endpoint that it has just freed. A shared receive queue outlives connections. rxm
 * uses one under FI_OFI_RXM_USE_SRX, which a library cannot safely set, or if the provider's name
 * starts with tcp; the last core provider named is still the one that it takes.
 */
static int share_receives(struct fi_fabric_attr *attr)
{
    char *const name = strdup("tcp;verbs;ofi_rxm");
    if (!name)
        return pindown_fail(-ENOMEM, "no memory for an endpoint");
    free(attr->prov_name);
    attr->prov_name = name;
    return 0;
}

int pd_provider_open(struct pindown_fabric *f)
{
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    int error = choose(f);
    if (error)
        return error;
    snprintf(f->counters.provider, sizeof f->counters.provider, "%s",
             f->info->fabric_attr->prov_name);
    f->max_piece = f->info->ep_attr->max_msg_size;
    f->reads_are_unsafe = !f->verbs && FI_VERSION_LT(fi_version(), FI_VERSION(1, 18));
    f->max_posts = f->info->tx_attr->size;
    error = check(fi_fabric(f->info->fabric_attr, &f->fi_fabric, NULL), "fi_fabric");
    if (!error && f->verbs)
        error = share_receives(f->info->fabric_attr);
    if (!error)
        error = check(fi_domain(f->fi_fabric, f->info, &f->domain, NULL), "fi_domain");
    if (!error)
        error = check(fi_av_open(f->domain, &av_attr, &f->av, NULL), "fi_av_open");
    if (!error)
        error = open_cache(f);
    if (!error)
        error = make_slots(f);
    return error ? error : start(f);
}

/* The completion queue is closed too, so that it cannot later report a post that is failed here. */
void pd_provider_stop(struct pindown_fabric *f)
{
    /* A forked child has a copy of the socket, and would keep the port from us. */
    if (f->listen_fd >= 0)
        shutdown(f->listen_fd, SHUT_RDWR);
    if (f->ep)
        fi_close(&f->ep->fid);
    if (f->cq_fd >= 0)
        pd_progress_include_fd(f, f->cq_fd, false);
    if (f->cq)
        fi_close(&f->cq->fid);
    f->ep = NULL;
    f->cq = NULL;
    f->cq_fd = f->listen_fd = -1;
    while (!TAILQ_EMPTY(&f->posts))
        report(f, TAILQ_FIRST(&f->posts), -ECONNRESET, 0);
}

void pd_provider_restart(struct pindown_fabric *f)
{
    f->counters.restarts += f->ep != NULL;
    pd_provider_stop(f);
    /* A failure leaves ep NULL, and the next tick tries again. */
    (void)start(f);
    f->wakeup_pending = true;
}

void pd_provider_close(struct pindown_fabric *f)
{
    pindown_put(f->slots_ref);
    /* A registration that will not end must keep its domain and its memory. */
    int error = pindown_close(f->cache);
    if (error)
        error = pindown_close(f->cache);
    if (error)
        return;
    pindown_pool_close(f->pool);
    if (f->av)
        fi_close(&f->av->fid);
    if (f->domain)
        fi_close(&f->domain->fid);
    if (f->fi_fabric)
        fi_close(&f->fi_fabric->fid);
    fi_freeinfo(f->info);
}

static void read_error(struct pindown_fabric *f)
{
    /* A newer libfabric than these headers may fill its own, longer, struct. */
    union {
        char zeros[2 * sizeof(struct fi_cq_err_entry)];
        struct fi_cq_err_entry entry;
    } padded = {{0}};
    if (fi_cq_readerr(f->cq, &padded.entry, 0) == 1 && padded.entry.op_context)
        report(f, padded.entry.op_context, to_error(padded.entry.err), 0);
}

void pd_provider_drain(struct pindown_fabric *f)
{
    for (int batch = 0; f->ep && batch < MAX_BATCHES; batch++) {
        struct fi_cq_msg_entry entries[BATCH];
        const ssize_t count = fi_cq_read(f->cq, entries, BATCH);
        if (count == -FI_EAVAIL)
            read_error(f);
        for (ssize_t i = 0; i < count; i++)
            if (entries[i].op_context)
                report(f, entries[i].op_context, 0, entries[i].len);
        post_slots(f);
        if (count != BATCH && count != -FI_EAVAIL)
            return;
    }
}

bool pd_provider_may_sleep(struct pindown_fabric *f)
{
    if (!f->ep)
        return true;
    struct fid *queue = &f->cq->fid;
    return fi_trywait(f->fi_fabric, &queue, 1) == FI_SUCCESS;
}

int pd_provider_add(struct pindown_fabric *f, const union pd_address *address, uint64_t *fi_addr)
{
    const int count = fi_av_insert(f->av, address, 1, fi_addr, 0, NULL);
    return count == 1 ? 0 : check(count < 0 ? count : -FI_EINVAL, "fi_av_insert");
}

void pd_provider_remove(struct pindown_fabric *f, uint64_t fi_addr)
{
    fi_av_remove(f->av, &fi_addr, 1, 0);
}

static int posted(struct pd_post *post, ssize_t result)
{
    if (result)
        return to_error((int)-result);
    track(post->peer->fabric, post);
    return 0;
}

int pd_provider_send(struct pd_post *post, const void *bytes, size_t len,
                     const struct pindown_ref *ref)
{
    struct fid_ep *const ep = post->peer->fabric->ep;
    if (!ep)
        return -ENETDOWN;
    void *const desc = ref ? pindown_libfabric_desc(ref) : NULL;
    return posted(post, fi_send(ep, bytes, len, desc, post->peer->fi_addr, post));
}

/* Over tcp an address is an offset, and a write's parts are placed in order. */
static ssize_t push(struct fid_ep *ep, struct pd_transfer *t)
{
    static const unsigned char flag_value = 1;
    const struct iovec from[] = {{t->buf, t->len}, {(void *)&flag_value, 1}};
    const struct fi_rma_iov to[] = {{0, t->len, t->key}, {0, 1, t->flag_key}};
    const struct fi_msg_rma message = {.msg_iov = from,
                                       .iov_count = 2,
                                       .addr = t->post.peer->fi_addr,
                                       .rma_iov = to,
                                       .rma_iov_count = 2,
                                       .context = &t->post};
    return fi_writemsg(ep, &message, FI_COMPLETION);
}

int pd_provider_transfer(struct pd_transfer *t)
{
    struct pd_post *const post = &t->post;
    struct fid_ep *const ep = post->peer->fabric->ep;
    if (!ep)
        return -ENETDOWN;
    if (t->pushing)
        return posted(post, push(ep, t));
    void *const desc = t->hold.ref ? pindown_libfabric_desc(t->hold.ref) : NULL;
    char *const buf = t->buf + t->moved;
    const uint64_t to = post->peer->fi_addr, addr = t->addr + t->moved;
    return posted(post, t->write ? fi_write(ep, buf, t->piece, desc, to, addr, t->key, post)
                                 : fi_read(ep, buf, t->piece, desc, to, addr, t->key, post));
}
