/* SPDX-License-Identifier: MIT */
/*
 * Tests pindown-fabric when its first call fails, then its second, and so on: once, or from then
 * on.
 */
#include "faults.h"
#include "pair.h"

#include <stdio.h>
#include <string.h>

enum { LARGE = 40000, SMALL = 100, SHORT_MS = 60, MAX_BLOCKS = 4096, MAX_REPEATS = 4 };

static const char *const modes[] = {"once", "from_then_on", NULL};

static atomic_uint calls, first_fault;
static atomic_bool lasting;
static _Atomic(void *) blocks[MAX_BLOCKS];

bool fault_due(const char *call)
{
    /* When one call repeats many times, as in posting all receives, only the first few count. */
    static _Thread_local const char *previous;
    static _Thread_local unsigned repeats;
    repeats = call == previous ? repeats + 1 : 0;
    previous = call;
    const unsigned first = first_fault;
    if (repeats >= MAX_REPEATS && !(lasting && calls >= first))
        return false;
    const unsigned number = first ? ++calls : 0;
    if (!first || number < first || (number > first && !lasting))
        return false;
    if (number == first && getenv("TEST_VERBOSE"))
        fprintf(stderr, "    call %u: %s\n", number, call);
    errno = ENOMEM;
    return true;
}

static bool replace_block(void *from, void *to)
{
    for (size_t i = 0; i < MAX_BLOCKS; i++)
        if (blocks[i] == from && atomic_compare_exchange_strong(&blocks[i], &(void *){from}, to))
            return true;
    return false;
}

void *fault_keep(void *block)
{
    CHECK(replace_block(NULL, block));
    return block;
}

void fault_free(void *block)
{
    replace_block(block, NULL);
    free(block);
}

static void arm(unsigned first, bool from_then_on)
{
    calls = 0;
    lasting = from_then_on;
    first_fault = first;
}

/* Whether the fault happened. */
static bool disarm(void)
{
    const unsigned first = atomic_exchange(&first_fault, 0);
    return calls >= first;
}

static int count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    int count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void check_nothing_is_left(int descriptors)
{
    for (size_t i = 0; i < MAX_BLOCKS; i++)
        CHECK(!blocks[i]);
    CHECK_EQ(count_descriptors(), descriptors);
}

/* The first endpoint of a process leaves libfabric's own descriptors behind. */
static int descriptors_at_rest(void)
{
    CHECK_OK(pindown_fabric_close(open_endpoint(default_options())));
    return count_descriptors();
}

TEST_EACH_FOR(opening, modes, 120)
{
    const int descriptors = descriptors_at_rest();
    const struct pindown_fabric_options options = default_options();
    unsigned first = 0, failures = 0;
    for (bool fired = true; fired;) {
        struct pindown_fabric *fabric = NULL;
        pindown_fail(-EINVAL, "no message");
        arm(++first, variant);
        const int error = pindown_fabric_open(&options, &fabric);
        CHECK(error ? !fabric && !strstr(pindown_last_error(), "no message") : fabric != NULL);
        CHECK_OK(pindown_fabric_close(fabric));
        fired = disarm();
        CHECK(fired || !error);
        failures += error != 0;
        check_nothing_is_left(descriptors);
    }
    printf("    %u calls failed in turn, and %u opens with them\n", first - 1, failures);
    CHECK_OP(failures, >, 20);
}

struct run {
    struct pair pair;
    int limit_ms, file;
    uint64_t seed;
    unsigned char *from, *to, *memory;
    struct pindown_region *region;
    struct pindown_remote *remote;
};

static int send_one(struct run *r, size_t len, struct pindown_completion *got)
{
    struct pair *const p = &r->pair;
    fill(r->from, len, ++r->seed);
    int error = pindown_fabric_send_tagged(p->a, p->to_b, r->seed, r->from, len, r->limit_ms, r);
    if (error)
        return error;
    error = pindown_fabric_recv_tagged_wait(p->b, PINDOWN_ANY_PEER, r->seed, 0, r->to, len,
                                            r->limit_ms, got);
    CHECK(error || holds(r->to, len, r->seed));
    struct pindown_completion sent = {0};
    while (sent.context != r) {
        /* A lasting fault can keep the endpoint down before the send's time is up. */
        const int count = pindown_fabric_poll(p->a, 1, -1, &sent);
        CHECK(count >= 0 || (count == -ENETDOWN && lasting && first_fault));
    }
    return error ? error : sent.error;
}

static void check_target(const struct run *r, bool file, size_t len)
{
    CHECK(!file || pread(r->file, r->memory, 8 + len, 0) == (ssize_t)(8 + len));
    CHECK(holds(r->memory + 8, len, r->seed));
}

