/* SPDX-License-Identifier: MIT */
/* Tests transfers from shared pools and from arenas. Only on verbs does an endpoint cache. */
#include "pair.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 256 * KIB, ROUNDS = 4 };

static struct pair p;
static unsigned char *pool;
static int file;

static void set_up(void)
{
    if (!on_verbs())
        test_skip("over tcp each registration is exact");
    file = memfd_create("pool", 0);
    CHECK_EQ(ftruncate(file, 2 * SIZE), 0);
    pool = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(pool != MAP_FAILED);
    pair_open(&p, default_options());
}

TEST(a_shared_pool_that_was_vouched_for_is_registered_once)
{
    set_up();
    unsigned char *const target = make_buffer(SIZE, 0);
    struct pindown_region *region;
    CHECK_OK(pindown_region_expose(p.b, target, SIZE, READ_WRITE, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    const struct pindown_request whole = {sizeof whole, pool, 2 * SIZE, 0, PINDOWN_REQUEST_SHARED};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(pindown_fabric_cache(p.a), &whole, &ref));
    pindown_put(ref);
    uint64_t pins = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        fill(pool + round, SIZE, (uint64_t)round);
        CHECK_OK(pindown_remote_write(remote, 0, pool + round, SIZE, LONG_MS, PINDOWN_BLOCK));
        CHECK_OK(
            pindown_remote_flush(remote, 0, SIZE, PINDOWN_FLUSH_VISIBLE, LONG_MS, PINDOWN_BLOCK));
        CHECK(holds(target, SIZE, (uint64_t)round));
        /* The first round may register the endpoint's own buffers. */
        pins = pins ? pins : stats_of(p.a).pins;
    }
    CHECK(stats_of(p.a).pins == pins && stats_of(p.a).uncached[PINDOWN_UNCACHED_SHARED] == 0);
    pair_close(&p);
}

TEST(a_shared_pool_that_another_process_punches_is_not_stale)
{
    setenv("PINDOWN_SHARED", "check", 1);
    set_up();
    unsigned char *const inbox = make_buffer(SIZE, 0);
    for (uint64_t round = 1; round <= 2; round++) {
        fill(pool, SIZE, round);
        CHECK_OK(pindown_fabric_recv(p.b, p.to_a, inbox, SIZE, -1, NULL));
        CHECK_OK(pindown_fabric_send(p.a, p.to_b, pool, SIZE, LONG_MS, PINDOWN_BLOCK));
        CHECK(next_completion(p.b).error == 0 && holds(inbox, SIZE, round));
        const pid_t child = fork();
        if (child == 0)
            _exit(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE) != 0);
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    CHECK_OP(stats_of(p.a).hits, >, 0);
}

/* What is held in the pool while its message waits to be read. */
static int find_held(void *found, const struct pindown_entry *entry)
{
    if (entry->flags & PINDOWN_ENTRY_HELD && entry->addr == pool)
        *(struct pindown_entry *)found = *entry;
    return 0;
}

static const char *const arenas[] = {"read", "write", NULL};

TEST_EACH(a_peer_reads_a_message_by_an_arenas_key_only_if_that_cannot_write, arenas)
{
    set_up();
    struct pindown_cache *const cache = pindown_fabric_cache(p.a);
    const struct pindown_request whole = {sizeof whole, pool, 2 * SIZE,
                                          variant ? READ_WRITE : PINDOWN_REMOTE_READ, 0};
    struct pindown_arena *arena;
    CHECK_OK(pindown_arena_add(cache, &whole, &arena));
    unsigned char *const inbox = make_buffer(SIZE, 0);
    for (int round = 1; round <= 2; round++) {
        fill(pool, SIZE, (uint64_t)round);
        CHECK_OK(pindown_fabric_send(p.a, p.to_b, pool, SIZE, LONG_MS, NULL));
        struct pindown_entry held = {0};
        CHECK_OK(pindown_list(cache, find_held, &held));
        CHECK(held.access == PINDOWN_REMOTE_READ && held.flags & PINDOWN_ENTRY_CACHED);
        CHECK_EQ(held.len, variant ? SIZE : 2 * SIZE);
        CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, inbox, SIZE, LONG_MS, NULL));
        CHECK(next_completion(p.a).error == 0 && holds(inbox, SIZE, (uint64_t)round));
    }
    pair_close(&p);
}
