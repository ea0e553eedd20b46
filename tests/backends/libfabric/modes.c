/* SPDX-License-Identifier: MIT */
/* Tests the libfabric backend with mr_mode bits and failures that no provider at hand has. */
#include "layer.h"
#include "support/gpu_buffers.h"
#include "support/harness.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

TEST(regions_are_bound_and_enabled_and_raw_keys_given)
{
    set_up(FI_MR_ENDPOINT | FI_MR_RAW | FI_MR_COLLECTIVE, RAW_SIZE, "layer");
    CHECK_EQ(pindown_libfabric_open(&layer, net->info, NULL, NULL, &cache), -EINVAL);
    CHECK(strstr(pindown_last_error(), "FI_MR_ENDPOINT"));
    CHECK_OK(open_cache(NULL));
    struct pindown_ref *ref;
    char *const page = map_pages(PAGE);
    const struct region *const region = hold(page + 8, 64, PINDOWN_REMOTE_READ, &ref);
    CHECK(region->bound == &endpoint.fid && region->enabled && region->flags == FI_RMA_PMEM);
    CHECK_EQ(region->attr.access, FI_SEND | FI_WRITE | FI_REMOTE_READ | FI_COLLECTIVE);

    const uint8_t *key;
    uint64_t base;
    CHECK_EQ(pindown_libfabric_raw_key(ref, &base, &key), RAW_SIZE);
    CHECK(base == RAW_BASE && key[0] == 0xab);
    CHECK(pindown_libfabric_key(ref) == FI_KEY_NOTAVAIL);
    CHECK_EQ(pindown_libfabric_addr(ref, page + 10), RAW_BASE + 2);
}

static const char *const key_sizes[] = {"1_byte", "8_bytes", NULL};

/* With one byte, 100 keys are all but certain to collide, and each bit must still vary. */
TEST_EACH(our_keys_are_random_and_fit, key_sizes)
{
    set_up(0, variant ? 8 : 1, "layer");
    CHECK_OK(open_cache(NULL));
    char *const page = map_pages(PAGE);
    uint64_t ones = 0, zeros = 0;
    for (size_t i = 0; i < 100; i++) {
        struct pindown_ref *ref;
        hold(page + 8 * i, 8, PINDOWN_REMOTE_READ, &ref);
        ones |= pindown_libfabric_key(ref);
        zeros |= ~pindown_libfabric_key(ref);
    }
    CHECK(ones == (variant ? UINT64_MAX : 0xff) && zeros == UINT64_MAX);
}

TEST(pages_are_present_under_mmu_notify)
{
    set_up(FI_MR_MMU_NOTIFY, 8, "layer");
    CHECK_OK(open_cache(NULL));
    char *const page = map_pages(PAGE);
    if (madvise(page, PAGE, 23 /* MADV_POPULATE_WRITE */) != 0)
        test_skip("this kernel cannot populate a range");
    unsigned char present;
    CHECK_EQ(madvise(page, PAGE, MADV_DONTNEED), 0);
    CHECK(mincore(page, PAGE, &present) == 0 && !(present & 1));
    struct pindown_ref *ref;
    hold(page + 8, 8, 0, &ref);
    CHECK(mincore(page, PAGE, &present) == 0 && (present & 1));
}

static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    *allocation = (struct pindown_allocation){ctx, PAGE, 1};
    return addr == ctx ? 0 : -ENOENT;
}

TEST(device_memory_names_its_interface)
{
    set_up(FI_MR_HMEM, 8, "layer");
    char *const device = map_pages(PAGE);
    const struct pindown_options options = {
        .size = sizeof options, .identify = identify, .ctx = device};
    CHECK_OK(open_cache(&options));
    struct pindown_ref *ref;
    const struct region *const region = hold(device, PAGE, 0, &ref);
    CHECK(region->attr.iface == FI_HMEM_CUDA && region->attr.device.cuda == 3);
    CHECK_EQ(hold(map_pages(PAGE), PAGE, 0, &ref)->attr.iface, FI_HMEM_SYSTEM);
}

static const char *const capabilities[] = {"plain", "FI_HMEM", NULL};

