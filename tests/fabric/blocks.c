/* SPDX-License-Identifier: MIT */
/* Tests reads and writes of many blocks, and of any size, against a copy of the region. */
#include "pair.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LEN = 4 * MIB, MOST = 1500 };

static const char *const kinds[] = {"memory", "file", NULL};

static struct pair p;
static struct pindown_remote *remote;
static unsigned char *source, *model, *got;
static struct pindown_block blocks[MOST];
static unsigned seed = 1;

static void set_up(bool file)
{
    const int fd = file ? make_file(LEN) : -1;
    pair_open(&p, default_options());
    source = make_buffer(2 * LEN, 1);
    model = make_buffer(LEN, 0);
    got = make_buffer(LEN, 0);
    struct pindown_region *region = NULL;
    CHECK_OK(file ? pindown_region_expose_file(p.b, fd, 0, 0, READ_WRITE, 0, &region)
                  : pindown_region_expose(p.b, make_buffer(LEN, 0), LEN, READ_WRITE, &region));
    remote = pair_remote(&p, region);
}

static size_t below(size_t limit)
{
    return (size_t)rand_r(&seed) % limit;
}

/* The blocks overlap, so their order shows in the result. The array is wiped after the call. */
static size_t start_writes(size_t count, size_t longest)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t len = below(below(8) ? longest : 2);
        blocks[i] = (struct pindown_block){below(LEN - len), source + below(LEN), len};
        memcpy(model + blocks[i].offset, blocks[i].buf, len);
        total += len;
    }
    CHECK_OK(pindown_remote_writev(remote, blocks, count, -1, NULL));
    memset(blocks, 0xff, sizeof blocks);
    return total;
}

/* Reads all of the region, from its end to its start. */
static void check_region(size_t longest)
{
    size_t count = 0;
    for (size_t end = LEN; end; end -= blocks[count++].len) {
        const size_t some = below(longest), len = some < end && count < MOST - 1 ? some : end;
        blocks[count] = (struct pindown_block){end - len, got + end - len, len};
    }
    memset(got, 0xa5, LEN);
    CHECK_OK(pindown_remote_readv(remote, blocks, count, LONG_MS, PINDOWN_BLOCK));
    CHECK(memcmp(got, model, LEN) == 0);
}

TEST_EACH_FOR(blocks_land_in_order_with_one_completion, kinds, 120)
{
    static const size_t shapes[][2] = {{0, 1},       {1, 100},        {5, 100},    {MOST, 40},
                                       {200, 40000}, {40, 200 * KIB}, {3, 3 * MIB}};
    enum { SHAPES = sizeof shapes / sizeof *shapes };
    set_up(variant);
    size_t totals[SHAPES];
    for (size_t i = 0; i < SHAPES; i++)
        totals[i] = start_writes(shapes[i][0], shapes[i][1]);
    check_region(on_verbs() ? 100000 : 5000);
    for (size_t i = 0; i < SHAPES; i++) {
        const struct pindown_completion done = next_completion(p.a);
        CHECK(!done.error && done.kind == PINDOWN_OP_WRITE && done.len == totals[i]);
    }
    check_region(2 * MIB);
    pair_close(&p);
}

TEST(a_bad_block_is_named_and_none_is_written)
{
    set_up(false);
    blocks[0] = (struct pindown_block){0, source, 100};
    blocks[1] = (struct pindown_block){LEN, source, 1};
    CHECK_FAILS(pindown_remote_writev(remote, blocks, 2, -1, NULL), -ERANGE, "block 1: 1 bytes");
    blocks[1] = (struct pindown_block){0, NULL, 1};
    CHECK_FAILS(pindown_remote_readv(remote, blocks, 2, -1, NULL), -EINVAL, "block 1: the buffer");
    CHECK_FAILS(pindown_remote_readv(remote, NULL, 1, -1, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_remote_writev(remote, blocks, PINDOWN_MAX_BLOCKS + 1, -1, NULL), -EMSGSIZE,
                "limit");
    check_region(MIB);
    pair_close(&p);
}

/* The only TCP connections that this process has are those between its two endpoints. */
static int cut_connections(void)
{
    int count = 0;
    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_storage address = {0};
        if (getpeername(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
            address.ss_family == AF_INET)
            count += shutdown(fd, SHUT_RDWR) == 0;
    }
    return count;
}

TEST_EACH_FOR(writes_keep_their_order_when_the_connection_breaks, kinds, 120)
{
    if (on_verbs())
        test_skip("it cuts TCP connections");
    enum { ROUNDS = 6, WRITES = 24 };
    set_up(variant);
    int cuts = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WRITES; i++)
            start_writes(i % 4 ? 1 : 30, i % 4 ? 2 * MIB : 30000);
        for (int i = 0; i < WRITES; i++) {
            CHECK_EQ(next_completion(p.a).error, 0);
            cuts += i == round ? cut_connections() : 0;
        }
        check_region(MIB);
    }
    CHECK_OP(cuts, >=, ROUNDS);
    pair_close(&p);
}

TEST_EACH_FOR(more_than_a_gibibyte_is_written_and_read, kinds, 300)
{
    if (!getenv("TEST_FULL_SIZE"))
        test_skip("it takes 2 GiB of memory: set TEST_FULL_SIZE=1");
    const size_t len = (size_t)PINDOWN_MAX_TRANSFER + 4;
    const int fd = variant ? make_file((off_t)len) : -1;
    pair_open(&p, default_options());
    struct pindown_region *region = NULL;
    CHECK_OK(variant ? pindown_region_expose_file(p.b, fd, 0, 0, READ_WRITE, 0, &region)
                     : pindown_region_expose(p.b, make_buffer(len, 0), len, READ_WRITE, &region));
    remote = pair_remote(&p, region);
    unsigned char *const buffer = make_buffer(len, 1);
    CHECK_OK(pindown_remote_write(remote, 0, buffer, len, -1, PINDOWN_BLOCK));
    memset(buffer, 0, len);
    CHECK_OK(pindown_remote_read(remote, 0, buffer, len, -1, NULL));
    const struct pindown_completion done = next_completion(p.a);
    CHECK(!done.error && done.len == len && holds(buffer, len, 1));
    pair_close(&p);
}
