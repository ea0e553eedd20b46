/* SPDX-License-Identifier: MIT */
/* Tests what a key lets a peer do, as the device itself enforces it. */
#include "fixture.h"
#include "shim.h"

#include <pindown/pool.h>

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

static uint32_t rkey(const struct pindown_ref *ref)
{
    return pindown_verbs_mr(ref)->rkey;
}

TEST(each_set_of_rights_allows_just_its_operations)
{
    struct fixture fixture = fixture_open();
    struct ibv_device_attr device;
    CHECK_EQ(ibv_query_device(fixture.loop.context, &device), 0);
    char *const buffer = map_bytes(4096);
    /* The widest rights come first, so that the cache always has a wider entry to misuse. */
    for (unsigned access = device.atomic_cap == IBV_ATOMIC_NONE ? 8 : 16; access-- > 0;) {
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(fixture.cache, buffer, 64, access, &ref));
        CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer, rkey(ref)),
                 access & PINDOWN_REMOTE_READ ? 0 : -EACCES);
        CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_WRITE, buffer, rkey(ref)),
                 access & PINDOWN_REMOTE_WRITE ? 0 : -EACCES);
        CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_ATOMIC_FETCH_AND_ADD, buffer, rkey(ref)) == 0,
                 !!(access & PINDOWN_REMOTE_ATOMIC));
        pindown_put(ref);
    }
    fixture_close(&fixture);
}

TEST(access_bits_map_one_to_one)
{
    static const unsigned pairs[][2] = {
        {0, 0},
        {PINDOWN_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE},
        {PINDOWN_REMOTE_READ, IBV_ACCESS_REMOTE_READ},
        {PINDOWN_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE},
        {PINDOWN_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE},
    };
    struct fixture fixture = fixture_open();
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(fixture.cache, map_bytes(4096), 4096, pairs[i][0], &ref));
        CHECK_EQ(shim.last_access, pairs[i][1]);
        CHECK(pindown_verbs_mr(ref)->pd == fixture.loop.near.pd);
        pindown_put(ref);
    }
    fixture_close(&fixture);
}

TEST(a_remote_key_reaches_no_neighbouring_byte)
{
    struct fixture fixture = fixture_open();
    char *const buffer = map_bytes(4096) + 1000;
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, 100, PINDOWN_REMOTE_READ, &ref));
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer, rkey(ref)), 0);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer + 92, rkey(ref)), 0);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer - 1, rkey(ref)), -EACCES);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer + 93, rkey(ref)), -EACCES);
    pindown_put(ref);
    fixture_close(&fixture);
}

TEST(an_exact_key_ends_at_put_and_a_cached_one_at_invalidation)
{
    struct fixture fixture = fixture_open();
    char *const buffer = map_bytes(4096);
    const struct pindown_request exact = {sizeof exact, buffer, 8, PINDOWN_REMOTE_WRITE,
                                          PINDOWN_REQUEST_EXACT};
    struct pindown_ref *cached_ref, *exact_ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, 8, PINDOWN_REMOTE_WRITE, &cached_ref));
    CHECK_OK(pindown_get_ex(fixture.cache, &exact, &exact_ref));
    const uint32_t cached_key = rkey(cached_ref), exact_key = rkey(exact_ref);
    memcpy(fixture.peer, "allowed", 8);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_WRITE, buffer, exact_key), 0);
    pindown_put(exact_ref);
    pindown_put(cached_ref);

    memcpy(fixture.peer, "too late", 8);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_WRITE, buffer, exact_key), -EACCES);
    CHECK_EQ(strcmp(buffer, "allowed"), 0);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_WRITE, buffer, cached_key), 0);
    CHECK_EQ(strcmp(buffer, "too late"), 0);
    CHECK_OK(pindown_invalidate(fixture.cache, buffer, 8));
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_WRITE, buffer, cached_key), -EACCES);
    fixture_close(&fixture);
}

