/* SPDX-License-Identifier: MIT */
/*
 * Tests pools and arenas on verbs, and one cache over several devices. PINDOWN_TEST_RAILS names
 * those, with spaces between; without it, they are protection domains on the one device.
 */
#include "../../../bench/patterns.h"
#include "fixture.h"
#include "shim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { NICS = 3, SIZE = 64 << 10, READ_WRITE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE };

static const char *const rows[PATTERNS + 1] = {"memfd", "fewer-rights", "fork-marks", "windows"};

/* The guest is small and slow, so pools are smaller, and gets fewer unless TEST_FULL_SIZE. */
TEST_EACH_FOR(an_engines_gets_take_few_registrations, rows, 300)
{
    struct pattern pattern = patterns[variant];
    if (!pattern.windows)
        pattern.pool_size = 4 << 20;
    if (pattern.shared && !getenv("TEST_FULL_SIZE"))
        pattern.gets /= 100;
    if (pattern.fork_marks)
        setenv("RDMAV_FORK_SAFE", "1", 1);
    const struct pindown_options options = {sizeof options, .max_bytes = SIZE_MAX,
                                            .flags =
                                                pattern.windows ? PINDOWN_OPTION_MERGE_REMOTE : 0};
    struct fixture fixture = fixture_connect();
    CHECK_OK(pindown_verbs_open(fixture.loop.near.pd, NULL, &options, &fixture.cache));
    CHECK_EQ(fixture_info(&fixture).fork == PINDOWN_BACKEND_FORK_HOLES, pattern.fork_marks);
    const int before = shim.registrations;
    pattern_run(&pattern, fixture.cache, !pattern.shared);
    printf("    %zu gets, %d registrations\n", pattern.gets, shim.registrations - before);
    CHECK_OP(shim.registrations - before, <, pattern.windows ? 1000 : 2);
    fixture_close(&fixture);
}

static struct fixture nics[NICS];
static struct pindown_cache *cache;

static void open_nics(void)
{
    char names[256] = "";
    const char *const given = getenv("PINDOWN_TEST_RAILS");
    snprintf(names, sizeof names, "%s", given ? given : "");
    struct ibv_pd *pds[NICS];
    char *rest = names;
    for (size_t i = 0; i < NICS; i++) {
        const char *const name = strsep(&rest, " ");
        if (name && *name)
            setenv("PINDOWN_TEST_DEVICE", name, 1);
        nics[i] = fixture_connect();
        pds[i] = nics[i].loop.near.pd;
    }
    CHECK(!given || pds[0]->context->device != pds[NICS - 1]->context->device);
    CHECK_OK(pindown_verbs_open_many(pds, NICS, NULL, NULL, &cache));
}

static void close_nics(void)
{
    CHECK_OK(pindown_close(cache));
    for (size_t i = 0; i < NICS; i++)
        fixture_close(&nics[i]);
}

/* Stores new bytes, and has that device's peer read them. Returns the key. */
static uint32_t expect_read(const struct pindown_ref *ref, unsigned nic, char *addr)
{
    static char stamp;
    const struct pindown_ref *view;
    CHECK_OK(pindown_ref_on(ref, nic, &view));
    const struct ibv_mr *const mr = pindown_verbs_mr(view);
    memset(addr, ++stamp, 8);
    CHECK(mr->pd == nics[nic].loop.near.pd);
    CHECK_EQ(fixture_peer_tries(&nics[nic], IBV_WR_RDMA_READ, addr, mr->rkey), 0);
    CHECK_EQ(memcmp(nics[nic].peer, addr, 8), 0);
    return mr->rkey;
}

TEST(each_device_registers_a_buffer_when_it_first_needs_it)
{
    open_nics();
    char *const buffer = map_bytes(SIZE);
    const int before = shim.regions;
    struct pindown_ref *ref;
    const struct pindown_ref *view;
    CHECK_OK(pindown_get(cache, buffer, SIZE, PINDOWN_REMOTE_READ, &ref));
    const uint32_t key = expect_read(ref, 2, buffer);
    CHECK(expect_read(ref, 2, buffer) == key && shim.regions == before + 1);
    expect_read(ref, 1, buffer);
    CHECK_EQ(madvise(buffer, SIZE, MADV_DONTNEED), 0);
    CHECK_EQ(pindown_ref_on(ref, 0, &view), -ESTALE);
    pindown_put(ref);
    CHECK_EQ(shim.regions, before);
    CHECK_OK(pindown_get(cache, buffer, SIZE, PINDOWN_REMOTE_READ, &ref));
    for (unsigned nic = 0; nic < NICS; nic++)
        expect_read(ref, nic, buffer);
    pindown_put(ref);
    close_nics();
}

TEST(an_arena_is_on_every_device_until_it_is_removed)
{
    open_nics();
    const struct pindown_request whole = {sizeof whole, pattern_map(SIZE, true), SIZE, READ_WRITE,
                                          0};
    char *const slice = (char *)whole.addr + SIZE / 2;
    struct pindown_arena *arena;
    struct pindown_ref *ref;
    uint32_t keys[NICS];
    const int before = shim.regions;
    CHECK_OK(pindown_arena_add(cache, &whole, &arena));
    CHECK_EQ(shim.regions, before + NICS);
    CHECK_OK(pindown_get(cache, slice, 8, PINDOWN_REMOTE_READ, &ref));
    for (unsigned nic = 0; nic < NICS; nic++)
        keys[nic] = expect_read(ref, nic, slice);
    pindown_put(ref);
    CHECK_EQ(fixture_peer_tries(&nics[1], IBV_WR_RDMA_WRITE, whole.addr, keys[1]), 0);
    CHECK_OK(pindown_arena_remove(arena));
    CHECK_EQ(fixture_peer_tries(&nics[2], IBV_WR_RDMA_READ, slice, keys[2]), -EACCES);
    CHECK_EQ(shim.regions, before);
    close_nics();
}

static int allow_one_registration(enum shim_call call)
{
    static _Atomic int calls;
    return call == SHIM_REGISTER && calls++ ? EACCES : 0;
}

TEST(an_arena_that_a_device_refuses_is_left_on_none)
{
    open_nics();
    const struct pindown_request whole = {sizeof whole, map_bytes(SIZE), SIZE, READ_WRITE, 0};
    struct pindown_arena *arena;
    const int regions = shim.regions, registrations = shim.registrations;
    shim.fault = allow_one_registration;
    CHECK_EQ(pindown_arena_add(cache, &whole, &arena), -EACCES);
    CHECK(shim.regions == regions && shim.registrations == registrations + 1);
    close_nics();
}
