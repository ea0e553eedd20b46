/* SPDX-License-Identifier: MIT */
/* The table of providers. docs/libfabric.md says which rows have run, and which were only read. */
#include "traits.h"

#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { READ = PINDOWN_REMOTE_READ, WRITE = PD_OFI_WRITE_RIGHTS };

bool pd_ofi_variable_is(const char *name, const char *value)
{
    const char *const set = getenv(name);
    return strcasecmp(set ? set : "", value) == 0;
}

static bool before_2_5(void)
{
    return FI_VERSION_LT(fi_version(), FI_VERSION(2, 5));
}

static bool rxm_writes(void)
{
    static const char name[] = "FI_OFI_RXM_USE_RNDV_WRITE";
    return pd_ofi_variable_is(name, "1") || pd_ofi_variable_is(name, "true") ||
           pd_ofi_variable_is(name, "yes") || pd_ofi_variable_is(name, "on");
}

/* EFA sets its own limits for the cache, over FI_MR_CACHE_MAX_COUNT. */
static const char efa_cache_off[] = "FI_EFA_MR_CACHE_ENABLE=0";

/* A layer gets the first row that has its name and applies, or else the last row. */
static const struct row {
    const char *name;
    bool (*applies)(void);
    struct pd_ofi_traits traits;
} rows[] = {
    {"tcp", .traits = {0}},
    {"verbs", .traits = {.flags = PD_OFI_MAY_PIN | PD_OFI_TAKES_DMABUF | PD_OFI_CACHE_WRITES}},
    /* rxm moves a large message by RMA: the sender writes it, or the receiver reads it. */
    {"ofi_rxm", rxm_writes, {.flags = PD_OFI_CLOSE_FREES, .by_recv = WRITE}},
    {"ofi_rxm", .traits = {.flags = PD_OFI_CLOSE_FREES, .by_send = READ}},
    /* EFA gives each region every right of its device, or from 2.5 those for fetching it by RMA. */
    {"efa",
     before_2_5,
     {.flags = PD_OFI_MAY_PIN | PD_OFI_CLOSE_FREES | PD_OFI_DEVICE_WRITES,
      .always = READ,
      .cache_off = efa_cache_off}},
    {"efa", .traits = {.flags = PD_OFI_MAY_PIN | PD_OFI_CLOSE_FREES,
                       .by_send = READ,
                       .by_write = READ,
                       .cache_off = efa_cache_off}},
    {"cxi", .traits = {.flags = PD_OFI_MAY_PIN | PD_OFI_CLOSE_FREES | PD_OFI_HIDES_CACHE}},
    /* These only enter a region in a table of keys. */
    {"net", .traits = {.flags = PD_OFI_MAY_PIN}},
    {"ofi_rxd", .traits = {0}},
    {"shm", .traits = {.flags = PD_OFI_MAY_PIN}},
    {"sm2", .traits = {.flags = PD_OFI_MAY_PIN}},
    {"sockets", .traits = {.flags = PD_OFI_MAY_PIN}},
    {"udp", .traits = {.flags = PD_OFI_MAY_PIN}},
    {NULL, .traits = {.flags = PD_OFI_MAY_PIN | PD_OFI_CLOSE_FREES | PD_OFI_MAY_HIDE_CACHE |
                               PD_OFI_RECV_MAY_WRITE,
                      .by_send = READ,
                      .by_write = READ}},
};

static const struct pd_ofi_traits *traits_of_layer(const char *name, size_t len)
{
    const struct row *row = rows;
    while (row->name && (strlen(row->name) != len || strncasecmp(row->name, name, len) != 0 ||
                         (row->applies && !row->applies())))
        row++;
    return &row->traits;
}

static bool is_iwarp(const struct fi_info *info)
{
    const char *const fabric = info->fabric_attr->name;
    return (fabric && strcasestr(fabric, "iWARP")) ||
           (info->ep_attr && info->ep_attr->protocol == FI_PROTO_IWARP);
}

/* rxm can put "tcp;" before another provider's name too, as in "tcp;verbs;ofi_rxm". */
struct pd_ofi_traits pd_ofi_traits_of(const struct fi_info *info)
{
    struct pd_ofi_traits all = {.cache_off = "FI_MR_CACHE_MAX_COUNT=0"};
    const char *name = info->fabric_attr->prov_name ? info->fabric_attr->prov_name : "";
    do {
        const size_t len = strcspn(name, ";");
        const struct pd_ofi_traits *const layer = traits_of_layer(name, len);
        all.flags |= layer->flags;
        all.always |= layer->always;
        all.by_send |= layer->by_send;
        all.by_write |= layer->by_write;
        all.by_recv |= layer->by_recv;
        all.cache_off = layer->cache_off ? layer->cache_off : all.cache_off;
        name += len + (name[len] == ';');
    } while (*name);
    /* An iWARP read is answered by a write into the reader's buffer, and a receive may be a read.
     */
    if (is_iwarp(info)) {
        all.by_read = WRITE;
        all.by_recv |= all.by_send ? WRITE : 0;
    }
    return all;
}

static bool has_device(const char *provider)
{
    struct fi_info *const hints = fi_allocinfo(), *found = NULL;
    if (!hints)
        return false;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = strdup(provider);
    const bool has = hints->fabric_attr->prov_name &&
                     fi_getinfo(FI_VERSION(1, 15), NULL, NULL, 0, hints, &found) == 0;
    if (has)
        fi_freeinfo(found);
    fi_freeinfo(hints);
    return has;
}

/* EFA needs a monitor unless the program has FI_MR_LOCAL, and cxi if the user has named one. */
bool pd_ofi_monitor_must_start(void)
{
    const bool named = !pd_ofi_variable_is("FI_MR_CACHE_MONITOR", "") &&
                       !pd_ofi_variable_is("FI_MR_CACHE_MONITOR", "disabled");
    return has_device("efa") || (named && !before_2_5() && has_device("cxi"));
}
