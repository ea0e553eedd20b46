/* SPDX-License-Identifier: MIT */
/*
 * Tests addresses, and each version of each wire format. The samples never change, since released
 * peers use them.
 */
#include "base/wire.h"
#include "pair.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TEST(addresses_are_read_as_people_type_them)
{
    static const struct {
        const char *typed, *meant;
        bool loopback;
    } cases[] = {
        {"127.0.0.1:7000", "127.0.0.1:7000", true},
        {"localhost:0", "127.0.0.1:0", true},
        {"[::1]:65535", "[::1]:65535", true},
        {"[2001:DB8:0::1]:080", "[2001:db8::1]:80", false},
        {"[::ffff:127.0.0.9]:1", "127.0.0.9:1", true},
        {"fi_sockaddr_in://192.0.2.1:47592", "192.0.2.1:47592", false},
        {"0.0.0.0:1", "0.0.0.0:1", false},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct pindown_address address;
        CHECK_OK(pindown_address_parse(cases[i].typed, &address));
        CHECK(strcmp(address.text, cases[i].meant) == 0 && address.loopback == cases[i].loopback);
    }
}

TEST(a_bad_address_has_its_fault_named)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"localhost", "port is missing"},
        {"localhost:", "port is missing"},
        {"[::1]", "port is missing"},
        {"[::1]7000", "port is missing"},
        {":7000", "host is missing"},
        {"[]:1", "host is missing"},
        {"::1:7000", "brackets"},
        {"[::1:7000", "closing bracket"},
        {"[127.0.0.1]:1", "not an IPv6"},
        {"[fe80::1%eth0]:1", "zone"},
        {"localhost:65536", "above 65535"},
        {"localhost:18446744073709551617", "above 65535"},
        {"localhost:-1", "not a number"},
        {"localhost:http", "not a number"},
        {"localhost:1 ", "not a number"},
        {" localhost:1", "character"},
        {"a\033[2J:1", "a?[2J"},
        {"127.1:1", "four numbers"},
        {"127.0.0.256:1", "four numbers"},
        {"0x7f000001:1", "four numbers"},
        {"tcp://localhost:1", "prefix"},
        {"fi_sockaddr_in://localhost:1", "four numbers"},
    };
    struct pindown_address address;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK_FAILS(pindown_address_parse(cases[i][0], &address), -EINVAL, cases[i][1]);
    char *const text = memset(make_buffer(MIB, 0), 'a', MIB);
    CHECK_FAILS(pindown_address_parse(text, &address), -EINVAL, "longer than 300");
    memcpy(text + 254, ":1", 3);
    CHECK_FAILS(pindown_address_parse(text, &address), -EINVAL, "longer than 253");
}

static size_t load(const char *folder, unsigned number, unsigned char bytes[PD_MAX_PACKET])
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/v%d-%02u", SAMPLES, folder, number > PD_PUSHED ? 2 : 1,
             number);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t size = read(fd, bytes, PD_MAX_PACKET);
    CHECK(size > 0 && close(fd) == 0);
    return (size_t)size;
}

TEST(the_stored_descriptor_reads_the_same_and_any_damage_shows)
{
    unsigned char bytes[PD_MAX_PACKET], again[PINDOWN_DESCRIPTOR_SIZE];
    const size_t size = load("descriptor", 1, bytes);
    struct pd_descriptor d;
    CHECK_OK(pd_descriptor_read(bytes, size, &d));
    CHECK(d.id == 0x0102030405060708 && d.len == MIB && d.key == 0xabcd &&
          d.addr == 0x7f0000001004);
    CHECK(d.access == READ_WRITE && d.traits == (PD_ONE_SIDED | PD_PERSISTENT) && d.skew == 4);
    pd_descriptor_write(&d, again);
    CHECK(memcmp(again, bytes, sizeof again) == 0);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        CHECK_EQ(pd_descriptor_read(bytes, size, &d), bit / 8 == 2 ? -EPROTONOSUPPORT : -EBADMSG);
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t len = 0; len < 2 * size; len++)
        CHECK_EQ(pd_descriptor_read(bytes, len, &d), len == size ? 0 : -EBADMSG);
}

/* In each sample, word n holds n + 1, and a payload is an address. */
TEST(the_stored_packets_read_the_same)
{
    for (unsigned type = PD_HELLO; type <= PD_PUSHED; type++) {
        unsigned char bytes[PD_MAX_PACKET], again[PD_MAX_PACKET];
        const size_t size = load("packet", type, bytes);
        struct pd_packet p;
        CHECK(pd_packet_read(bytes, size, &p));
        CHECK(p.type == type && p.flags == PD_FLAG_PING && p.token == 0x1122334455667788);
        CHECK(p.seq == 0x101 && p.ack == 0x202 && p.credit == 0x303);
        for (size_t i = 0; PD_HEADER_SIZE + 8 * i < size - p.len; i++)
            CHECK_EQ(p.word[i], type == PD_FLUSH && i == 3 ? PINDOWN_FLUSH_PERSISTENT : i + 1);
        CHECK(p.len == 0 || (p.len == 11 && memcmp(p.payload, "127.0.0.1:1", 11) == 0));
        pd_packet_write_header(&p, again);
        pd_packet_write_body(&p, again);
        CHECK(pd_packet_size(&p) == size && memcmp(again, bytes, size) == 0);
        CHECK(!pd_packet_read(bytes, size - p.len - 1, &p));
        CHECK(!pd_packet_read(bytes, PD_MAX_PACKET, &p));
        bytes[1] = PD_WIRE_VERSION + 1;
        CHECK(!pd_packet_read(bytes, size, &p));
    }
}

/* A list in a sample has 1 byte at offset 16, and 2 bytes at offset 32. */
TEST(the_stored_packets_of_version_2_read_the_same)
{
    for (unsigned type = PD_READ_LIST; type <= PD_COMMIT_AFTER; type++) {
        unsigned char bytes[PD_MAX_PACKET], again[PD_MAX_PACKET];
        const size_t size = load("packet", type, bytes);
        struct pd_packet p;
        CHECK(pd_packet_read(bytes, size, &p) && p.version == 2 && p.type == type);
        CHECK(p.request.region == 1 && p.request.offset == 2);
        pd_packet_write_header(&p, again);
        pd_packet_write_body(&p, again);
        CHECK(pd_packet_size(&p) == size && memcmp(again, bytes, size) == 0);
        again[1] = 1;
        CHECK(!pd_packet_read(again, size, &(struct pd_packet){0}));
        if (type == PD_COMMIT_AFTER) {
            CHECK(p.request.value == 3 && p.request.after == 4);
            continue;
        }
        const struct pd_range last = pd_range_read(p.payload, 1);
        CHECK(p.request.len == 3 && last.offset == 32 && last.len == 2);
        CHECK(!pd_packet_read(bytes, size - 1, &p) && !pd_packet_read(bytes, size + 1, &p));
        /* The lengths must add up, and not by wrapping around. */
        unsigned char *const list = bytes + size - 2 * PD_RANGE_SIZE;
        pd_range_write((struct pd_range){0, 4}, 0, list);
        CHECK(!pd_packet_read(bytes, size, &p));
        pd_range_write((struct pd_range){0, UINT64_MAX}, 1, list);
        CHECK(!pd_packet_read(bytes, size, &p));
    }
}
