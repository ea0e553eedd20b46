/* SPDX-License-Identifier: MIT */
/* Ways of replacing pages, seen by a peer on verbs: tcp pins nothing, so it cannot be stale. */
#include "net.h"
#include "scenarios.h"
#include "support/harness.h"

static struct net *net;
static unsigned opens;

static int read_as_peer(struct device *device, const struct pindown_ref *ref, const void *addr,
                        size_t len, void *out)
{
    (void)device;
    const int error = net_read(net, place_of(ref, addr), len, out);
    return error ? pindown_fail(error, "fi_read: %s", fi_strerror(-error)) : 0;
}

static int close_cache(struct device *device)
{
    return pindown_close(device->cache);
}

static int open_cache(const char *name, const struct pindown_options *options, struct device **out)
{
    static struct device device = {NULL, PINDOWN_REMOTE_READ, read_as_peer, close_cache};
    (void)name;
    *out = &device;
    opens++;
    return pindown_libfabric_open(net->domain, net->info, NULL, options, &device.cache);
}

/* A guest is slow, so these stand for their kinds, and share a process. The last is not cached. */
static const char *const chosen[] = {"munmap-part", "map-fixed",  "mremap-away",
                                     "dontneed",    "asm-munmap", "ftruncate"};
enum { WAYS = sizeof chosen / sizeof *chosen };

static unsigned count_ways(enum pindown_monitor monitor, enum verdict wanted)
{
    const struct setup setup = {.open = open_cache, .monitor = monitor};
    unsigned count = 0;
    for (size_t i = 0; i < WAYS; i++) {
        const struct scenario *const way = scenario_named(chosen[i]);
        const struct outcome outcome = scenario_run(way, &setup);
        if (outcome.verdict == VERDICT_ERROR ||
            (outcome.verdict == VERDICT_STALE && wanted != VERDICT_STALE))
            FAIL("%s: %s: %s", way->name, verdict_name(outcome.verdict), outcome.detail);
        count += outcome.verdict == wanted;
    }

    return count;
}

static void set_up(int (*prepare)(void))
{
    if (!net_on_verbs())
        test_skip("needs verbs");
    CHECK_OK(prepare());
    net = net_open(0);
}

TEST(ways_under_our_cache)
{
    set_up(pindown_libfabric_disable_cache);
    CHECK_EQ(count_ways(PINDOWN_MONITOR_MANUAL, VERDICT_STALE), WAYS);
    CHECK_EQ(count_ways(PINDOWN_MONITOR_AUTO, VERDICT_CAUGHT), WAYS - 1);
    net_close(net);
}

static int install(void)
{
    return pindown_libfabric_install_monitor(NULL);
}

/* With our cache disabled, each get is a plain fi_mr_reg() into the provider's. */
TEST(ways_under_our_monitor)
{
    set_up(install);
    CHECK_EQ(count_ways(PINDOWN_MONITOR_DISABLED, VERDICT_NOT_CACHED), WAYS);
    struct pindown_libfabric_monitor_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_libfabric_monitor_stats(&stats));
    net_close(net);
    /* The trial registrations of each open account for one of each. */
    CHECK_OP(stats.kept - opens, >=, WAYS);

    CHECK_OP(stats.hits - opens, >=, WAYS);
}
