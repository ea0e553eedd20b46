/* SPDX-License-Identifier: MIT */
/* Tests messages: sizes, tags, truncation, flow control and time limits. */
#include "pair.h"

#include <pindown/libfabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* These lie around pindown-fabric's limit for copying, and rxm's eager and segmented limits. */
static const size_t sizes[] = {1,     63,    64,    65,     15999,  16000,  16001,  16383,
                               16384, 16385, 65536, 131071, 131072, 131073, 1000032};
enum { SIZES = sizeof sizes / sizeof *sizes };

static void wait_for_arrival(struct pindown_fabric *fabric)
{
    while (!info_of(fabric).bytes_waiting)
        serve_for(fabric, 1);
}

/*
 * Returns the receive's completion. Bit 0 of mode makes the message tagged, and bit 1 makes it
 * arrive before the receive is posted.
 */
static struct pindown_completion exchange(const struct pair *p, int mode, const void *from,
                                          size_t len, void *to, size_t room)
{
    for (int turn = 0; turn < 2; turn++) {
        if (turn == mode / 2) {
            CHECK_OK(mode & 1 ? pindown_fabric_recv_tagged(p->b, p->to_a, len, 0, to, room, -1, to)
                              : pindown_fabric_recv(p->b, PINDOWN_ANY_PEER, to, room, -1, to));
            continue;
        }
        CHECK_OK(mode & 1 ? pindown_fabric_send_tagged(p->a, p->to_b, len, from, len, -1, &turn)
                          : pindown_fabric_send(p->a, p->to_b, from, len, -1, &turn));
        if (turn == 0)
            wait_for_arrival(p->b);
    }
    const struct pindown_completion sent = next_completion(p->a), got = next_completion(p->b);
    CHECK(sent.kind == PINDOWN_OP_SEND && sent.error == 0 && sent.peer == p->to_b);
    CHECK(got.kind == PINDOWN_OP_RECV && got.context == to && got.peer == p->to_a);
    CHECK(got.len == len && got.tag == (mode & 1 ? len : 0));
    return got;
}

/* Each buffer is unmapped after use, so the next has its address and other pages. */
TEST(every_size_arrives_from_a_fresh_buffer)
{
    struct pair p;
    pair_open(&p, default_options());
    CHECK_EQ(exchange(&p, 0, NULL, 0, NULL, 0).error, 0);
    for (int i = 0; i < 4 * SIZES; i++) {
        const size_t len = sizes[i / 4];
        unsigned char *const from = make_buffer(len, i + 1), *const to = make_buffer(len + 9, 0);
        const uint64_t copied = info_of(p.a).bytes_copied + info_of(p.b).bytes_copied;
        CHECK_EQ(mprotect(from, len, PROT_READ), 0);
        CHECK_EQ(exchange(&p, i % 4, from, len, to + 1, len + 8).error, 0);
        CHECK(to[0] == 0 && holds(to + 1, len, i + 1) && holds(to + 1 + len, 8, 0));
        CHECK_EQ(info_of(p.a).bytes_copied + info_of(p.b).bytes_copied == copied,
                 len > PINDOWN_MAX_INJECT);
        free_buffer(to, len + 9);
        free_buffer(from, len);
    }
    pair_close(&p);
}

TEST(a_large_reply_comes_from_malloc)
{
    enum { LEN = 1000032 };
    struct pair p;
    pair_open(&p, default_options());
    struct pindown_libfabric_info domain = {.size = sizeof domain};
    CHECK_OK(pindown_libfabric_describe(pindown_fabric_cache(p.b), &domain));
    CHECK_EQ((domain.flags & PINDOWN_LIBFABRIC_NEEDS_DESC) != 0, on_verbs()); /* FI_MR_LOCAL */
    for (int round = 1; round <= 4; round++) {
        unsigned char *const reply = malloc(LEN), *const to = malloc(LEN);
        CHECK(reply && to);
        fill(reply, LEN, round);
        CHECK_OK(pindown_fabric_recv(p.a, p.to_b, to, LEN, -1, NULL));
        CHECK_OK(pindown_fabric_send(p.b, p.to_a, reply, LEN, LONG_MS, PINDOWN_BLOCK));
        CHECK(next_completion(p.a).error == 0 && holds(to, LEN, round));
        free(reply);
        free(to);
    }
    pair_close(&p);
}

