/* SPDX-License-Identifier: MIT */
/*
 * Tests the verbs backend when its first call fails, then its second, and so on: once, and from
 * then on.
 */
#include "fixture.h"
#include "shim.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, BUFFERS = 3 };

static unsigned calls, first_failure, failures, kinds_failed;
static bool keep_failing;
static int failure;

static int fault(enum shim_call call)
{
    if (++calls < first_failure || (calls > first_failure && !keep_failing))
        return 0;
    failures++;
    kinds_failed |= 1U << call;
    return call == SHIM_CALLOC || call == SHIM_MMAP ? ENOMEM : failure;
}

static bool worked(int result)
{
    if (result == 0)
        return true;
    CHECK_OP(failures, >, 0);
    CHECK(result == -failure || result == -ENOMEM || result == -ENOSPC);
    CHECK(*pindown_last_error());
    return false;
}

/*
 * If deregistration keeps failing, the backend has to abandon a region that it never handed to the
 * cache. This deregisters that region.
 */
static void end_abandoned_region(void)
{
    shim.fault = NULL;
    CHECK_EQ(ibv_dereg_mr(shim.last_region), 0);
    shim.fault = fault;
}

static void use(struct fixture *fixture, char *buffer, uint32_t flags)
{
    const struct pindown_request req = {sizeof req, buffer, 8, PINDOWN_REMOTE_READ, flags};
    struct pindown_ref *ref = NULL;
    if (worked(pindown_get_ex(fixture->cache, &req, &ref))) {
        memcpy(buffer, &(uint64_t){(uint64_t)first_failure << 32 | calls}, 8);
        CHECK_EQ(fixture_peer_tries(fixture, IBV_WR_RDMA_READ, buffer, pindown_verbs_mr(ref)->rkey),
                 0);
        CHECK_EQ(memcmp(buffer, fixture->peer, 8), 0);
    } else {
        CHECK(!ref);
        if (keep_failing && strstr(pindown_last_error(), "ibv_dereg_mr"))
            end_abandoned_region();
    }
    pindown_put(ref);
}

/* The workload has a hit, an eviction, an exact registration, an invalidation and a close. */
static void exercise(struct fixture *fixture, char *buffers)
{
    const struct pindown_options options = {.size = sizeof options, .max_regions = BUFFERS - 1};
    fixture->cache = NULL;
    if (!worked(pindown_verbs_open(fixture->loop.near.pd, NULL, &options, &fixture->cache))) {
        CHECK(!fixture->cache);
        if (keep_failing && strstr(pindown_last_error(), "ibv_dereg_mr"))
            end_abandoned_region();
        return;
    }
    use(fixture, buffers, 0);
    for (size_t i = 0; i < BUFFERS; i++)
        use(fixture, buffers + i * PAGE, 0);
    use(fixture, buffers, PINDOWN_REQUEST_EXACT);
    worked(pindown_invalidate(fixture->cache, buffers + PAGE, PAGE));
    use(fixture, buffers + PAGE, 0);
    if (worked(pindown_close(fixture->cache)))
        return;
    shim.fault = NULL;
    CHECK_EQ(fixture_stats(fixture).regions, shim.regions);
    CHECK_OK(pindown_close(fixture->cache));
}

static const char *const sweeps[] = {"once",
                                     "from-then-on",
                                     "once-out-of-memory",
                                     "from-then-on-out-of-memory",
                                     "once-with-marks",
                                     "from-then-on-with-marks",
                                     NULL};

TEST_EACH(every_failure_is_reported_and_leaks_no_region, sweeps)
{
    const bool marks = variant >= 4;
    if (marks) {
        CHECK_EQ(ibv_fork_init(), 0);
        shim.force_fork_status = true;
        shim.fork_status = IBV_FORK_ENABLED;
    }
    struct fixture fixture = fixture_connect();
    char *const buffers = map_bytes(BUFFERS * PAGE);
    keep_failing = variant % 2;
    failure = variant / 2 == 1 ? ENOMEM : EIO;
    shim.regions = 0;
    do {
        first_failure++;
        calls = failures = 0;
        shim.fault = fault;
        exercise(&fixture, buffers);
        shim.fault = NULL;
        CHECK_EQ(shim.regions, 0);
    } while (failures > 0);
    CHECK_EQ(kinds_failed, (1U << (marks ? SHIM_MADVISE + 1 : SHIM_MADVISE)) - 1);
    fixture.cache = NULL;
    fixture_close(&fixture);
}

static int always_busy(enum shim_call call)
{
    return call == SHIM_REGISTER || call == SHIM_DEREGISTER ? EBUSY : 0;
}

TEST(drivers_that_bend_the_error_conventions_are_understood)
{
    struct fixture fixture = fixture_open();
    char *const buffer = map_bytes(2 * PAGE);
    CHECK(fixture_send(&fixture, buffer, 8));
    shim.fault = always_busy;
    shim.silent = shim.minus_one = true;
    struct pindown_ref *ref;
    errno = ENOMEM;
    CHECK_EQ(pindown_get(fixture.cache, buffer + PAGE, 8, 0, &ref), -EIO);
    CHECK(strstr(pindown_last_error(), "ibv_reg_mr"));
    CHECK_EQ(pindown_trim(fixture.cache), -EBUSY);
    shim.fault = NULL;
    fixture_close(&fixture);
}

TEST(a_region_that_will_not_end_is_kept_for_a_later_try)
{
    struct fixture fixture = fixture_open();
    CHECK(fixture_send(&fixture, map_bytes(PAGE), 8));
    shim.fault = always_busy;
    CHECK_EQ(pindown_close(fixture.cache), -EBUSY);
    CHECK(strstr(pindown_last_error(), "ibv_dereg_mr"));
    CHECK_EQ(fixture_stats(&fixture).regions, 1);
    shim.fault = NULL;
    fixture_close(&fixture);
}
