/* SPDX-License-Identifier: MIT */
/*
 * Tests the table of providers. The layer imitates EFA and cxi as their source describes them, and
 * this file imitates libfabric's slot for a monitor, its version, and its list of devices.
 */
#include "layer.h"
#include "support/harness.h"

#include <errno.h>
#include <rdma/fi_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    READ = PINDOWN_REMOTE_READ,
    WRITE = PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC,
};

static struct {
    uint32_t version;   /* 0: the real one */
    const char *device; /* the provider of the machine's only NIC */
    bool cache_is_open;
    struct fid_mem_monitor *monitor;
} libfabric;

__typeof__(fi_version) __real_fi_version, __wrap_fi_version;
__typeof__(fi_getinfo) __real_fi_getinfo, __wrap_fi_getinfo;
__typeof__(fi_open) __wrap_fi_open;

uint32_t __wrap_fi_version(void)
{
    return libfabric.version ? libfabric.version : __real_fi_version();
}

int __wrap_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, struct fi_info **info)
{
    const char *const provider = hints->fabric_attr->prov_name;
    if (!libfabric.device || strcmp(provider, libfabric.device) != 0)
        return __real_fi_getinfo(version, node, service, flags, hints, info);
    *info = fi_dupinfo(hints);
    return 0;
}

static int import(struct fid *slot, struct fid *monitor, uint64_t flags)
{
    (void)slot, (void)flags;
    if (libfabric.cache_is_open || libfabric.monitor)
        return -FI_EBUSY;
    libfabric.monitor = (struct fid_mem_monitor *)monitor;
    return 0;
}

static int close_slot(struct fid *slot)
{
    (void)slot;
    return 0;
}

int __wrap_fi_open(uint32_t version, const char *name, void *attr, size_t attr_len, uint64_t flags,
                   struct fid **fid, void *context)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = close_slot, .bind = import};
    static struct fid slot = {.ops = &ops};
    (void)version, (void)name, (void)attr, (void)attr_len, (void)flags, (void)context;
    *fid = &slot;
    return 0;
}

/* What a provider does as its domain opens. Returns whether it got libfabric's cache. */
static bool open_providers_cache(void)
{
    struct fid_mem_monitor *const monitor = libfabric.monitor;
    libfabric.cache_is_open = !monitor || monitor->export_ops->start(monitor) == 0;
    return libfabric.cache_is_open;
}

static void set_up_uncached(const char *provider)
{
    CHECK_OK(pindown_libfabric_disable_cache());
    set_up(0, 8, provider);
}

static struct pindown_libfabric_info described(void)
{
    struct pindown_libfabric_info info = {.size = sizeof info};
    CHECK_OK(pindown_libfabric_describe(cache, &info));
    return info;
}

static void check_cache_is_on(uint32_t access)
{
    char *const page = map_pages(PAGE);
    struct pindown_ref *first, *second;
    CHECK(hold(page, PAGE, access, &first) == hold(page, PAGE, access, &second));
    pindown_put(first);
    pindown_put(second);
}

/* Returns the error, or gives the access bits with which the provider was called. */
static int get_exact(uint32_t access, uint64_t *asked)
{
    const struct pindown_request req = {sizeof req, map_pages(PAGE), 8, access,
                                        PINDOWN_REQUEST_EXACT};
    struct pindown_ref *ref;
    const int error = pindown_get_ex(cache, &req, &ref);
    if (!error) {
        *asked = ((const struct region *)pindown_libfabric_mr(ref))->attr.access;
        pindown_put(ref);
    }
    return error;
}

static void check_exact(uint32_t access, uint64_t expected)
{
    uint64_t asked = 0;
    CHECK_OK(get_exact(access, &asked));
    CHECK_EQ(asked, expected);
}

static void check_no_exact(uint32_t access, const char *words)
{
    CHECK_EQ(get_exact(access, &(uint64_t){0}), -EPERM);
    if (!strstr(pindown_last_error(), words))
        FAIL("\"%s\" lacks \"%s\"", pindown_last_error(), words);
}

static const char *const freeing[] = {"efa", "unknown", "verbs;unknown", NULL};

/* The layer unmaps a region that it frees, so a second close crashes. */
TEST_EACH(a_region_is_not_closed_again_if_the_failed_close_may_have_freed_it, freeing)
{
    set_up_uncached(freeing[variant]);
    CHECK_OK(open_cache(NULL));
    check_cache_is_on(READ);
    fault = (struct fault){.first = 1, .last = 1, .error = -FI_EBUSY, .close_frees = true};
    if (pindown_close(cache) != 0)
        CHECK_OK(pindown_close(cache));
    CHECK(fault.calls == 1 && open_regions == 0);
}