static int access_once(struct run *r, bool file, size_t len)
{
    const enum pindown_flush kind = file ? PINDOWN_FLUSH_PERSISTENT : PINDOWN_FLUSH_VISIBLE;
    fill(r->from, len, ++r->seed);
    const int written =
        pindown_remote_write(r->remote, 8, r->from, len, r->limit_ms, PINDOWN_BLOCK);
    const int flushed = pindown_remote_flush(r->remote, 8, len, kind, r->limit_ms, PINDOWN_BLOCK);
    int error = pindown_remote_commit(r->remote, 0, r->seed, r->limit_ms, PINDOWN_BLOCK);
    CHECK((!written || flushed) && (!flushed || error));
    if (!flushed)
        check_target(r, file, len);
    const struct pindown_block halves[] = {{8, r->to, len / 2},
                                           {8 + len / 2, r->to + len / 2, len / 2}};
    if (!error)
        error = file ? pindown_remote_read(r->remote, 8, r->to, len, r->limit_ms, PINDOWN_BLOCK)
                     : pindown_remote_readv(r->remote, halves, 2, r->limit_ms, PINDOWN_BLOCK);
    CHECK(error || holds(r->to, len, r->seed));
    return error;
}

static int use_region(struct run *r, bool file)
{
    const struct pair *const p = &r->pair;
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    int error = file ? pindown_region_expose_file(p->b, r->file, 0, 0, READ_WRITE, 0, &r->region)
                     : pindown_region_expose(p->b, r->memory, 8 + LARGE, READ_WRITE, &r->region);
    if (error)
        return error;
    pindown_region_descriptor(r->region, descriptor);
    r->remote = NULL;
    error = pindown_remote_open(p->a, p->to_b, descriptor, sizeof descriptor, &r->remote);
    if (!error)
        error = access_once(r, file, file ? LARGE : SMALL);
    if (!error)
        error = access_once(r, file, file ? SMALL : LARGE);
    pindown_remote_close(r->remote);
    CHECK_OK(pindown_region_withdraw(r->region));
    return error;
}

static int work(struct run *r, int limit_ms)
{
    struct pair *const p = &r->pair;
    struct pindown_completion got;
    r->limit_ms = limit_ms;
    int error = pindown_fabric_connect(p->a, info_of(p->b).address.text, limit_ms, &p->to_b);
    if (error)
        return error;
    error = send_one(r, SMALL, &got);
    if (!error)
        error = send_one(r, LARGE, &got);
    for (int file = 0; file < 2 && !error; file++)
        error = use_region(r, file);
    CHECK_OK(pindown_fabric_disconnect(p->a, p->to_b));
    return error;
}

/* A peer whose goodbye was lost would stay for the whole of peer_timeout_ms. */
static void drop_peers(struct pindown_fabric *fabric, uint64_t pins)
{
    while (info_of(fabric).peers || info_of(fabric).operations || pins_held(fabric) != pins) {
        struct pindown_completion event;
        if (pindown_fabric_poll(fabric, 1, 1, &event) == 1)
            CHECK_OK(pindown_fabric_disconnect(fabric, event.peer));
    }
}

TEST_EACH_FOR(transferring, modes, 400)
{
    struct run r = {.file = make_file(8 + LARGE),
                    .from = make_buffer(LARGE, 0),
                    .to = make_buffer(LARGE, 0),
                    .memory = make_buffer(8 + LARGE, 0)};
    const int descriptors = descriptors_at_rest();
    struct pindown_fabric_options options = default_options();
    options.flags = PINDOWN_FABRIC_PEER_EVENTS;
    struct pair *const p = &r.pair;
    *p = (struct pair){.a = open_endpoint(options), .b = open_endpoint(options)};
    const uint64_t pins = pins_held(p->a);
    pump_start(&p->pump_a, p->a);
    pump_start(&p->pump_b, p->b);
    arm(UINT32_MAX, false);
    CHECK_OK(work(&r, LONG_MS));
    const unsigned total = calls;
    unsigned fired = 0, failures = 0;
    /* A lasting fault ends in a restart, which takes most of a second. */
    const unsigned stride = variant && !getenv("TEST_FULL_SIZE") ? 11 : 1;
    for (unsigned first = 1; first <= total; first += stride) {
        arm(first, variant);
        failures += work(&r, variant ? SHORT_MS : on_verbs() ? 5000 : 500) != 0;
        fired += disarm();
        drop_peers(p->b, pins);
        drop_peers(p->a, pins);
        CHECK_OK(work(&r, LONG_MS));
    }
    printf("    %u calls failed in turn, and %u runs with them\n", fired, failures);
    CHECK(fired > total / stride / 2 && failures > total / stride / 4);
    drop_peers(p->b, pins);
    drop_peers(p->a, pins);
    pump_stop(&p->pump_a);
    pump_stop(&p->pump_b);
    CHECK_OK(pindown_fabric_close(p->a));
    CHECK_OK(pindown_fabric_close(p->b));
    check_nothing_is_left(descriptors);
}
