/* SPDX-License-Identifier: MIT */
/* Chooses a provider, and opens and closes its objects. */
#include "base/wire.h"
#include "posts.h"
#include "shared_queue.h"

#include <fcntl.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int check(int result, const char *call)
{
    return result ? pindown_fail(pd_ofi_error(-result), "%s: %s", call, fi_strerror(-result)) : 0;
}

static int find(struct pd_ofi *ofi, const struct pd_traits *traits)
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
    hints->domain_attr->mr_mode = traits->mr_mode;
    if (!traits->mr_mode)
        hints->tx_attr->iov_limit = hints->tx_attr->rma_iov_limit = 2; /* for pd_ofi_push() */
    hints->fabric_attr->prov_name = (char *)traits->layers;
    hints->addr_format = ofi->address.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    hints->src_addrlen = pd_address_size(&ofi->address);
    /* For a port that is taken, verbs says FI_ENODATA, as if it lacked a NIC. */
    union pd_address any_port = ofi->address;
    pd_address_set_port(&any_port, 0);
    hints->src_addr = &any_port;
    fi_freeinfo(ofi->info); /* of a provider that was tried before */
    ofi->info = NULL;
    const int result = fi_getinfo(FI_VERSION(1, 13), NULL, NULL, 0, hints, &ofi->info);
    hints->src_addr = hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    ofi->traits = traits;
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

/* -ENODEV means that the provider does not serve this address. */
static int take(struct pd_ofi *ofi, const struct pd_traits *traits, const char *address)
{
    const int result = find(ofi, traits);
    if (result == -FI_ENODATA)
        return pindown_fail(-ENODEV, "libfabric has no %s provider for %s%s", traits->name, address,
                            getenv("FI_PROVIDER") ? "; FI_PROVIDER is set" : "");
    return check(result, "fi_getinfo");
}

/*
 * libfabric's cache is switched off for the whole process and for good, so that comes as late as it
 * can: just before the first domain opens.
 */
static int take_verbs(struct pd_ofi *ofi, const char *address)
{
    const int error = take(ofi, &pd_verbs, address);
    if (error)
        return error;
    int result = pd_shared_queue_is_offered(ofi->info);
    if (!result) {
        /* If this comes too late, the cache finds out, and refuses to expose regions. */
        (void)pindown_libfabric_disable_cache();
        result = pd_shared_queue_works(ofi->info);
    }
    if (result != -FI_EOPNOTSUPP)
        return check(result, "a trial of the NIC's shared receive queue");
    return pindown_fail(-EOPNOTSUPP,
                        "the NIC of %s has no shared receive queue, without which libfabric can "
                        "crash as a connection closes: use tcp, or set FI_OFI_RXM_USE_SRX=0 to "
                        "take that risk",
                        address);
}

static int choose(struct pd_ofi *ofi, const char *asked)
{
    const bool tcp = asked && strcmp(asked, pd_tcp.name) == 0;
    const bool verbs = asked && (!strcmp(asked, pd_verbs.name) || !strcmp(asked, pd_verbs.layers));
    if (asked && !tcp && !verbs)
        return pindown_fail(-EINVAL, "the provider is \"tcp\" or \"verbs\", not \"%.40s\"", asked);
    struct pindown_address name;
    pd_address_describe(&ofi->address, &name);
    int error = check_local(&ofi->address, name.text);
    if (error)
        return error;
    if (verbs || (!tcp && !name.loopback && !pd_address_is_wildcard(&ofi->address))) {
        error = take_verbs(ofi, name.text);
        if (verbs || (error != -ENODEV && error != -EOPNOTSUPP))
            return error;
    }
    return take(ofi, &pd_tcp, name.text);
}