static const char *const hiding[] = {"cxi", "unknown", NULL};

/* The layer gives each region a key of its own, as cxi does with a mapping from the cache. */
TEST_EACH(a_hidden_cache_under_another_monitor_is_refused, hiding)
{
    set_up(0, 8, hiding[variant]);
    CHECK(open_providers_cache());
    CHECK_EQ(open_cache(NULL), -EBUSY);
    CHECK(strstr(pindown_last_error(), "FI_MR_CACHE_MAX_COUNT=0"));

    setenv("FI_MR_CACHE_MONITOR", "disabled", 1);
    CHECK_OK(open_cache(NULL));
    net->info->caps |= FI_HMEM;
    CHECK_EQ(open_cache(NULL), -EBUSY);
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    CHECK_OK(open_cache(NULL));
    check_cache_is_on(0);
}

/* A full cache asks no monitor. */
TEST_EACH(a_hidden_cache_under_our_monitor_is_found_although_it_is_full, hiding)
{
    CHECK_OK(pindown_libfabric_install_monitor(NULL));
    set_up(0, 8, hiding[variant]);
    CHECK_OK(open_cache(NULL));
    CHECK_EQ(described().flags, 0);
    if (!open_providers_cache())
        test_skip("no monitor works here");
    CHECK_OK(open_cache(NULL));
    CHECK_EQ(described().flags, PINDOWN_LIBFABRIC_PROVIDER_CACHE);
    check_no_exact(READ, "FI_MR_CACHE_MAX_COUNT=0");
    check_cache_is_on(0);
}

TEST(an_unknown_provider_opens_if_no_cache_is_open_and_then_none_can)
{
    set_up(0, 8, "unknown");
    CHECK_OK(open_cache(NULL));
    check_cache_is_on(0);
    CHECK(!open_providers_cache());
}

static const char *const fetching[] = {"efa", "unknown", NULL};

TEST_EACH(a_buffer_that_may_be_fetched_by_rma_exposes_no_neighbour, fetching)
{
    libfabric.version = FI_VERSION(2, 5);
    set_up_uncached(fetching[variant]);
    CHECK_OK(open_cache(NULL));
    struct pindown_ref *ref;
    size_t len;
    const struct region *const region = hold(map_pages(PAGE) + 8, 8, PINDOWN_LOCAL_WRITE, &ref);
    pindown_ref_range(ref, NULL, &len);
    CHECK(len == 8 && !(region->attr.access & FI_REMOTE_WRITE));
    CHECK_EQ(described().implied, variant ? READ | WRITE : READ);
    check_exact(PINDOWN_REMOTE_WRITE, FI_REMOTE_WRITE | FI_RECV | FI_READ);
    check_exact(READ | PINDOWN_LOCAL_WRITE,
                FI_REMOTE_READ | FI_SEND | FI_WRITE | (variant ? 0 : FI_RECV | FI_READ));
    check_cache_is_on(0);
}

/* A device pins for writing as the kernel does: it fails on a read-only page. */
static int pin_for_writing(const struct fi_mr_attr *attr)
{
    const struct iovec byte = {attr->mr_iov->iov_base, 1};
    int ends[2];
    CHECK(pipe(ends) == 0 && writev(ends[1], &byte, 1) == 1);
    const bool writable = readv(ends[0], &byte, 1) == 1;
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
    return writable ? 0 : -FI_EFAULT;
}

static const char *const abilities[] = {"reads", "reads_and_writes", NULL};

TEST_EACH(an_older_efa_gives_every_region_the_rights_of_its_device, abilities)
{
    libfabric.version = FI_VERSION(2, 4);
    before_registering = variant ? pin_for_writing : NULL;
    set_up_uncached("efa");
    CHECK_OK(open_cache(NULL));
    CHECK_EQ(described().implied, variant ? READ | WRITE : READ);
    CHECK_EQ(described().flags, 0);
    check_no_exact(PINDOWN_REMOTE_WRITE, "read every region");
    if (variant)
        check_no_exact(READ, "write to every region");
    else
        check_exact(READ, FI_REMOTE_READ | FI_SEND | FI_WRITE);
    check_exact(READ | PINDOWN_REMOTE_WRITE,
                FI_REMOTE_READ | FI_REMOTE_WRITE | FI_SEND | FI_RECV | FI_WRITE | FI_READ);
    check_cache_is_on(0);
}

