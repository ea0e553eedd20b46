/* SPDX-License-Identifier: MIT */
/* Tests the verbs backend's options, and the limits of a device and of a process. */
#include "fixture.h"
#include "shim.h"

#include <pindown/pool.h>

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PAGE = 4096, NOBODY = 65534 };

static int open_with(struct fixture *fixture, uint64_t flags)
{
    const struct pindown_verbs_options verbs = {sizeof verbs, flags};
    return pindown_verbs_open(fixture->loop.near.pd, &verbs, NULL, &fixture->cache);
}

static int refuse_pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx, (void)req, (void)handle;
    return -EIO;
}

static int refuse_unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return -EIO;
}

TEST(bad_arguments_are_refused)
{
    struct fixture fixture = fixture_connect();
    struct ibv_pd *const pd = fixture.loop.near.pd;
    const struct {
        struct pindown_verbs_options known;
        uint64_t newer;
    } grown = {{sizeof grown, 0}, 1};
    CHECK_EQ(pindown_verbs_open(NULL, NULL, NULL, &fixture.cache), -EINVAL);
    CHECK_EQ(pindown_verbs_open(pd, NULL, NULL, NULL), -EINVAL);
    CHECK_EQ(pindown_verbs_open(pd, &(struct pindown_verbs_options){0}, NULL, &fixture.cache),
             -EINVAL);
    CHECK_EQ(pindown_verbs_open(pd, &grown.known, NULL, &fixture.cache), -E2BIG);
    CHECK_EQ(pindown_verbs_open(pd, NULL, &(struct pindown_options){0}, &fixture.cache), -EINVAL);
    CHECK_EQ(open_with(&fixture, UINT64_C(1) << 40), -E2BIG);
    CHECK(!fixture.cache);

    const struct pindown_backend other = {
        .size = sizeof other, .pin = refuse_pin, .unpin = refuse_unpin};
    struct pindown_verbs_info info = {.size = sizeof info};
    CHECK_OK(pindown_open(&other, &info, NULL, &fixture.cache));
    CHECK_EQ(pindown_verbs_describe(fixture.cache, &info), -EINVAL);
    CHECK_OK(pindown_close(fixture.cache));
    CHECK_OK(open_with(&fixture, 0));
    CHECK_EQ(pindown_verbs_describe(NULL, &info), -EINVAL);
    CHECK_EQ(pindown_verbs_describe(fixture.cache, NULL), -EINVAL);
    CHECK_EQ(pindown_verbs_describe(fixture.cache, &(struct pindown_verbs_info){0}), -EINVAL);

    info =
        (struct pindown_verbs_info){.size = offsetof(struct pindown_verbs_info, fork), .fork = 99};
    CHECK_OK(pindown_verbs_describe(fixture.cache, &info));
    CHECK_EQ(info.fork, 99);
    CHECK_EQ(info.read_target_access, PINDOWN_LOCAL_WRITE);
    fixture_close(&fixture);
}

TEST(the_limits_are_the_devices_own)
{
    struct fixture fixture = fixture_open();
    struct ibv_device_attr device;
    CHECK_EQ(ibv_query_device(fixture.loop.context, &device), 0);
    CHECK_EQ(fixture_info(&fixture).max_regions, device.max_mr);
    CHECK_EQ(fixture_info(&fixture).max_len,
             device.max_mr_size < SIZE_MAX ? device.max_mr_size : 0);
    fixture_close(&fixture);
}

TEST(the_largest_region_of_the_device_is_respected)
{
    struct fixture fixture = fixture_connect();
    shim.max_mr_size = 4 * PAGE;
    CHECK_OK(open_with(&fixture, 0));
    CHECK_EQ(fixture_info(&fixture).max_len, 4 * PAGE);
    char *const buffer = map_bytes(16 * PAGE);
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture.cache, buffer, 4 * PAGE + 1, 0, &ref), -EMSGSIZE);
    /* Neither rounding nor merging may exceed the largest size. */
    for (size_t offset = 100; offset < 12 * PAGE; offset += PAGE) {
        CHECK_OK(pindown_get(fixture.cache, buffer + offset, 3 * PAGE, 0, &ref));
        CHECK_OP(pindown_verbs_mr(ref)->length, <=, 4 * PAGE);
        pindown_put(ref);
    }
    fixture_close(&fixture);
}

TEST(the_region_count_of_the_device_is_respected)
{
    enum { MOST = 8 };
    struct fixture fixture = fixture_connect();
    shim.max_mr = MOST;
    shim.regions = shim.most_regions = 0;
    CHECK_OK(open_with(&fixture, 0));
    for (int i = 0; i < 5 * MOST; i++)
        CHECK(fixture_send(&fixture, map_bytes(PAGE), 64));
    struct pindown_ref *held[MOST], *more;
    for (int i = 0; i < MOST; i++)
        CHECK_OK(pindown_get(fixture.cache, map_bytes(PAGE), 64, 0, &held[i]));
    CHECK_EQ(pindown_get(fixture.cache, map_bytes(PAGE), 64, 0, &more), -ENOSPC);
    for (int i = 0; i < MOST; i++)
        pindown_put(held[i]);
    CHECK(fixture_send(&fixture, map_bytes(PAGE), 64));
    CHECK_EQ(shim.most_regions, MOST);
    fixture_close(&fixture);
}