TEST(a_buffer_one_byte_short_is_a_truncation)
{
    struct pair p;
    pair_open(&p, default_options());
    for (int i = 0; i < 2 * SIZES; i++) {
        const size_t len = sizes[i / 2];
        unsigned char *const from = make_buffer(len, i + 1), *const to = make_buffer(len, 0);
        CHECK_EQ(exchange(&p, i % 4, from, len, to, len - 1).error, -EMSGSIZE);
        CHECK(holds(to, len - 1, i + 1) && to[len - 1] == 0);
        CHECK_EQ(exchange(&p, i % 4, from, len, to, len).error, 0);
        CHECK(holds(to, len, i + 1));
        free_buffer(to, len);
        free_buffer(from, len);
    }
    unsigned char *const large = make_buffer(MIB, 1);
    CHECK_EQ(exchange(&p, 0, large, MIB, NULL, 0).error, -EMSGSIZE);
    pair_close(&p);
}

static uint32_t send_until_refused(const struct pair *p, uint32_t next, uint32_t end)
{
    int error = 0;
    while (next < end && (error = pindown_fabric_inject(p->a, p->to_b, &next, sizeof next)) == 0)
        next++;
    CHECK(error == 0 || error == -EAGAIN);
    return next;
}

TEST_FOR(a_slow_receiver_gives_eagain_and_gets_all_in_order, 120)
{
    /* An emulated NIC takes a millisecond for each. */
    const uint32_t total = on_verbs() && !getenv("TEST_FULL_SIZE") ? 5000 : 100000;
    struct pair p;
    pair_open(&p, default_options());
    uint32_t sent = send_until_refused(&p, 0, total);
    CHECK(sent > 1000 && sent < total);
    CHECK_FAILS(pindown_fabric_send(p.a, p.to_b, &sent, 4, 20, PINDOWN_BLOCK), -ETIMEDOUT,
                "not received");
    for (uint32_t expected = 0; expected < total; expected++) {
        uint32_t got = 0;
        while (expected % 1000 == 0 && sent < total && sent < expected + 1000)
            sent = send_until_refused(&p, sent, total);
        if (expected % 1000 == 0)
            CHECK_OP(info_of(p.b).bytes_waiting, <=, MIB);
        CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, &got, sizeof got, LONG_MS, NULL));
        CHECK_EQ(got, expected);
    }
    CHECK_EQ(info_of(p.b).bytes_waiting, 0);
    pair_close(&p);
}

TEST(a_poll_returns_when_there_is_room_again)
{
    static char message[PINDOWN_MAX_INJECT], received[PINDOWN_MAX_INJECT];
    struct pair p;
    pair_open(&p, default_options());
    pump_stop(&p.pump_a);
    CHECK_EQ(pindown_fabric_poll(p.a, 0, 0, NULL), 0);
    int count = 0;
    while (pindown_fabric_inject(p.a, p.to_b, message, sizeof message) == 0)
        count++;
    for (int i = 0; i < count; i++)
        CHECK_OK(pindown_fabric_recv(p.b, p.to_a, received, sizeof received, -1, NULL));
    /* The first poll may return before there is room for a whole message. */
    do
        CHECK_EQ(pindown_fabric_poll(p.a, 0, -1, NULL), 0);
    while (pindown_fabric_inject(p.a, p.to_b, message, sizeof message) == -EAGAIN);
    pump_start(&p.pump_a, p.a);
    while (count--)
        CHECK_EQ(next_completion(p.b).error, 0);
    pair_close(&p);
}

TEST(tags_and_senders_select_messages)
{
    struct pair p;
    pair_open(&p, default_options());
    const uint64_t first_to_b = p.to_b, first_to_a = p.to_a;
    pair_connect(&p);
    CHECK(p.to_a != first_to_a);
    CHECK_OK(pindown_fabric_inject_tagged(p.a, first_to_b, 0x11, "a", 1));
    CHECK_OK(pindown_fabric_inject_tagged(p.a, first_to_b, 0, "b", 1));
    CHECK_OK(pindown_fabric_inject_tagged(p.a, first_to_b, 0x12, "c", 1));
    CHECK_OK(pindown_fabric_inject(p.a, first_to_b, "d", 1));
    CHECK_OK(pindown_fabric_inject(p.a, p.to_b, "e", 1));
    char got[6] = "";
    struct pindown_completion last;
    CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, &got[0], 1, LONG_MS, NULL));
    CHECK_OK(pindown_fabric_recv_wait(p.b, PINDOWN_ANY_PEER, &got[1], 1, LONG_MS, NULL));
    CHECK_OK(pindown_fabric_recv_tagged_wait(p.b, first_to_a, 0x12, 0, &got[2], 1, LONG_MS, NULL));
    CHECK_OK(pindown_fabric_recv_tagged_wait(p.b, first_to_a, 0, 0, &got[3], 1, LONG_MS, NULL));
    CHECK_OK(pindown_fabric_recv_tagged_wait(p.b, 0, 0x1f, 0xf, &got[4], 1, LONG_MS, &last));
    CHECK(strcmp(got, "edcba") == 0 && last.tag == 0x11 && last.peer == first_to_a);
    pair_close(&p);
}

