/* SPDX-License-Identifier: MIT */
/* Tests remote reads, writes, flushes and commits on regions of memory. */
#include "base/wire.h"
#include "pair.h"

#include <endian.h>
#include <pindown/libfabric.h>
#include <stdlib.h>
#include <string.h>

static struct pindown_region *expose(const struct pair *p, void *addr, size_t len, unsigned access)
{
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose(p->b, addr, len, access, &region));
    return region;
}

static int flush(struct pindown_remote *remote, enum pindown_flush kind)
{
    return pindown_remote_flush(remote, 0, 1, kind, LONG_MS, PINDOWN_BLOCK);
}

TEST(every_size_is_written_and_read_in_place)
{
    static const size_t sizes[] = {0, 1, 8, 15999, 16000, 16001, 16385, 131073, 1000032};
    struct pair p;
    pair_open(&p, default_options());
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const size_t len = sizes[i];
        unsigned char *const target = make_buffer(len + 16, 0),
                             *const from = make_buffer(len, i + 1), *const to = make_buffer(len, 0);
        struct pindown_region *const region = expose(&p, target + 3, len + 5, READ_WRITE);
        struct pindown_remote *const remote = pair_remote(&p, region);
        const uint64_t copied = info_of(p.a).bytes_copied + info_of(p.b).bytes_copied;
        CHECK_OK(pindown_remote_write(remote, 5, from, len, -1, from));
        CHECK_OK(pindown_remote_flush(remote, 5, len, PINDOWN_FLUSH_VISIBLE, -1, target));
        CHECK_OK(pindown_remote_read(remote, 5, to, len, -1, to));
        pindown_remote_close(remote);
        const void *const order[] = {from, target, to};
        for (int step = 0; step < 3; step++) {
            const struct pindown_completion done = next_completion(p.a);
            CHECK(done.error == 0 && done.context == order[step] && done.len == len);
        }
        CHECK(holds(target, 8, 0) && holds(target + 8, len, i + 1) &&
              holds(target + 8 + len, 8, 0));
        CHECK(holds(to, len, i + 1));
        if (len > PINDOWN_MAX_INJECT)
            CHECK_EQ(info_of(p.a).bytes_copied + info_of(p.b).bytes_copied, copied);
        CHECK_OK(pindown_region_withdraw(region));
        free_buffer(to, len);
        free_buffer(from, len);
        free_buffer(target, len + 16);
    }
    pair_close(&p);
}

TEST(a_queue_of_writes_lands_in_order)
{
    enum { LEN = 20000 };
    const int count = on_verbs() ? 200 : 1024;
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(LEN, 0), *const from = make_buffer(LEN + 1024, 1);
    struct pindown_remote *const remote = pair_remote(&p, expose(&p, target, LEN, READ_WRITE));
    pump_stop(&p.pump_b);
    for (int i = 0; i < count; i++)
        CHECK_OK(pindown_remote_write(remote, 0, from + i, i % 2 ? 100 : LEN, -1, from + i));
    if (!on_verbs())
        CHECK_EQ(pindown_remote_write(remote, 0, from, 1, -1, NULL), -EAGAIN);
    pump_start(&p.pump_b, p.b);
    CHECK_OK(flush(remote, PINDOWN_FLUSH_VISIBLE));
    CHECK(memcmp(target, from + count - 1, 100) == 0);
    CHECK(memcmp(target + 100, from + count - 2 + 100, LEN - 100) == 0);
    for (int i = 0; i < count; i++)
        CHECK(next_completion(p.a).context == from + i);
    pair_close(&p);
}

TEST(a_nic_needs_no_help_from_the_target)
{
    if (!on_verbs())
        test_skip("over tcp the target has to poll");
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(MIB, 0), *const from = make_buffer(MIB, 1);
    struct pindown_remote *const remote = pair_remote(&p, expose(&p, target, MIB, READ_WRITE));
    pump_stop(&p.pump_b);
    CHECK_OK(pindown_remote_write(remote, 0, from, MIB, LONG_MS, PINDOWN_BLOCK));
    CHECK_OK(flush(remote, PINDOWN_FLUSH_VISIBLE));
    CHECK(holds(target, MIB, 1));
    pump_start(&p.pump_b, p.b);
    pair_close(&p);
}