TEST_EACH(a_gpus_memory_names_its_own_interface_if_the_domain_has_any, capabilities)
{
    if (FI_VERSION_GE(fi_version(), FI_VERSION(1, 20)))
        test_skip("the layer takes no dma-buf");
    set_up(FI_MR_HMEM, 8, "layer");
    net->info->caps |= variant ? FI_HMEM : 0;
    CHECK_OK(open_cache(NULL));
    CHECK_OK(pindown_adapter_add(cache, &gpu_buffers_adapter, NULL));
    struct pindown_ref *ref;
    const struct region *const region = hold(gpu_buffer_make(PAGE)->addr, PAGE, 0, &ref);
    CHECK_EQ(region->attr.iface, variant ? FI_HMEM_CUDA : FI_HMEM_SYSTEM);
    CHECK_EQ(region->attr.device.cuda, variant);
}

static const char *const implications[] = {"none", "rxm_send", "rxm_write_rendezvous", "iwarp",
                                           NULL};

TEST_EACH(implied_rights_stop_rounding, implications)
{
    if (variant == 2)
        setenv("FI_OFI_RXM_USE_RNDV_WRITE", "yes", 1);
    set_up(0, 8, variant == 1 || variant == 2 ? "sockets;ofi_rxm" : "sockets");
    if (variant == 3)
        net->info->ep_attr->protocol = FI_PROTO_IWARP;
    CHECK_OK(open_cache(NULL));
    for (unsigned access = 0; access <= PINDOWN_LOCAL_WRITE; access++) {
        struct pindown_ref *ref;
        size_t len;
        hold(map_pages(PAGE) + 8, 8, access, &ref);
        pindown_ref_range(ref, NULL, &len);
        CHECK_EQ(len == 8, variant == 1 || (variant > 1 && access));
    }
}

static const char *const late_drops[] = {"after_the_first", "after_the_second", NULL};

TEST_EACH(a_providers_cache_is_found_although_it_drops_an_entry, late_drops)
{
    set_up(0, 8, "layer");
    own_cache.hit = variant ? 2 : 3;
    CHECK_EQ(open_cache(NULL), -EBUSY);
    CHECK_EQ(open_regions, 0);
    CHECK_OK(open_cache(NULL));
}

static void expect_named(int result)
{
    CHECK(result == 0 || (result < 0 && result > -FI_ERRNO_OFFSET && *pindown_last_error()));
}

static void use_a_cache(void *pages)
{
    const struct pindown_options options = {.size = sizeof options, .max_regions = 2};
    cache = NULL;
    expect_named(open_cache(&options));
    for (size_t i = 0; cache && i < 5; i++) {
        const struct pindown_request req = {sizeof req, (char *)pages + i % 4 * PAGE, PAGE,
                                            PINDOWN_REMOTE_READ,
                                            i == 3 ? PINDOWN_REQUEST_EXACT : 0};
        struct pindown_ref *ref = NULL;
        expect_named(pindown_get_ex(cache, &req, &ref));
        CHECK(!ref || ((const struct region *)pindown_libfabric_mr(ref))->enabled);
        pindown_put(ref);
    }
    const int closed = pindown_close(cache);
    expect_named(closed);
    fault.last = 0;
    if (closed)
        CHECK_OK(pindown_close(cache));
}

static const char *const sweeps[] = {"io", "no_memory", "no_key", "io_under_rxm", NULL};

/* Fails the first call, then the second, and so on: once, and from then on. */
TEST_EACH(no_failure_loses_a_region, sweeps)
{
    static const int errors[] = {-FI_EIO, -FI_ENOMEM, -FI_ENOKEY, -FI_EIO};
    set_up(FI_MR_ENDPOINT | FI_MR_RAW, RAW_SIZE, variant == 3 ? "sockets;ofi_rxm" : "sockets");
    char *const pages = map_pages(4 * PAGE);
    fault.error = errors[variant];
    fault.close_frees = variant == 3;
    use_a_cache(pages);
    const int calls = fault.calls;
    CHECK_OP(calls, >=, 30);
    for (int run = 0; run < 2 * calls; run++) {
        const bool once = run % 2 == 0;
        fault.calls = open_regions = 0;
        fault.first = run / 2 + 1;
        fault.last = once ? fault.first : INT32_MAX;
        use_a_cache(pages);
        /* If closing a region keeps failing, those that no cache owns stay open. */
        if (once || fault.close_frees || fault.error == -FI_ENOKEY)
            CHECK_EQ(open_regions, 0);
        else
            CHECK_OP(open_regions, <=, cache ? 5 : 3);
    }
}