static int make_slots(struct pd_ofi *ofi)
{
    /*
     * Under rxm a local use implies remote read. A cache registers a whole slab at once only if the
     * pool has that right too.
     */
    const struct pindown_pool_options options = {
        .size = sizeof options, .access = PINDOWN_REMOTE_READ, .keep_bytes = 4 << 20};
    const size_t size = (size_t)(PD_RECEIVE_SLOTS + 1) * PD_MAX_PACKET;
    void *block = NULL;
    int error = pindown_pool_open(&options, &ofi->pool);
    if (!error)
        error = pindown_pool_alloc(ofi->pool, size, &block);
    if (!error && ofi->traits->pins)
        error = pindown_get(ofi->cache, block, size, PINDOWN_LOCAL_WRITE, &ofi->slots_ref);
    if (error)
        return error;
    ofi->reserve = block;
    for (size_t i = 0; i < PD_RECEIVE_SLOTS; i++)
        ofi->slots[i].bytes = ofi->reserve + (i + 1) * PD_MAX_PACKET;
    return 0;
}

static int open_cache(struct pd_ofi *ofi, const struct pindown_options *given)
{
    const struct pindown_libfabric_options fabric_options = {
        .size = sizeof fabric_options, .flags = PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE};
    struct pindown_options options;
    int error = pindown_read_struct("pindown_options", given, sizeof options, &options);
    if (error)
        return error;
    options.size = sizeof options;
    /* Where nothing is pinned nothing is cached, so a monitor would only burden the process. */
    if (!ofi->traits->pins && options.monitor == PINDOWN_MONITOR_AUTO)
        options.monitor = PINDOWN_MONITOR_DISABLED;
    /* Nor does the lock limit apply, which the cache would otherwise take as its own. */
    if (!ofi->traits->pins && !options.max_host_bytes)
        options.max_host_bytes = SIZE_MAX;
    struct pindown_libfabric_info info = {.size = sizeof info};
    error = pindown_libfabric_open(ofi->domain, ofi->info, &fabric_options, &options, &ofi->cache);
    if (!error)
        error = pindown_libfabric_describe(ofi->cache, &info);
    struct pindown_stats stats = {.size = sizeof stats};
    if (!error)
        error = pindown_stats(ofi->cache, &stats);
    ofi->max_bytes = stats.max_bytes;
    ofi->max_regions = stats.max_regions;
    ofi->reads_expose = info.implied & PINDOWN_REMOTE_WRITE;
    return error;
}

