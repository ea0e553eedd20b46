/* SPDX-License-Identifier: MIT */
/* Tests threads that are canceled inside the library. The endpoint must go on without them. */
#include "pair.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STACK = 4 * MIB, LARGE = 100000 };
enum call { POLL, SPIN, RECEIVE, SEND, WAIT_FOR_ROOM, CONNECT, CALLS, FLUSH };

static struct pair p;
static struct pindown_address nobody;
static struct pindown_remote *remote;

static void *call_for_ever(void *which)
{
    static char buffer[LARGE];
    struct pindown_completion done;
    uint64_t peer;
    for (;;) {
        switch (*(const enum call *)which) {
        case POLL:
        case SPIN:
            pindown_fabric_poll(p.a, 1, *(const enum call *)which == POLL ? -1 : 0, &done);
            break;
        case RECEIVE:
            pindown_fabric_recv_wait(p.a, p.to_b, buffer, LARGE, -1, NULL);
            break;
        case SEND:
            pindown_fabric_send(p.a, p.to_b, buffer, LARGE, -1, PINDOWN_BLOCK);
            break;
        case WAIT_FOR_ROOM:
            pindown_fabric_send(p.a, p.to_b, buffer, PINDOWN_MAX_INJECT, -1, PINDOWN_BLOCK);
            break;
        case FLUSH:
            pindown_remote_flush(remote, 0, 8, PINDOWN_FLUSH_VISIBLE, -1, PINDOWN_BLOCK);
            break;
        default:
            pindown_fabric_connect(p.a, nobody.text, -1, &peer);
        }
    }
    return NULL;
}

/* The stack is taken away afterwards, so that any use of it crashes. */
static void cancel_in(enum call call)
{
    void *const stack = make_buffer(STACK, 0), *result = NULL;
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, STACK));
    CHECK_EQ(pthread_create(&thread, &attributes, call_for_ever, &call), 0);
    while (call == WAIT_FOR_ROOM && info_of(p.b).bytes_waiting < MIB - 2 * PINDOWN_MAX_INJECT)
        usleep(1000);
    while ((call == RECEIVE || call == SEND) && !info_of(p.a).operations)
        usleep(1000);
    usleep(30 * 1000);
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
    CHECK_EQ(mprotect(stack, STACK, PROT_NONE), 0);
    pthread_attr_destroy(&attributes);
}

static const char *const roles[] = {"alone", "beside_a_poller", NULL};

TEST_EACH(a_canceled_thread_leaves_the_endpoint_serving, roles)
{
    pair_open(&p, default_options());
    struct pindown_fabric *const unpolled = open_endpoint(default_options());
    nobody = info_of(unpolled).address;
    for (enum call call = 0; call < CALLS; call++) {
        if (!variant)
            pump_stop(&p.pump_a);
        cancel_in(call);
        if (!variant)
            pump_start(&p.pump_a, p.a);
        CHECK_EQ(info_of(p.a).operations, 0);
        /* The buffer of a large send comes back only with the peer's end. */
        CHECK_EQ(info_of(p.a).peers, call != SEND);
        if (call == SEND)
            pair_connect(&p);
        char text[8] = "";
        CHECK_OK(pindown_fabric_inject(p.b, p.to_a, "alive", 6));
        CHECK_OK(pindown_fabric_recv_wait(p.a, p.to_b, text, sizeof text, LONG_MS, NULL));
        CHECK(strcmp(text, "alive") == 0);
    }
    CHECK_OK(pindown_fabric_close(unpolled));
    pair_close(&p);
}

TEST(a_flush_that_is_canceled_before_it_starts_holds_the_commit_back)
{
    pair_open(&p, default_options());
    unsigned char *const target = make_buffer(8, 0);
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose(p.b, target, 8, PINDOWN_REMOTE_WRITE, &region));
    remote = pair_remote(&p, region);
    struct pindown_remote *const other = pair_remote(&p, region);
    pump_stop(&p.pump_b);
    while (pindown_remote_flush(other, 0, 8, PINDOWN_FLUSH_VISIBLE, -1, NULL) == 0)
        continue;
    cancel_in(FLUSH);
    pump_start(&p.pump_b, p.b);
    CHECK_EQ(pindown_remote_commit(remote, 0, 1, LONG_MS, PINDOWN_BLOCK), -ECANCELED);
    CHECK(holds(target, 8, 0));
}
