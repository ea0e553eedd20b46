/* SPDX-License-Identifier: MIT */
/* The verbs fixture that fixture.h declares. */
#include "fixture.h"
#include "shim.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

char *map_bytes(size_t len)
{
    char *const at = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(at != MAP_FAILED);
    return at;
}

struct fixture fixture_connect(void)
{
    struct fixture fixture = {0};
    const int error = loopback_open(getenv("PINDOWN_TEST_DEVICE"), &fixture.loop);
    /* The guest always has a device that works. */
    if (error == -ENODEV && !getenv("SOFTROCE_ADDR"))
        test_skip("%s", loopback_error());
    if (error)
        FAIL("%s", loopback_error());
    shim_attach(fixture.loop.context);
    fixture.peer = map_bytes(PEER_SIZE);
    fixture.peer_mr =
        ibv_reg_mr(fixture.loop.far.pd, fixture.peer, PEER_SIZE,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    CHECK(fixture.peer_mr);
    return fixture;
}

struct fixture fixture_open(void)
{
    struct fixture fixture = fixture_connect();
    CHECK_OK(pindown_verbs_open(fixture.loop.near.pd, NULL, NULL, &fixture.cache));
    return fixture;
}

void fixture_close(struct fixture *fixture)
{
    CHECK_OK(pindown_close(fixture->cache));
    CHECK_EQ(ibv_destroy_qp(fixture->loop.near.qp), 0);
    CHECK_EQ(ibv_dealloc_pd(fixture->loop.near.pd), 0);
    fixture->loop.near.qp = NULL;
    fixture->loop.near.pd = NULL;
    CHECK_EQ(ibv_dereg_mr(fixture->peer_mr), 0);
    loopback_close(&fixture->loop);
}

bool fixture_send(struct fixture *fixture, void *addr, size_t len)
{
    static unsigned sends;
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture->cache, addr, len, 0, &ref));
    memset(addr, (int)(1 + sends++ % 255), len);
    if (loopback_transfer(&fixture->loop.near, IBV_WR_RDMA_WRITE, addr, pindown_verbs_mr(ref)->lkey,
                          fixture->peer, fixture->peer_mr->rkey, (uint32_t)len) != 0)
        FAIL("%s", loopback_error());
    pindown_put(ref);
    return memcmp(fixture->peer, addr, len) == 0;
}

int fixture_peer_tries(struct fixture *fixture, enum ibv_wr_opcode opcode, const void *addr,
                       uint32_t rkey)
{
    const int error = loopback_transfer(&fixture->loop.far, opcode, fixture->peer,
                                        fixture->peer_mr->lkey, addr, rkey, 8);
    if (error)
        CHECK_EQ(loopback_reconnect(&fixture->loop), 0);
    return error;
}

struct pindown_stats fixture_stats(const struct fixture *fixture)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(fixture->cache, &stats));
    return stats;
}

struct pindown_verbs_info fixture_info(const struct fixture *fixture)
{
    struct pindown_verbs_info info = {.size = sizeof info};
    CHECK_OK(pindown_verbs_describe(fixture->cache, &info));
    return info;
}
