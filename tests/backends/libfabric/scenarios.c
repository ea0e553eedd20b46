/* SPDX-License-Identifier: MIT */
/*
 * Tests scenarios of "pindown check" through libfabric, by what a peer on verbs sees. tcp pins
 * nothing, so it cannot be stale.
 */
#include "scenarios.h"
#include "net.h"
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

/*
 * A guest is slow, so only one scenario of each kind runs, all in one process. The memory of the
 * last one is never cached.
 */
static const char *const chosen[] = {"munmap-part", "map-fixed",  "mremap-away",
                                     "dontneed",    "asm-munmap", "ftruncate"};
enum { SCENARIOS = sizeof chosen / sizeof *chosen };

static unsigned count_scenarios(enum pindown_monitor monitor, enum verdict wanted)
{
    const struct setup setup = {.open = open_cache, .monitor = monitor};
    unsigned count = 0;
    for (size_t i = 0; i < SCENARIOS; i++) {
        const struct scenario *const scenario = scenario_named(chosen[i]);
        const struct outcome outcome = scenario_run(scenario, &setup);
        if (outcome.verdict == VERDICT_ERROR ||
            (outcome.verdict == VERDICT_STALE && wanted != VERDICT_STALE))
            FAIL("%s: %s: %s", scenario->name, verdict_name(outcome.verdict), outcome.detail);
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

TEST(scenarios_under_our_cache)
{
    set_up(pindown_libfabric_disable_cache);
    CHECK_EQ(count_scenarios(PINDOWN_MONITOR_MANUAL, VERDICT_STALE), SCENARIOS);
    CHECK_EQ(count_scenarios(PINDOWN_MONITOR_AUTO, VERDICT_CAUGHT), SCENARIOS - 1);
    net_close(net);
}

static int install(void)
{
    return pindown_libfabric_install_monitor(NULL);
}

/* With our cache disabled, each get is a plain fi_mr_reg() into the provider's. */
TEST(scenarios_under_our_monitor)
{
    set_up(install);
    CHECK_EQ(count_scenarios(PINDOWN_MONITOR_DISABLED, VERDICT_NOT_CACHED), SCENARIOS);
    struct pindown_libfabric_monitor_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_libfabric_monitor_stats(&stats));
    net_close(net);
    /* Each open's test registrations add one kept entry and one hit. */
    CHECK_OP(stats.kept - opens, >=, SCENARIOS);

    CHECK_OP(stats.hits - opens, >=, SCENARIOS);
}
