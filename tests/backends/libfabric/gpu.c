/* SPDX-License-Identifier: MIT */
/* Tests a GPU's memory on a real domain: as a dma-buf, as peer memory, or refused. */
#include "net.h"
#include "support/gpu_buffers.h"
#include "support/harness.h"

#include <errno.h>
#include <string.h>

static struct pindown_cache *open_with_adapter(const struct net *net)
{
    const struct pindown_libfabric_options options = {
        .size = sizeof options, .flags = PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE};
    struct pindown_cache *cache;
    CHECK_OK(pindown_libfabric_open(net->domain, net->info, &options, NULL, &cache));
    CHECK_OK(pindown_adapter_add(cache, &gpu_buffers_adapter, NULL));
    return cache;
}

static void check_refused(struct pindown_cache *cache, int error, const char *text)
{
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(cache, gpu_buffer_make(PAGE)->addr, PAGE, 0, &ref), error);
    if (!strstr(pindown_last_error(), text))
        FAIL("'%s' does not say '%s'", pindown_last_error(), text);
}

TEST(a_peer_reads_a_gpus_memory_unless_the_cpu_would_copy_it)
{
    CHECK_OK(pindown_libfabric_disable_cache());
    struct net *const net = net_open(0);
    struct pindown_cache *const cache = open_with_adapter(net);
    if (!net_on_verbs()) {
        check_refused(cache, -EOPNOTSUPP, "FI_HMEM");
        return;
    }
    enum { SKEW = PAGE + 24 };
    const struct gpu_buffer *const buffer = gpu_buffer_make(4 * PAGE);
    for (unsigned char round = 1; round <= 2; round++) {
        struct pindown_ref *ref;
        unsigned char seen[2];
        CHECK_OK(pindown_get(cache, buffer->addr + SKEW, 2 * PAGE, PINDOWN_REMOTE_READ, &ref));
        buffer->pages[SKEW + PAGE] = round;
        CHECK_EQ(net_read(net, place_of(ref, buffer->addr + SKEW + PAGE), 2, seen), 0);
        CHECK(seen[0] == round && seen[1] == 0);
        pindown_put(ref);
    }
    const bool has_dmabuf = FI_VERSION_GE(fi_version(), FI_VERSION(1, 20));
    CHECK_EQ(gpu_buffers.by_dmabuf, has_dmabuf);
    CHECK_EQ(gpu_buffers.by_address, !has_dmabuf);
    gpu_buffers.no_peer_memory = true;
    if (!has_dmabuf)
        check_refused(cache, -EOPNOTSUPP, "libfabric 1.20 or later; and no peer-memory driver");
}

TEST(a_gpus_memory_never_goes_through_the_providers_cache)
{
    if (!net_on_verbs())
        test_skip("tcp has no cache");
    check_refused(open_with_adapter(net_open(0)), -EPERM, "FI_MR_CACHE_MAX_COUNT=0");
}