/*
 * Call this before opening the device: the kernel refuses a descriptor that was opened with other
 * credentials.
 */
static void limit_locked_memory(rlim_t bytes)
{
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) != 0)
        test_skip("RLIMIT_MEMLOCK is too small already");
    if (geteuid() == 0 && setuid(NOBODY) != 0)
        test_skip("cannot give up root");
    prctl(PR_SET_DUMPABLE, 1);
}

TEST(an_ordinary_user_stays_within_the_lock_limit)
{
    enum { LIMIT = 2 << 20 };
    limit_locked_memory(LIMIT);
    struct fixture fixture = fixture_open();
    for (int i = 0; i < 3 * LIMIT / PEER_SIZE; i++) {
        char *const buffer = map_bytes(PEER_SIZE);
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(fixture.cache, buffer, PEER_SIZE, 0, &ref));
        pindown_put(ref);
        CHECK(fixture_send(&fixture, buffer, 64));
    }
    CHECK_OP(fixture_stats(&fixture).hits, >, 0);
    CHECK_OP(fixture_stats(&fixture).bytes_pinned, <=, LIMIT / 2);

    struct pindown_ref *most, *more;
    CHECK_OK(pindown_get(fixture.cache, map_bytes(LIMIT), LIMIT / 4 * 3, 0, &most));
    CHECK_OP(pindown_get(fixture.cache, map_bytes(LIMIT), LIMIT / 2, 0, &more), <, 0);
    CHECK(strstr(pindown_last_error(), "RLIMIT_MEMLOCK"));
    pindown_put(most);
    CHECK_OK(pindown_get(fixture.cache, map_bytes(LIMIT), LIMIT / 2, 0, &more));
    pindown_put(more);
    fixture_close(&fixture);
}

TEST(part_of_a_pool_buffer_above_the_lock_limit_can_be_used)
{
    limit_locked_memory(2 << 20);
    struct fixture fixture = fixture_open();
    struct pindown_pool *pool;
    void *buffer;
    CHECK_OK(pindown_pool_open(NULL, &pool));
    CHECK_OK(pindown_pool_alloc(pool, 16 << 20, &buffer));
    CHECK(fixture_send(&fixture, buffer, PAGE));
    CHECK(fixture_send(&fixture, buffer, PAGE));
    CHECK_EQ(fixture_stats(&fixture).hits, 1);
    pindown_pool_close(pool);
    fixture_close(&fixture);
}

TEST(a_lock_limit_of_zero_is_named_at_open)
{
    limit_locked_memory(2 << 20);
    struct fixture fixture = fixture_connect();
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}), 0);
    CHECK_EQ(open_with(&fixture, 0), -EPERM);
    CHECK(strstr(pindown_last_error(), "RLIMIT_MEMLOCK (ulimit -l) is 0 KiB"));
    fixture_close(&fixture);
}

static const char *const drivers[] = {"as-it-is", "refusing", NULL};

TEST_EACH(relaxed_ordering_is_a_hint, drivers)
{
    struct fixture fixture = fixture_connect();
    shim.refused_access = variant ? IBV_ACCESS_RELAXED_ORDERING : 0;
    CHECK_OK(open_with(&fixture, PINDOWN_VERBS_RELAXED_ORDERING));
    CHECK(fixture_send(&fixture, map_bytes(PAGE), PAGE));
    CHECK_EQ(shim.last_access, variant ? 0 : IBV_ACCESS_RELAXED_ORDERING);
    /* Once the driver has refused relaxed ordering, the backend does not ask for it again. */
    shim.refused_access = 0;
    CHECK(fixture_send(&fixture, map_bytes(PAGE), PAGE));
    CHECK_EQ(shim.last_access, variant ? 0 : IBV_ACCESS_RELAXED_ORDERING);
    fixture_close(&fixture);
}

static const char *const pagings[] = {"as-it-is", "absent", "pretended", NULL};

TEST_EACH(on_demand_paging_is_used_or_refused_by_name, pagings)
{
    struct fixture fixture = fixture_connect();
    shim.paging = variant;
    struct ibv_device_attr_ex attr;
    CHECK_EQ(ibv_query_device_ex(fixture.loop.context, NULL, &attr), 0);
    if (attr.odp_caps.general_caps & IBV_ODP_SUPPORT) {
        CHECK_OK(open_with(&fixture, PINDOWN_VERBS_ON_DEMAND));
        CHECK(fixture_send(&fixture, map_bytes(PAGE), PAGE));
        CHECK_EQ(shim.last_access, IBV_ACCESS_ON_DEMAND);
    } else {
        CHECK_EQ(open_with(&fixture, PINDOWN_VERBS_ON_DEMAND), -EOPNOTSUPP);
        CHECK(strstr(pindown_last_error(), "has no on-demand paging"));
        CHECK(strstr(pindown_last_error(), ibv_get_device_name(fixture.loop.context->device)));
    }
    fixture_close(&fixture);
}