TEST(bounds_rights_and_methods_are_checked_at_once)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(100, 1), byte = 0;
    struct pindown_remote *const readable =
        pair_remote(&p, expose(&p, target, 100, PINDOWN_REMOTE_READ));
    struct pindown_remote *const writable =
        pair_remote(&p, expose(&p, target + 4, 96, PINDOWN_REMOTE_WRITE));
    struct pindown_remote *const both = pair_remote(&p, expose(&p, target, 100, READ_WRITE));
    CHECK_FAILS(pindown_remote_write(readable, 0, &byte, 1, -1, NULL), -EACCES, "not writable");
    CHECK_FAILS(pindown_remote_read(writable, 0, &byte, 1, -1, NULL), -EACCES, "not readable");
    CHECK_FAILS(pindown_remote_read(both, 100, &byte, 1, -1, NULL), -ERANGE, "100 bytes");
    CHECK_FAILS(pindown_remote_read(both, UINT64_MAX, target, 2, -1, NULL), -ERANGE, "the end");
    CHECK_FAILS(pindown_remote_commit(writable, 8, 1, -1, NULL), -EINVAL, "aligned");
    CHECK_FAILS(flush(both, PINDOWN_FLUSH_PERSISTENT), -EOPNOTSUPP, "volatile");
    CHECK_FAILS(pindown_remote_commit(both, 0, 1, -1, NULL), -ECANCELED, "refused");
    CHECK_OK(flush(both, PINDOWN_FLUSH_VISIBLE));
    CHECK_OK(pindown_remote_commit(both, 0, 1, -1, PINDOWN_BLOCK));
    CHECK_OK(flush(writable, PINDOWN_FLUSH_VISIBLE));

    struct pindown_remote_info info = {.size = sizeof info};
    CHECK_OK(pindown_remote_describe(both, &info));
    CHECK(info.len == 100 && info.one_sided == on_verbs() &&
          info.persistent == PINDOWN_METHOD_NONE);
    CHECK_EQ(info.visible,
             on_verbs() ? PINDOWN_METHOD_READ_AFTER_WRITE : PINDOWN_METHOD_TARGET_SIDE);
    CHECK_OK(pindown_remote_describe(writable, &info));
    CHECK_EQ(info.visible, PINDOWN_METHOD_TARGET_SIDE);

    struct pindown_region *region;
    CHECK_FAILS(pindown_region_expose(p.b, target, 0, READ_WRITE, &region), -EINVAL, "empty");
    CHECK_FAILS(pindown_region_expose(p.b, target, 1, 0, &region), -EINVAL, "access");
    CHECK_FAILS(pindown_region_expose(p.b, (void *)4096, 1, READ_WRITE, &region), -EFAULT,
                "mapped");
    pair_close(&p);
}

/* The initiator believes an altered descriptor, so only the target can refuse. */
static struct pindown_remote *overstate(const struct pair *p, const struct pindown_region *region)
{
    unsigned char bytes[PINDOWN_DESCRIPTOR_SIZE];
    struct pd_descriptor descriptor;
    struct pindown_remote *remote = NULL;
    pindown_region_descriptor(region, bytes);
    CHECK_OK(pd_descriptor_read(bytes, sizeof bytes, &descriptor));
    descriptor.access = READ_WRITE;
    descriptor.len *= 2;
    descriptor.skew = 0;
    descriptor.traits |= PD_PERSISTENT;
    pd_descriptor_write(&descriptor, bytes);
    CHECK_OK(pindown_remote_open(p->a, p->to_b, bytes, sizeof bytes, &remote));
    return remote;
}

TEST(the_target_checks_too)
{
    enum { LEN = 20000 };
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(2 * LEN, 1), *const mine = make_buffer(LEN + 1, 2);
    const struct pindown_region *const readable = expose(&p, target, LEN, PINDOWN_REMOTE_READ);
    const struct pindown_region *const writable = expose(&p, target + 4, LEN, PINDOWN_REMOTE_WRITE);
    const int denied = on_verbs() ? -EIO : -EACCES, outside = on_verbs() ? -EIO : -ERANGE;
    void *const wait = PINDOWN_BLOCK;
    CHECK_EQ(pindown_remote_write(overstate(&p, readable), 0, mine, LEN, -1, wait), denied);
    CHECK_EQ(pindown_remote_read(overstate(&p, writable), 0, mine, 8, -1, wait), denied);
    CHECK_EQ(pindown_remote_write(overstate(&p, writable), LEN - 1, mine, 2, -1, wait), outside);
    CHECK_EQ(pindown_remote_read(overstate(&p, readable), 0, mine, LEN + 1, -1, wait), outside);
    const struct pindown_block blocks[] = {{0, mine, LEN}, {LEN, mine, 1}};
    if (!on_verbs()) {
        CHECK_EQ(pindown_remote_writev(overstate(&p, writable), blocks, 2, -1, wait), outside);
        CHECK_EQ(pindown_remote_readv(overstate(&p, readable), blocks, 2, -1, wait), outside);
        CHECK_EQ(pindown_remote_writev(overstate(&p, readable), blocks, 2, -1, wait), denied);
    }
    CHECK_EQ(pindown_remote_commit(overstate(&p, readable), 0, 1, -1, wait), -EACCES);
    CHECK_EQ(pindown_remote_commit(overstate(&p, writable), 0, 1, -1, wait), -EINVAL);
    CHECK_EQ(flush(overstate(&p, writable), PINDOWN_FLUSH_PERSISTENT), -EOPNOTSUPP);
    CHECK_EQ(
        pindown_remote_flush(overstate(&p, writable), 1, LEN, PINDOWN_FLUSH_PERSISTENT, -1, wait),
        -ERANGE);
    CHECK(holds(target, 2 * LEN, 1));
    CHECK_OK(pindown_remote_read(pair_remote(&p, readable), 0, mine, LEN, -1, wait));
    CHECK(holds(mine, LEN, 1));
    pair_close(&p);
}

