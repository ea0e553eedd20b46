/* SPDX-License-Identifier: MIT */
/* Tests what keeps a long link full, and a slow one alive. They count turns, and time nothing. */
#include "pair.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static struct pindown_remote *share_file(const struct pair *p, int fd)
{
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose_file(p->b, fd, 0, 0, READ_WRITE, 0, &region));
    return pair_remote(p, region);
}

static uint64_t word_in(int fd)
{
    uint64_t word = 0;
    CHECK_EQ(pread(fd, &word, sizeof word, 0), sizeof word);
    return le64toh(word);
}

static void start_append(struct pindown_remote *log, uint64_t offset, uint64_t value)
{
    CHECK_OK(pindown_remote_write(log, offset, "record", 6, -1, NULL));
    CHECK_OK(pindown_remote_flush(log, 8, 6, PINDOWN_FLUSH_PERSISTENT, -1, NULL));
    CHECK_OK(pindown_remote_commit(log, 0, value, -1, NULL));
    CHECK_OK(pindown_remote_flush(log, 0, 8, PINDOWN_FLUSH_PERSISTENT, -1, NULL));
}

static void expect(const struct pair *p, const int errors[4])
{
    for (int i = 0; i < 4; i++)
        CHECK_EQ(next_completion(p->a).error, errors[i]);
}

/* The writer never polls, so it cannot have seen the answer to the first flush. */
TEST(an_append_is_committed_before_any_answer_is_read)
{
    struct pair p;
    const int fd = make_file(8 * KIB);
    pair_open(&p, default_options());
    struct pindown_remote *const log = share_file(&p, fd), *const other = share_file(&p, fd);
    pump_stop(&p.pump_a);
    start_append(log, 8, 1);
    while (word_in(fd) != 1)
        usleep(1000);
    expect(&p, (const int[]){0, 0, 0, 0});

    /* The target holds back a commit behind a failure, but only on the remote that had it. */
    CHECK_EQ(ftruncate(fd, 4 * KIB), 0);
    start_append(log, 4 * KIB, 2);
    expect(&p, (const int[]){-ERANGE, -EIO, -ECANCELED, -EIO});
    CHECK_EQ(word_in(fd), 1);
    CHECK_OK(pindown_remote_write(log, 4 * KIB, "x", 1, -1, NULL));
    start_append(other, 8, 3);
    CHECK_EQ(next_completion(p.a).error, -ERANGE);
    expect(&p, (const int[]){0, 0, 0, 0});
    start_append(other, 8, 4);
    expect(&p, (const int[]){0, 0, 0, 0});
    CHECK_EQ(word_in(fd), 4);
    pair_close(&p);
}

