/* SPDX-License-Identifier: MIT */
#include "rig.h"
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

struct rig rig_connect(void)
{
    struct rig rig = {0};
    const int error = loopback_open(getenv("PINDOWN_TEST_DEVICE"), &rig.loop);
    /* The guest always has a device that works. */
    if (error == -ENODEV && !getenv("SOFTROCE_ADDR"))
        test_skip("%s", loopback_error());
    if (error)
        FAIL("%s", loopback_error());
    shim_attach(rig.loop.context);
    rig.peer = map_bytes(PEER_SIZE);
    rig.peer_mr =
        ibv_reg_mr(rig.loop.far.pd, rig.peer, PEER_SIZE,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    CHECK(rig.peer_mr);
    return rig;
}

struct rig rig_open(void)
{
    struct rig rig = rig_connect();
    CHECK_OK(pindown_verbs_open(rig.loop.near.pd, NULL, NULL, &rig.cache));
    return rig;
}

void rig_close(struct rig *rig)
{
    CHECK_OK(pindown_close(rig->cache));
    CHECK_EQ(ibv_destroy_qp(rig->loop.near.qp), 0);
    CHECK_EQ(ibv_dealloc_pd(rig->loop.near.pd), 0);
    rig->loop.near.qp = NULL;
    rig->loop.near.pd = NULL;
    CHECK_EQ(ibv_dereg_mr(rig->peer_mr), 0);
    loopback_close(&rig->loop);
}

bool rig_send(struct rig *rig, void *addr, size_t len)
{
    static unsigned sends;
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(rig->cache, addr, len, 0, &ref));
    memset(addr, (int)(1 + sends++ % 255), len);
    if (loopback_transfer(&rig->loop.near, IBV_WR_RDMA_WRITE, addr, pindown_verbs_mr(ref)->lkey,
                          rig->peer, rig->peer_mr->rkey, (uint32_t)len) != 0)
        FAIL("%s", loopback_error());
    pindown_put(ref);
    return memcmp(rig->peer, addr, len) == 0;
}

int rig_peer_tries(struct rig *rig, enum ibv_wr_opcode opcode, const void *addr, uint32_t rkey)
{
    const int error =
        loopback_transfer(&rig->loop.far, opcode, rig->peer, rig->peer_mr->lkey, addr, rkey, 8);
    if (error)
        CHECK_EQ(loopback_reconnect(&rig->loop), 0);
    return error;
}

struct pindown_stats rig_stats(const struct rig *rig)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(rig->cache, &stats));
    return stats;
}

struct pindown_verbs_info rig_info(const struct rig *rig)
{
    struct pindown_verbs_info info = {.size = sizeof info};
    CHECK_OK(pindown_verbs_describe(rig->cache, &info));
    return info;
}
