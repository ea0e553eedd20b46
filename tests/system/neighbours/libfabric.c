/* SPDX-License-Identifier: MIT */
/*
 * The neighbour is the cache of libfabric's verbs provider, under its memhooks. A new key shows
 * that it has noticed a release.
 */
#include "neighbour.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

static struct fid_domain *domain;
static uint64_t tracked_key;

static void start(void)
{
    setenv("FI_MR_CACHE_MONITOR", "memhooks", 1);
    setenv("FI_PROVIDER", "verbs", 1);
    setenv("IPATH_NO_BACKTRACE", "1", 1);
    void *const library = load_library("libfabric.so.1");
    __typeof__(fi_dupinfo) *const copy_info = find_symbol(library, "fi_dupinfo");
    __typeof__(fi_getinfo) *const get_info = find_symbol(library, "fi_getinfo");
    __typeof__(fi_fabric) *const open_fabric = find_symbol(library, "fi_fabric");

    struct fi_info *const hints = copy_info(NULL), *info;
    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
    hints->ep_attr->type = FI_EP_MSG;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (get_info(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) != 0)
        test_skip("libfabric finds no verbs device");
    struct fid_fabric *fabric;
    CHECK_EQ(open_fabric(info->fabric_attr, &fabric, NULL), 0);
    CHECK_EQ(fi_domain(fabric, info, &domain, NULL), 0);
}

static uint64_t key_of(void *addr, size_t len)
{
    struct fid_mr *region;
    CHECK_EQ(fi_mr_reg(domain, addr, len, FI_SEND | FI_RECV, 0, 0, 0, &region, NULL), 0);
    const uint64_t key = fi_mr_key(region);
    CHECK_EQ(fi_close(&region->fid), 0);
    return key;
}

static void track(void *addr, size_t len)
{
    tracked_key = key_of(addr, len);
    CHECK_EQ(key_of(addr, len), tracked_key);
}

static bool noticed(void *addr, size_t len)
{
    return key_of(addr, len) != tracked_key;
}

const struct neighbour neighbour = {
    .start = start, .track = track, .noticed = noticed, .slow_start = true};