static uint64_t device_lacks;

static int refuse_what_the_device_lacks(const struct fi_mr_attr *attr)
{
    return attr->access & device_lacks ? -FI_EOPNOTSUPP : 0;
}

static const char *const lacks[] = {"no_write", "no_rma", NULL};

TEST_EACH(efa_direct_is_not_asked_for_what_its_device_lacks, lacks)
{
    libfabric.version = FI_VERSION(2, 5);
    device_lacks = FI_WRITE | FI_REMOTE_WRITE | (variant ? FI_READ | FI_REMOTE_READ : 0);
    before_registering = refuse_what_the_device_lacks;
    set_up_uncached("efa");
    CHECK_OK(open_cache(NULL));
    check_cache_is_on(0);
    struct pindown_ref *ref;
    CHECK_EQ(hold(map_pages(PAGE), PAGE, PINDOWN_LOCAL_WRITE, &ref)->attr.access,
             FI_SEND | FI_RECV | (variant ? 0 : FI_READ | FI_REMOTE_READ));
    CHECK_EQ(pindown_get(cache, map_pages(PAGE), PAGE, PINDOWN_REMOTE_WRITE, &ref), -EOPNOTSUPP);
}

static int offer_to_the_cache(const struct fi_mr_attr *attr)
{
    struct fid_mem_monitor *const monitor = libfabric.monitor;
    const struct iovec range = *attr->mr_iov;
    CHECK_OP(monitor->export_ops->subscribe(monitor, range.iov_base, range.iov_len), <, 0);
    monitor->export_ops->unsubscribe(monitor, range.iov_base, range.iov_len);
    return 0;
}

enum { EFA, EFA_WITH_NO_MONITOR, EFA_AFTER_INSTALLING, CXI };
static const char *const insisting[] = {"efa", "efa_with_no_monitor", "efa_after_installing",
                                        "cxi_with_a_named_monitor", NULL};

/* These fail fi_domain() unless they get a cache. */
TEST_EACH(a_provider_that_insists_on_a_cache_gets_one_that_keeps_nothing, insisting)
{
    const struct pindown_libfabric_monitor_options none = {sizeof none, PINDOWN_MONITOR_DISABLED,
                                                           0};
    libfabric.version = FI_VERSION(2, 5);
    libfabric.device = variant == CXI ? "cxi" : "efa";
    if (variant == CXI)
        setenv("FI_MR_CACHE_MONITOR", "kdreg2", 1);
    if (variant == EFA_AFTER_INSTALLING)
        CHECK_OK(pindown_libfabric_install_monitor(NULL));
    CHECK_OK(variant == EFA_WITH_NO_MONITOR ? pindown_libfabric_install_monitor(&none)
                                            : pindown_libfabric_disable_cache());
    CHECK(open_providers_cache());
    CHECK_OK(pindown_libfabric_disable_cache());

    before_registering = offer_to_the_cache;
    set_up(0, 8, libfabric.device);
    CHECK_OK(open_cache(NULL));
    check_cache_is_on(0);
    check_no_exact(READ, variant == CXI ? "FI_MR_CACHE_MAX_COUNT=0" : "FI_EFA_MR_CACHE_ENABLE=0");
}

static const char *const cxi_cases[] = {"no_named_monitor", "before_2_5", NULL};

TEST_EACH(cxi_otherwise_runs_with_no_cache, cxi_cases)
{
    libfabric.version = variant ? FI_VERSION(2, 4) : FI_VERSION(2, 5);
    libfabric.device = "cxi";
    setenv("FI_MR_CACHE_MONITOR", variant ? "kdreg2" : "", 1);
    set_up_uncached("cxi");
    CHECK(!open_providers_cache());
    CHECK_OK(open_cache(NULL));
    CHECK_EQ(described().implied, 0);
    check_exact(READ, FI_REMOTE_READ | FI_SEND | FI_WRITE);
    check_cache_is_on(0);
}

static const char *const layered[] = {"verbs;ofi_rxm", "tcp;verbs;ofi_rxm", NULL};

TEST_EACH(verbs_is_recognised_under_rxm, layered)
{
    set_up(0, 8, layered[variant]);
    CHECK_OK(open_cache(NULL));
    CHECK(described().implied == READ && !libfabric.monitor);
    before_registering = pin_for_writing;
    CHECK_EQ(open_cache(NULL), -EBUSY);
}
