/* SPDX-License-Identifier: MIT */
/* Tests that nothing assumes a page size, or how many bits an address has. */
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { SET_TAGGED_ADDRESSES = 55, TAGGED_ADDRESSES_ON = 1 };

static struct fixture fixture;

static bool map_exactly(char *addr, size_t len)
{
    return mmap(addr, len, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == addr;
}

/* The buffers differ in one high address bit each, and each crosses a power of two. */
TEST_EACH(every_address_bit_counts, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *buffers[64];
    size_t count = 0;
    unsigned highest = 0;
    for (unsigned bit = 20; bit < 57; bit++) {
        char *const addr = (char *)((uintptr_t)1 << bit) - pages(1);
        if (map_exactly(addr, pages(2))) {
            buffers[count++] = addr;
            highest = bit;
            CHECK(!fixture_use(&fixture, addr, pages(2)));
        }
    }
    const char *const promised = getenv("TEST_ADDRESS_BITS");
    CHECK_OP(highest + 1, >=, promised ? strtoul(promised, NULL, 10) : 36);
    for (size_t replaced = 0; replaced < count; replaced++) {
        map_at(buffers[replaced] + pages(replaced % 2), pages(1));
        for (size_t i = 0; i < count; i++)
            CHECK_EQ(fixture_use(&fixture, buffers[i] + pages(replaced % 2), 8), i != replaced);
        fixture_use(&fixture, buffers[replaced], pages(2));
    }
    fixture_close(&fixture);
}

/* The kernel rounds a length up to its own page size. */
TEST_EACH(a_release_of_one_byte_takes_the_whole_page, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(3)), *const last = array + pages(2) - 1;
    for (int round = 0; round < 2; round++) {
        for (char *byte = last - pages(1); byte <= last + pages(1); byte += pages(1))
            pindown_put(fixture_get(&fixture, byte, 1, PINDOWN_REMOTE_READ));
        CHECK_EQ(round ? madvise(array + pages(1), 1, MADV_DONTNEED) : munmap(array + pages(1), 1),
                 0);
        if (round == 0)
            raw_replace(array + pages(1), pages(1));
        for (char *byte = last - pages(1); byte <= last + pages(1); byte += pages(1)) {
            struct pindown_ref *const ref = fixture_get(&fixture, byte, 1, PINDOWN_REMOTE_READ);
            CHECK_EQ(fixture_last_get_hit(), byte != last);
            fixture_check(&fixture, ref, byte, 1);
            pindown_put(ref);
        }
    }
    fixture_close(&fixture);
}

/* arm64 ignores an address's top byte, where allocators and sanitizers keep a tag. */
TEST_EACH(a_tag_in_the_top_byte_hides_no_release, detecting_monitors)
{
    if (prctl(SET_TAGGED_ADDRESSES, TAGGED_ADDRESSES_ON, 0, 0, 0) != 0)
        test_skip("this CPU has no tagged addresses");
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    char *const plain = map_apart(pages(1));
    char *const tagged = (char *)((uintptr_t)plain | (uintptr_t)0x5a << 56);
    fixture_use(&fixture, plain, 8);
    CHECK(fixture_use(&fixture, plain, 8));
    CHECK_EQ(madvise(tagged, pages(1), MADV_DONTNEED), 0);
    CHECK(!fixture_use(&fixture, plain, 8));
    for (int round = 0; round < 2; round++) {
        CHECK_EQ(madvise(round ? tagged : plain, pages(1), MADV_DONTNEED), 0);
        CHECK(!fixture_use(&fixture, tagged, 8));
    }
    fixture_close(&fixture);
}
