/* SPDX-License-Identifier: MIT */
/* Tests that an access which one peer gets refused costs the other peers nothing. */
#include "pair.h"

#include <string.h>

enum { LEN = 512 * KIB, IN_FLIGHT = 8 };

static struct pindown_remote *reach(struct pair *p, void *memory, bool withdrawn)
{
    struct pindown_region *region = NULL;
    pair_connect(p);
    CHECK_OK(pindown_region_expose(p->b, memory, (size_t)IN_FLIGHT * LEN, READ_WRITE, &region));
    struct pindown_remote *const remote = pair_remote(p, region);
    CHECK_OK(withdrawn ? pindown_region_withdraw(region) : 0);
    return remote;
}

static const char *const shared_ends[] = {"initiator", "target", NULL};

/*
 * On verbs the refusal makes an endpoint close all its connections. Until that is over, the
 * healthy remote is kept busy: each slot is written, and read back.
 */
TEST_EACH(a_refused_access_fails_no_other_peers, shared_ends)
{
    struct pair healthy;
    pair_open(&healthy, default_options());
    struct pindown_fabric *const third = open_endpoint(default_options());
    struct pump pump;
    pump_start(&pump, third);
    struct pair bad = {.a = variant ? third : healthy.a, .b = variant ? healthy.b : third};
    unsigned char *const memory = make_buffer(IN_FLIGHT * LEN, 0);
    struct pindown_remote *const good = reach(&healthy, memory, false);
    struct pindown_remote *const gone = reach(&bad, memory, true);
    unsigned char *const from = make_buffer(IN_FLIGHT * LEN, 0);
    unsigned char *const to = make_buffer(IN_FLIGHT * LEN, 0);
    /*
     * Both ends of the failed connection would restart, and the first to do so mends it for the
     * other. So only the shared end polls.
     */
    if (on_verbs())
        pump_stop(&pump);
    static char spare[LEN];
    CHECK_OK(pindown_remote_read(gone, 0, spare, LEN, -1, spare));
    int refusal = 0;
    struct pindown_fabric *const shared = variant ? healthy.b : healthy.a;
    /* Until it has restarted it polls only here, so that the restart hits transfers in flight. */
    struct pump *const shared_pump = variant ? &healthy.pump_b : &healthy.pump_a;
    bool last = false;
    for (uint64_t seed = 1; !last; seed++) {
        last = !on_verbs() || info_of(shared).restarts;
        pump_stop(shared_pump);
        fill(from, IN_FLIGHT * LEN, seed);
        for (size_t at = 0; at < (size_t)IN_FLIGHT * LEN; at += LEN) {
            CHECK_OK(pindown_remote_write(good, at, from + at, LEN, -1, NULL));
            CHECK_OK(pindown_remote_read(good, at, to + at, LEN, -1, NULL));
        }
        serve_for(shared, 0);
        if (!on_verbs() || info_of(shared).restarts)
            pump_start(shared_pump, shared);
        for (int count = 0; count < 2 * IN_FLIGHT;) {
            const struct pindown_completion done = next_completion(healthy.a);
            refusal = done.context ? done.error : refusal;
            CHECK(done.context || !done.error);
            count += !done.context;
        }
        CHECK(holds(to, IN_FLIGHT * LEN, seed));
    }
    CHECK_EQ(refusal ? refusal : next_completion(bad.a).error, on_verbs() ? -EIO : -EACCES);
    CHECK_OK(pindown_remote_flush(good, 0, LEN, PINDOWN_FLUSH_VISIBLE, LONG_MS, PINDOWN_BLOCK));
    /* Otherwise its close would wait for the peer to come back. */
    CHECK_OK(pindown_fabric_disconnect(bad.a, bad.to_b));
    pump_stop(&pump);
    pindown_fabric_close(third);
    pair_close(&healthy);
}