TEST(every_refusal_of_a_flush_holds_the_commit_back)
{
    struct pair p;
    pair_open(&p, default_options());
    uint64_t *const target = (uint64_t *)make_buffer(16, 0);
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose(p.b, target, 16, PINDOWN_REMOTE_WRITE, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    static const struct {
        int kind, len, error;
    } refusals[] = {{0, 8, -EINVAL},
                    {-1, 8, -EINVAL},
                    {PINDOWN_FLUSH_PERSISTENT, 8, -EOPNOTSUPP},
                    {PINDOWN_FLUSH_VISIBLE, 9, -ERANGE},
                    {PINDOWN_FLUSH_VISIBLE, 8, -EAGAIN}};
    for (uint64_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        int queued = 0, error;
        pump_stop(&p.pump_a);
        while (
            !(error = pindown_remote_flush(remote, 8, refusals[i].len, refusals[i].kind, -1, NULL)))
            queued++;
        CHECK_EQ(error, refusals[i].error);
        while (queued--)
            CHECK_EQ(next_completion(p.a).error, 0);
        CHECK_FAILS(pindown_remote_commit(remote, 0, 99, -1, PINDOWN_BLOCK), -ECANCELED, "refused");
        CHECK_EQ(le64toh(*target), i);
        CHECK_OK(pindown_remote_flush(remote, 8, 8, PINDOWN_FLUSH_VISIBLE, -1, PINDOWN_BLOCK));
        CHECK_OK(pindown_remote_commit(remote, 0, i + 1, -1, PINDOWN_BLOCK));
    }
    pair_close(&p);
}

static const char *const directions[] = {"read", "write", NULL};

/* The ends take turns, and each turn is a round trip. One request at a time would need LOTS. */
TEST_EACH(a_run_of_large_accesses_shares_its_round_trips, directions)
{
    if (on_verbs())
        test_skip("an emulated NIC is too slow for its turn");
    enum { LOTS = 96, LEN = 16 * KIB };
    /* tcp pins nothing, so a container's small lock limit must not hold it back. */
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}), 0);
    struct pair p;
    const int fd = make_file(LOTS * LEN);
    pair_open(&p, default_options());
    struct pindown_remote *const remote = share_file(&p, fd);
    unsigned char *const buffer = make_buffer(LOTS * LEN, 1);
    pump_stop(&p.pump_a);
    pump_stop(&p.pump_b);
    for (size_t at = 0; at < (size_t)LOTS * LEN; at += LEN)
        CHECK_OK(variant ? pindown_remote_write(remote, at, buffer + at, LEN, -1, NULL)
                         : pindown_remote_read(remote, at, buffer + at, LEN, -1, NULL));
    int turns = 0;
    for (int done = 0; done < LOTS; turns++) {
        for (int i = 0; i < 4 * LOTS; i++)
            serve_for(p.b, 0);
        for (int i = 0; i < 4 * LOTS; i++) {
            struct pindown_completion completion = {0};
            done += pindown_fabric_poll(p.a, 1, 0, &completion);
            CHECK_EQ(completion.error, 0);
        }
    }
    CHECK_OP(turns, <, LOTS / 3);
    pump_start(&p.pump_b, p.b);
    pair_close(&p);
}

TEST_FOR(staging_buffers_are_registered_once, 120)
{
    if (!on_verbs())
        test_skip("tcp pins nothing");
    enum { ROUNDS = 4 };
    struct pair p;
    const int fd = make_file(MIB);
    pair_open(&p, default_options());
    struct pindown_remote *const remote = share_file(&p, fd);
    unsigned char *const buffer = make_buffer(MIB, 1);
    uint64_t pins = 0;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK_OK(pindown_remote_write(remote, 0, buffer, MIB, LONG_MS, PINDOWN_BLOCK));
        CHECK_OK(pindown_remote_read(remote, 0, buffer, MIB, LONG_MS, PINDOWN_BLOCK));
        pins = pins ? pins : stats_of(p.b).pins;
    }
    CHECK(pins && stats_of(p.b).pins == pins && holds(buffer, MIB, 1));
    pair_close(&p);
}

static const char *const limits[] = {"bytes", "regions", "held_by_the_program", NULL};

/* Two peers want more at once than a cache can hold, while the target reads from one of them. */
TEST_EACH_FOR(a_full_cache_only_slows_a_pipeline, limits, 180)
{
    const size_t len = on_verbs() ? 8 * MIB : 32 * MIB;
    static const struct pindown_options caches[] = {
        {.size = sizeof *caches, .max_bytes = 8 * MIB},
        {.size = sizeof *caches, .max_regions = 16},
        {.size = sizeof *caches, .max_bytes = 32 * MIB}};
    struct pindown_fabric_options options = default_options();
    options.cache = &caches[variant];
    struct pair p;
    const int fd = make_file((off_t)len);
    pair_open(&p, options);
    unsigned char *const from = make_buffer(len, 1), *const to = make_buffer(3 * len, 0);
    struct pindown_remote *const first = share_file(&p, fd);
    CHECK_OK(pindown_remote_write(first, 0, from, len, LONG_MS, PINDOWN_BLOCK));
    /* What is left is less than the quarter that the target may fill ahead of time. */
    struct pindown_ref *held = NULL;
    if (variant == 2)
        CHECK_OK(
            pindown_get(pindown_fabric_cache(p.b), make_buffer(28 * MIB, 0), 28 * MIB, 0, &held));
    pair_connect(&p);
    CHECK_OK(pindown_remote_read(first, 0, to, len, LONG_MS, NULL));
    CHECK_OK(pindown_remote_read(share_file(&p, fd), 0, to + len, len, LONG_MS, NULL));
    const struct pair back = {.a = p.b, .b = p.a, .to_b = p.to_a};
    if (!held) {
        CHECK_OK(pindown_remote_read(share_file(&back, fd), 0, to + 2 * len, len, LONG_MS,
                                     PINDOWN_BLOCK));
        CHECK(holds(to + 2 * len, len, 1));
    }
    for (size_t i = 0; i < 2; i++)
        CHECK_EQ(next_completion(p.a).error, 0);
    CHECK(holds(to, len, 1) && holds(to + len, len, 1));
    pindown_put(held);
    pair_close(&p);
}