TEST(an_unmatched_receive_times_out_or_is_canceled_and_the_peer_stays)
{
    struct pair p;
    char byte = 0;
    pair_open(&p, default_options());
    CHECK_FAILS(pindown_fabric_recv_wait(p.b, p.to_a, &byte, 1, 0, NULL), -ETIMEDOUT, "time limit");
    CHECK_OK(pindown_fabric_recv(p.b, p.to_a, &byte, 1, 10, NULL));
    CHECK_EQ(next_completion(p.b).error, -ETIMEDOUT);
    CHECK_OK(pindown_fabric_recv_tagged(p.b, p.to_a, 1, 0, &byte, 1, -1, &p));
    CHECK_OK(pindown_fabric_cancel(p.b, &p));
    CHECK_EQ(pindown_fabric_cancel(p.b, &p), -ENOENT);
    CHECK_EQ(next_completion(p.b).error, -ECANCELED);
    CHECK_EQ(exchange(&p, 1, "x", 1, &byte, 1).error, 0);
    pair_close(&p);
}

TEST(a_receive_with_no_time_left_still_takes_a_large_message)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const from = make_buffer(MIB, 1), *const to = make_buffer(MIB, 0);
    CHECK_OK(pindown_fabric_send(p.a, p.to_b, from, MIB, -1, NULL));
    wait_for_arrival(p.b);
    CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, to, MIB, 0, NULL));
    CHECK(next_completion(p.a).error == 0 && holds(to, MIB, 1));
    pair_close(&p);
}

TEST(a_send_that_timed_out_cannot_be_read_later)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const from = make_buffer(MIB, 1), *const to = make_buffer(MIB, 0);
    CHECK_OK(pindown_fabric_send(p.a, p.to_b, from, MIB, on_verbs() ? 1500 : 300, NULL));
    /* The receiver must have the rendezvous request, and not learn that the send has timed out. */
    while (!info_of(p.b).bytes_waiting)
        ;
    pump_stop(&p.pump_b);
    CHECK_EQ(next_completion(p.a).error, -ETIMEDOUT);
    fill(from, MIB, 2);
    CHECK_EQ(pindown_fabric_recv_wait(p.b, PINDOWN_ANY_PEER, to, MIB, LONG_MS, NULL), -ECONNRESET);
    CHECK(holds(to, MIB, 0));
    pair_close(&p);
}

TEST_FOR(reused_buffers_are_registered_once, 120)
{
    enum { BUFFERS = 10, SENDS = 1000, LEN = 20000 };
    if (!on_verbs())
        test_skip("tcp pins nothing");
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *buffers[BUFFERS], *const to = make_buffer(LEN, 0);
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = make_buffer(LEN, i + 1);
    const uint64_t before = stats_of(p.a).pins;
    for (int i = 0; i < SENDS; i++) {
        CHECK_OK(pindown_fabric_recv(p.b, p.to_a, to, LEN, -1, NULL));
        CHECK_OK(pindown_fabric_send(p.a, p.to_b, buffers[i % BUFFERS], LEN, -1, PINDOWN_BLOCK));
        CHECK(next_completion(p.b).error == 0 && holds(to, LEN, i % BUFFERS + 1));
    }
    printf("    %d sends, %d registrations\n", SENDS, (int)(stats_of(p.a).pins - before));
    /* Up to two more registrations are for slabs of the library's own packets. */
    CHECK_OP(stats_of(p.a).pins - before, >=, BUFFERS);
    CHECK_OP(stats_of(p.a).pins - before, <=, BUFFERS + 2);
    pair_close(&p);
}

TEST(bad_messages_are_refused)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const gone = make_buffer(MIB, 0);
    CHECK_FAILS(pindown_fabric_inject(p.a, p.to_b, gone, PINDOWN_MAX_INJECT + 1), -EMSGSIZE,
                "16000");
    CHECK_FAILS(pindown_fabric_send(p.a, p.to_b, gone, PINDOWN_MAX_TRANSFER + 1, -1, NULL),
                -EMSGSIZE, "limit");
    CHECK_FAILS(pindown_fabric_send(p.a, p.to_b, NULL, 1, -1, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_fabric_send(NULL, p.to_b, gone, 1, -1, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_fabric_send(p.a, PINDOWN_ANY_PEER, gone, 1, -1, NULL), -ENOTCONN, "peer");
    CHECK_FAILS(pindown_fabric_recv(p.a, UINT64_MAX, gone, 1, -1, NULL), -ENOTCONN, "peer");
    CHECK_FAILS(pindown_fabric_recv(p.a, p.to_b, gone, 1, -1, PINDOWN_BLOCK), -EINVAL, "_wait");
    free_buffer(gone, MIB);
    CHECK_EQ(pindown_fabric_send(p.a, p.to_b, gone, MIB, -1, NULL), -EFAULT);
    pair_close(&p);
}
