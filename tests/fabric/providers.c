/* SPDX-License-Identifier: MIT */
/* Tests which provider an endpoint takes, and what that choice does to the rest of the process. */
#include "pair.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_ext.h>
#include <stdlib.h>
#include <string.h>

static bool offers_no_queue;
static int queue_error;

/* libfabric finds these two before libibverbs' own, so a NIC can lack shared receive queues. */
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const int result = ((__typeof__(ibv_query_device) *)dlsym(RTLD_NEXT, "ibv_query_device"))(
        context, device_attr);
    if (offers_no_queue)
        device_attr->max_srq = device_attr->max_srq_wr = device_attr->max_srq_sge = 0;
    return result;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    errno = queue_error;
    return queue_error ? NULL
                       : ((__typeof__(ibv_create_srq) *)dlsym(RTLD_NEXT, "ibv_create_srq"))(
                             pd, srq_init_attr);
}

/* On verbs, libfabric has not yet started when a case begins. */
static void allow_both_providers(void)
{
    if (!on_verbs() || getenv("FI_MR_CACHE_MAX_COUNT") || getenv("FI_OFI_RXM_USE_SRX"))
        test_skip("it needs a NIC, and libfabric's defaults");
    setenv("FI_PROVIDER", "verbs,tcp,ofi_rxm", 1);
}

static bool is_on_tcp(struct pindown_fabric *fabric)
{
    return strncmp(info_of(fabric).provider, "tcp", 3) == 0;
}

/* libfabric has one slot for a monitor, which Open MPI wants too. Only a NIC's domain calls it. */
static int import_a_monitor(void)
{
    static struct fi_ops_mem_monitor operations = {.size = sizeof operations};
    static struct fid_mem_monitor monitor = {.fid.fclass = FI_CLASS_MEM_MONITOR,
                                             .export_ops = &operations};
    struct fid *slot;
    int result = fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &slot, NULL);
    if (!result) {
        result = fi_import_fid(slot, &monitor.fid, 0);
        fi_close(slot);
    }
    return result;
}

/* A domain with a cache gives two registrations of the same bytes the same key. */
static bool a_new_domain_caches(void)
{
    struct fid_domain *const domain = open_bare_domain();
    unsigned char *const buffer = make_buffer(4 * KIB, 1);
    struct fid_mr *regions[2];
    for (int i = 0; i < 2; i++)
        CHECK_EQ(fi_mr_reg(domain, buffer, 4 * KIB, FI_REMOTE_READ, 0, 0, 0, &regions[i], NULL), 0);
    return fi_mr_key(regions[0]) == fi_mr_key(regions[1]);
}

TEST(an_address_with_no_nic_leaves_libfabrics_cache_alone)
{
    if (on_verbs())
        test_skip("a NIC would be out of reach from another network namespace");
    enter_own_network();
    CHECK_EQ(system("ip address add 192.0.2.1/24 dev lo"), 0);
    struct pindown_fabric_options options = default_options();
    options.listen = "192.0.2.1:0";
    struct pindown_fabric *const fabric = open_endpoint(options);
    options.provider = "verbs";
    CHECK_FAILS(pindown_fabric_open(&options, &(struct pindown_fabric *){NULL}), -ENODEV, "verbs");
    CHECK_EQ(import_a_monitor(), 0);
    CHECK_OK(pindown_fabric_close(fabric));
}

TEST(a_verbs_endpoint_switches_libfabrics_cache_off)
{
    allow_both_providers();
    open_endpoint(default_options());
    CHECK(!a_new_domain_caches());
}

static const char *const lacks[] = {"offers_none", "makes_none", NULL};

TEST_EACH(a_nic_with_no_shared_queue_gets_tcp, lacks)
{
    allow_both_providers();
    offers_no_queue = variant == 0;
    queue_error = EOPNOTSUPP;
    struct pindown_fabric_options options = default_options();
    struct pair p;
    CHECK_OK(pindown_fabric_open(&options, &p.a));
    CHECK_OK(pindown_fabric_open(&options, &p.b));
    CHECK(is_on_tcp(p.a) && is_on_tcp(p.b));
    pump_start(&p.pump_a, p.a);
    pump_start(&p.pump_b, p.b);
    pair_connect(&p);
    pair_close(&p);

    options.provider = "verbs";
    CHECK_FAILS(pindown_fabric_open(&options, &p.a), -EOPNOTSUPP, "no shared receive queue");
    if (offers_no_queue)
        CHECK(a_new_domain_caches());
    setenv("FI_OFI_RXM_USE_SRX", "0", 1);
    open_endpoint(options);
}

TEST(no_memory_for_a_shared_queue_is_an_error)
{
    allow_both_providers();
    queue_error = ENOMEM;
    const struct pindown_fabric_options options = default_options();
    CHECK_FAILS(pindown_fabric_open(&options, &(struct pindown_fabric *){NULL}), -ENOMEM,
                "shared receive queue");
}