static void enter_slow_network(int kbits)
{
    if (on_verbs())
        test_skip("it shapes a TCP link");
    enter_own_network();
    char line[128];
    snprintf(
        line, sizeof line,
        "ip link set lo mtu 1500 && tc qdisc add dev lo root tbf rate %dkbit burst %d latency 80ms",
        kbits, 3000 + kbits);
    if (system(line) != 0)
        test_skip("tc cannot shape a link here");
}

/* If all of the access began at once, either would wait for far longer than reconnect_ms. */
TEST_EACH(a_backlog_holds_up_neither_a_message_nor_a_withdrawal, directions)
{
    enum { LEN = 100 * MIB, MESSAGE = 32 * KIB };
    enter_slow_network(100000);
    struct pair p;
    pair_open(&p, default_options());
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose(p.b, make_buffer(LEN, 0), LEN, READ_WRITE, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    unsigned char *const buffer = make_buffer(LEN, 0), *const inbox = make_buffer(MESSAGE, 0);
    CHECK_OK(variant ? pindown_remote_write(remote, 0, buffer, LEN, -1, NULL)
                     : pindown_remote_read(remote, 0, buffer, LEN, -1, NULL));
    usleep(300 * 1000);
    struct pindown_fabric *const from = variant ? p.a : p.b, *const to = variant ? p.b : p.a;
    CHECK_OK(pindown_fabric_send(from, variant ? p.to_b : p.to_a, make_buffer(MESSAGE, 1), MESSAGE,
                                 -1, NULL));
    CHECK_OK(pindown_fabric_recv_wait(to, PINDOWN_ANY_PEER, inbox, MESSAGE, 3000, NULL));
    CHECK(next_completion(from).error == 0 && holds(inbox, MESSAGE, 1));
    CHECK_OK(pindown_region_withdraw(region));
    CHECK_EQ(next_completion(p.a).error, -EACCES);
    CHECK_EQ(info_of(p.b).peers, 1);
    pair_close(&p);
}

static const char *const loads[] = {"one_message", "small_messages", "read", NULL};

/* Each load takes about twice as long as a peer may be silent. */
TEST_EACH(a_slow_link_is_not_a_dead_one, loads)
{
    enum { LEN = 400000, SMALL = PINDOWN_MAX_INJECT };
    enter_slow_network(1600);
    struct pindown_fabric_options options = default_options();
    options.peer_timeout_ms = 1000;
    struct pair p;
    pair_open(&p, options);
    unsigned char *const from = make_buffer(LEN, 1), *const to = make_buffer(LEN, 0);
    if (variant == 2) {
        struct pindown_region *region = NULL;
        CHECK_OK(pindown_region_expose(p.b, from, LEN, READ_WRITE, &region));
        CHECK_OK(pindown_remote_read(pair_remote(&p, region), 0, to, LEN, -1, PINDOWN_BLOCK));
    } else {
        const size_t each = variant ? SMALL : LEN;
        for (size_t at = 0; at < LEN; at += each)
            CHECK_OK(pindown_fabric_send(p.a, p.to_b, from + at, each, -1, NULL));
        for (size_t at = 0; at < LEN; at += each) {
            CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, to + at, each, -1, NULL));
            CHECK_EQ(next_completion(p.a).error, 0);
        }
    }
    CHECK(holds(to, LEN, 1) && info_of(p.a).peers == 1 && info_of(p.b).peers == 1);
    pair_close(&p);
}