static int open_queue(struct pd_ofi *ofi)
{
    struct fi_cq_attr attr = {.size = 4096, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    int fd = -1;
    int error = check(fi_cq_open(ofi->domain, &attr, &ofi->cq, NULL), "fi_cq_open");
    if (!error)
        error = check(fi_control(&ofi->cq->fid, FI_GETWAIT, &fd), "fi_control");
    ofi->cq_fd = error ? -1 : fd;
    return error;
}

static int open_ep(struct pd_ofi *ofi)
{
    if (ofi->info->src_addrlen != pd_address_size(&ofi->address))
        return pindown_fail(-ENODEV, "the provider offers another kind of address");
    memcpy(ofi->info->src_addr, &ofi->address, ofi->info->src_addrlen);
    int result = fi_endpoint(ofi->domain, ofi->info, &ofi->ep, NULL);
    if (result)
        ofi->ep = NULL;
    if (!result)
        result = fi_ep_bind(ofi->ep, &ofi->av->fid, 0);
    if (!result)
        result = fi_ep_bind(ofi->ep, &ofi->cq->fid, FI_TRANSMIT | FI_RECV);
    if (!result)
        result = fi_enable(ofi->ep);
    union pd_address bound = {0};
    size_t size = sizeof bound;
    if (!result)
        result = fi_getname(&ofi->ep->fid, &bound, &size);
    if (result == -FI_ENODATA && pd_address_port(&ofi->address))
        result = -FI_EADDRINUSE;
    if (result) {
        struct pindown_address name;
        pd_address_describe(&ofi->address, &name);
        return pindown_fail(pd_ofi_error(-result), "cannot listen on %s over %s: %s", name.text,
                            ofi->name, fi_strerror(-result));
    }
    pd_address_set_port(&ofi->address, pd_address_port(&bound));
    ofi->listen_fd = ofi->traits->has_socket ? pd_address_find_listener(&ofi->address) : -1;
    if (ofi->listen_fd >= 0)
        fcntl(ofi->listen_fd, F_SETFD, FD_CLOEXEC);
    return 0;
}

int pd_ofi_start(struct pd_ofi *ofi)
{
    int error = open_queue(ofi);
    if (!error)
        error = open_ep(ofi);
    if (error) {
        pd_ofi_stop(ofi);
        return error;
    }
    pd_ofi_post_all_slots(ofi);
    return 0;
}

void pd_ofi_init(struct pd_ofi *ofi)
{
    TAILQ_INIT(&ofi->posts);
    ofi->cq_fd = ofi->listen_fd = -1;
}

int pd_ofi_open(struct pd_ofi *ofi, const char *provider, const struct pindown_options *cache)
{
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    int error = choose(ofi, provider);
    if (error)
        return error;
    snprintf(ofi->name, sizeof ofi->name, "%s", ofi->info->fabric_attr->prov_name);
    ofi->max_rma = ofi->info->ep_attr->max_msg_size;
    ofi->reads_are_unsafe = fi_version() < ofi->traits->reads_from;
    ofi->max_posts = ofi->info->tx_attr->size;
    error = check(fi_fabric(ofi->info->fabric_attr, &ofi->fabric, NULL), "fi_fabric");
    if (!error && ofi->traits == &pd_verbs)
        error = check(pd_shared_queue_request(ofi->info), "asking for a shared receive queue");
    if (!error)
        error = check(fi_domain(ofi->fabric, ofi->info, &ofi->domain, NULL), "fi_domain");
    if (!error)
        error = check(fi_av_open(ofi->domain, &av_attr, &ofi->av, NULL), "fi_av_open");
    if (!error)
        error = open_cache(ofi, cache);
    if (!error)
        error = make_slots(ofi);
    return error ? error : pd_ofi_start(ofi);
}

/* The completion queue is closed too, so that it cannot later report a post that is failed here. */
void pd_ofi_stop(struct pd_ofi *ofi)
{
    /* A forked child has a copy of the socket, and would keep the port from us. */
    if (ofi->listen_fd >= 0)
        shutdown(ofi->listen_fd, SHUT_RDWR);
    if (ofi->ep)
        fi_close(&ofi->ep->fid);
    if (ofi->cq)
        fi_close(&ofi->cq->fid);
    ofi->ep = NULL;
    ofi->cq = NULL;
    ofi->cq_fd = ofi->listen_fd = -1;
    pd_ofi_fail_all_posts(ofi);
}

void pd_ofi_close(struct pd_ofi *ofi)
{
    pindown_put(ofi->slots_ref);
    /* A registration that will not end must keep its domain and its memory. */
    int error = pindown_close(ofi->cache);
    if (error)
        error = pindown_close(ofi->cache);
    if (error)
        return;
    pindown_pool_close(ofi->pool);
    if (ofi->av)
        fi_close(&ofi->av->fid);
    if (ofi->domain)
        fi_close(&ofi->domain->fid);
    if (ofi->fabric)
        fi_close(&ofi->fabric->fid);
    fi_freeinfo(ofi->info);
}

int pd_ofi_add(struct pd_ofi *ofi, const union pd_address *address, uint64_t *fi_addr)
{
    const int count = fi_av_insert(ofi->av, address, 1, fi_addr, 0, NULL);
    return count == 1 ? 0 : check(count < 0 ? count : -FI_EINVAL, "fi_av_insert");
}

void pd_ofi_remove(struct pd_ofi *ofi, uint64_t fi_addr)
{
    fi_av_remove(ofi->av, &fi_addr, 1, 0);
}