TEST(an_old_descriptor_fails_and_so_do_the_flush_and_commit_behind_it)
{
    enum { LEN = 20000 };
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(LEN, 1), *const from = make_buffer(LEN, 2);
    struct pindown_region *const old = expose(&p, target, LEN, READ_WRITE);
    struct pindown_remote *const stale = pair_remote(&p, old);
    CHECK_OK(pindown_region_withdraw(old));
    struct pindown_remote *const fresh = pair_remote(&p, expose(&p, target, LEN, READ_WRITE));
    CHECK_OK(pindown_remote_write(stale, 0, from, LEN, -1, NULL));
    CHECK_OK(pindown_remote_write(stale, 0, from, 8, -1, NULL));
    CHECK_OK(pindown_remote_flush(stale, 0, LEN, PINDOWN_FLUSH_VISIBLE, -1, NULL));
    CHECK_OK(pindown_remote_commit(stale, 0, 1, -1, NULL));
    for (int i = 0; i < 3; i++)
        CHECK_EQ(next_completion(p.a).error, on_verbs() ? -EIO : -EACCES);
    CHECK_EQ(next_completion(p.a).error, -ECANCELED);
    CHECK(holds(target, LEN, 1));
    CHECK_OK(pindown_remote_write(fresh, 0, from, LEN, -1, PINDOWN_BLOCK));
    CHECK_OK(flush(fresh, PINDOWN_FLUSH_VISIBLE));
    CHECK(holds(target, LEN, 2));
    pair_close(&p);
}

TEST(a_flush_fails_across_a_reconnect)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(8, 0);
    const struct pindown_region *const region = expose(&p, target, 8, READ_WRITE);
    struct pindown_remote *const remote = pair_remote(&p, region);
    CHECK_OK(pindown_remote_write(remote, 0, "x", 1, -1, PINDOWN_BLOCK));
    CHECK_OK(pindown_fabric_disconnect(p.a, p.to_b));
    pair_connect(&p);
    CHECK_EQ(flush(remote, PINDOWN_FLUSH_VISIBLE), -ENOTCONN);
    CHECK_OK(flush(pair_remote(&p, region), PINDOWN_FLUSH_VISIBLE));
    pair_close(&p);
}

TEST(a_write_that_could_not_start_fails_the_flush)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(MIB, 0), *const gone = make_buffer(MIB, 0);
    struct pindown_remote *const remote = pair_remote(&p, expose(&p, target, MIB, READ_WRITE));
    free_buffer(gone, MIB);
    CHECK_EQ(pindown_remote_write(remote, 0, gone, MIB, -1, PINDOWN_BLOCK), -EFAULT);
    CHECK_FAILS(flush(remote, PINDOWN_FLUSH_VISIBLE), -EIO, "earlier write");
    pair_close(&p);
}

struct commit_log {
    uint64_t word;
    uint64_t records[];
};

TEST(a_commit_is_whole_and_follows_its_data)
{
    const uint64_t rounds = on_verbs() ? 40 : 250, spread = UINT64_C(0x0101010101010101);
    const size_t len = sizeof(struct commit_log) + 8 * (rounds + 1);
    struct pair p;
    pair_open(&p, default_options());
    struct commit_log *const target = (struct commit_log *)make_buffer(len, 0);
    uint64_t *const from = (uint64_t *)make_buffer(len, 1);
    struct pindown_remote *const remote = pair_remote(&p, expose(&p, target, len, READ_WRITE));
    pump_stop(&p.pump_b);
    for (uint64_t i = 1; i <= rounds; i++) {
        CHECK_OK(pindown_remote_write(remote, 8 + 8 * i, &from[i], 8, -1, NULL));
        CHECK_OK(pindown_remote_flush(remote, 8 + 8 * i, 8, PINDOWN_FLUSH_VISIBLE, -1, NULL));
        CHECK_OK(pindown_remote_commit(remote, 0, i * spread, -1, NULL));
    }
    pump_start(&p.pump_b, p.b);
    for (uint64_t seen = 0; seen < rounds; sched_yield()) {
        const uint64_t word = le64toh(__atomic_load_n(&target->word, __ATOMIC_ACQUIRE));
        seen = word & 0xff;
        CHECK(word == seen * spread && (!seen || target->records[seen] == from[seen]));
    }
    for (uint64_t i = 0; i < 3 * rounds; i++)
        CHECK_EQ(next_completion(p.a).error, 0);
    pair_close(&p);
}

TEST(no_region_is_exposed_over_the_providers_cache)
{
    if (!on_verbs() || getenv("FI_MR_CACHE_MAX_COUNT"))
        test_skip("the provider has no cache");
    open_bare_domain();
    struct pindown_region *region;
    CHECK_FAILS(pindown_region_expose(open_endpoint(default_options()), make_buffer(8, 1), 8,
                                      READ_WRITE, &region),
                -EOPNOTSUPP, "FI_MR_CACHE_MAX_COUNT=0");
}