TEST(a_pool_key_reaches_its_slab_and_no_other_pool)
{
    struct fixture fixture = fixture_open();
    const struct pindown_pool_options options = {.size = sizeof options,
                                                 .access = PINDOWN_REMOTE_READ};
    struct pindown_pool *exported, *private;
    void *first, *second, *secret;
    CHECK_OK(pindown_pool_open(&options, &exported));
    CHECK_OK(pindown_pool_open(NULL, &private));
    CHECK_OK(pindown_pool_alloc(exported, 64, &first));
    CHECK_OK(pindown_pool_alloc(private, 64, &secret));
    CHECK_OK(pindown_pool_alloc(exported, 64, &second));
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture.cache, first, 64, PINDOWN_REMOTE_READ, &ref));
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, second, rkey(ref)), 0);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_WRITE, second, rkey(ref)), -EACCES);
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, secret, rkey(ref)), -EACCES);
    pindown_put(ref);
    pindown_pool_close(exported);
    pindown_pool_close(private);
    fixture_close(&fixture);
}

static const char *const transports[] = {"infiniband", "iwarp", NULL};

/*
 * No guest kernel has an iWARP driver, so this only changes the transport type that the device
 * reports.
 */
TEST_EACH(a_read_target_gets_remote_write_only_on_iwarp, transports)
{
    struct fixture fixture = fixture_connect();
    fixture.loop.context->device->transport_type = variant ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    CHECK_OK(pindown_verbs_open(fixture.loop.near.pd, NULL, NULL, &fixture.cache));
    char *const target = map_bytes(4096), *const received = map_bytes(4096);
    struct pindown_ref *ref;
    CHECK_OK(
        pindown_get(fixture.cache, target, 8, fixture_info(&fixture).read_target_access, &ref));
    CHECK_EQ(shim.last_access, IBV_ACCESS_LOCAL_WRITE | (variant ? IBV_ACCESS_REMOTE_WRITE : 0));
    memcpy(fixture.peer, "fetched", 8);
    CHECK_EQ(loopback_transfer(&fixture.loop.near, IBV_WR_RDMA_READ, target,
                               pindown_verbs_mr(ref)->lkey, fixture.peer, fixture.peer_mr->rkey, 8),
             0);
    CHECK_EQ(strcmp(target, "fetched"), 0);
    pindown_put(ref);

    CHECK_OK(pindown_get(fixture.cache, received, 8, PINDOWN_LOCAL_WRITE, &ref));
    CHECK_EQ(shim.last_access, IBV_ACCESS_LOCAL_WRITE);
    pindown_put(ref);
    fixture_close(&fixture);
}

TEST(read_only_memory_can_be_read_but_not_written)
{
    struct fixture fixture = fixture_open();
    char *const buffer = map_bytes(4096);
    memcpy(buffer, "written", 8);
    CHECK_EQ(mprotect(buffer, 4096, PROT_READ), 0);
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, 8, PINDOWN_REMOTE_READ, &ref));
    CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer, rkey(ref)), 0);
    CHECK_EQ(strcmp(fixture.peer, "written"), 0);
    pindown_put(ref);
    CHECK_EQ(pindown_get(fixture.cache, buffer, 8, PINDOWN_LOCAL_WRITE, &ref), -EFAULT);
    CHECK(strstr(pindown_last_error(), "read-only"));
    fixture_close(&fixture);
}

static const char *const first_uses[] = {"local", "remote-read", NULL};

/*
 * A registration that only reads may pin the shared zero page, or a page that a child shares. The
 * program's next store would then move the address to a new page, and no monitor hears of that.
 */
TEST_EACH(memory_registered_before_its_first_store_is_not_stale, first_uses)
{
    struct fixture fixture = fixture_open();
    char *const buffer = map_bytes(4096);
    const unsigned access = variant ? PINDOWN_REMOTE_READ : 0;
    CHECK_EQ(*(volatile char *)buffer, 0);
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, 8, access, &ref));
    pindown_put(ref);
    if (variant) {
        memcpy(buffer, "written", 8);
        CHECK_OK(pindown_get(fixture.cache, buffer, 8, access, &ref));
        CHECK_EQ(fixture_peer_tries(&fixture, IBV_WR_RDMA_READ, buffer, rkey(ref)), 0);
        CHECK_EQ(strcmp(fixture.peer, "written"), 0);
        pindown_put(ref);
    } else {
        CHECK(fixture_send(&fixture, buffer, 8));
    }
    CHECK_EQ(fixture_stats(&fixture).hits, 1);
    fixture_close(&fixture);
}
