/* SPDX-License-Identifier: MIT */
/* Tests huge pages: lengths that the kernel rounds, and MADV_COLLAPSE in a monitored mapping. */
#include "fixture.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { COLLAPSE = 25, HUGE_SHIFT = 26 };
enum { HUGE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB };

static struct fixture fixture;

static size_t smallest_huge_page(void)
{
    return pages(1) / 8 * pages(1);
}

static char *map_aligned(size_t len, size_t alignment)
{
    char *const room = mmap(NULL, len + 3 * alignment, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(room != MAP_FAILED);
    char *aligned = room + alignment - (uintptr_t)room % alignment;
    /* Here the mapping would look like a thread's heap with its reserve, which a trim spares. */
    if ((uintptr_t)aligned % (64 << 20) == 0)
        aligned += alignment;
    CHECK_EQ(mprotect(aligned, len, READ_WRITE), 0);
    return aligned;
}

/* With no huge pages set aside, mappings of them can still be made, but not touched or pinned. */
static char *map_huge(size_t len)
{
    char *const at = map_aligned(len, smallest_huge_page());
    const int flags = HUGE | MAP_FIXED | __builtin_ctzl(smallest_huge_page()) << HUGE_SHIFT;
    if (mmap(at, len, READ_WRITE, flags, -1, 0) == at)
        return at;
    if (getenv("TEST_HUGE_PAGES"))
        FAIL("no huge pages: %s", strerror(errno));
    fixture.pins_nothing = true;
    if (mmap(at, len, READ_WRITE, flags | MAP_NORESERVE, -1, 0) != at)
        test_skip("no mappings of huge pages: %s", strerror(errno));
    return at;
}

static void expect_cached(char *addr)
{
    fixture_use(&fixture, addr, 8);
    CHECK(fixture_use(&fixture, addr, 8));
}

/* Fills a hole by a call that releases nothing, so that no event hides what a hook has missed. */
static void refill(char *page)
{
    CHECK(raw_mmap(page, pages(1), ANONYMOUS | MAP_FIXED_NOREPLACE) == page);
}

TEST_EACH(mremap_takes_whole_huge_pages_away, detecting_monitors)
{
    const size_t huge = smallest_huge_page();
    char *const from = map_huge(2 * huge), *const onto = map_aligned(2 * huge, huge);
    fixture_open(&fixture, variant);
    char *const last = from + huge - pages(1), *const replaced = onto + huge - pages(1);
    expect_cached(last), expect_cached(replaced), expect_cached(from + huge),
        expect_cached(onto + huge);
    if (mremap(from, pages(1), pages(1), MREMAP_MAYMOVE | MREMAP_FIXED, onto) != onto)
        test_skip("this kernel does not move huge pages: %s", strerror(errno));
    refill(last);
    CHECK(!fixture_use(&fixture, last, 8));
    CHECK(!fixture_use(&fixture, replaced, 8));
    CHECK(fixture_use(&fixture, from + huge, 8));
    CHECK(fixture_use(&fixture, onto + huge, 8));
    fixture_close(&fixture);
}

TEST_EACH(mremap_shrinks_by_whole_huge_pages, detecting_monitors)
{
    const size_t huge = smallest_huge_page();
    char *const array = map_huge(3 * huge), *const last = array + 2 * huge - pages(1);
    fixture_open(&fixture, variant);
    expect_cached(last), expect_cached(array + 2 * huge);
    if (mremap(array, huge + 1, 1, 0) != array)
        test_skip("this kernel does not resize huge pages: %s", strerror(errno));
    refill(last);
    CHECK(!fixture_use(&fixture, last, 8));
    CHECK(fixture_use(&fixture, array + 2 * huge, 8));
    fixture_close(&fixture);
}

TEST_EACH(a_fixed_mapping_replaces_a_whole_default_huge_page, detecting_monitors)
{
    const size_t huge = read_number("/proc/meminfo", "Hugepagesize:") << 10;
    const char *const stated = getenv("TEST_HUGE_PAGES");
    CHECK(!stated || huge == strtoul(stated, NULL, 10));
    char *const array = map_aligned(2 * huge, 2 * huge), *const last = array + huge - pages(1);
    fixture_open(&fixture, variant);
    expect_cached(last), expect_cached(array + huge);
    if (mmap(array, 1, READ_WRITE, HUGE | MAP_FIXED | MAP_NORESERVE, -1, 0) != array)
        test_skip("no mappings of huge pages: %s", strerror(errno));
    CHECK_EQ(raw_munmap(array, huge), 0);
    refill(last);
    CHECK(!fixture_use(&fixture, last, 8));
    CHECK(fixture_use(&fixture, array + huge, 8));
    fixture_close(&fixture);
}

TEST_EACH(discards_do_not_cut_up_a_mapping_of_huge_pages, detecting_monitors)
{
    const size_t huge = smallest_huge_page();
    char *const array = map_huge(3 * huge);
    fixture_open(&fixture, variant);
    expect_cached(array), expect_cached(array + huge);
    const size_t mappings = count_mappings();
    if (madvise(array + huge, huge, MADV_DONTNEED) != 0)
        test_skip("this kernel does not discard huge pages: %s", strerror(errno));
    CHECK(mremap(array + 2 * huge, huge, huge, 0) == array + 2 * huge);
    CHECK_EQ(count_mappings(), mappings);
    CHECK(!fixture_use(&fixture, array + huge, 8));
    CHECK(fixture_use(&fixture, array, 8));
    fixture_close(&fixture);
}

/*
 * Maps room for "count" huge pages, and touches one small page in each. Skips the test where
 * MADV_COLLAPSE does not work.
 */
static char *map_sparse(size_t count)
{
    const size_t huge = smallest_huge_page();
    char *const control = map_aligned(huge, huge), *const array = map_aligned(count * huge, huge);
    *control = 1;
    if (madvise(control, huge, COLLAPSE) != 0)
        test_skip("MADV_COLLAPSE: %s", strerror(errno));
    for (size_t i = 0; i < count; i++)
        array[i * huge] = 1;
    return array;
}

TEST_EACH(a_monitored_mapping_collapses_through_libc, detecting_monitors)
{
    const size_t huge = smallest_huge_page();
    char *const array = map_sparse(2);
    fixture_open(&fixture, variant);
    if (!(fixture_info(&fixture).uses & PINDOWN_USES_HOOKS))
        test_skip("only a hook can unregister the range from the userfaultfd");
    expect_cached(array);
    const size_t mappings = count_mappings();
    CHECK_EQ(madvise(array + huge, huge, COLLAPSE), 0);
    CHECK_EQ(count_mappings(), mappings);
    CHECK(fixture_use(&fixture, array, 8));
    expect_cached(array + huge);
    if (fixture_info(&fixture).uses & PINDOWN_USES_EVENTS) {
        raw_replace(array + huge, pages(1));
        CHECK(!fixture_use(&fixture, array + huge, 8));
    }
    fixture_close(&fixture);
}

TEST_EACH(a_trim_stops_monitoring_a_mapping_with_nothing_left_in_it, event_monitors)
{
    const size_t huge = smallest_huge_page();
    char *const array = map_sparse(2), *const other = map_apart(pages(1));
    fixture_open(&fixture, variant);
    expect_cached(array);
    struct pindown_ref *const held = fixture_get(&fixture, other, 8, 0);
    CHECK_OK(pindown_trim(fixture.cache));
    CHECK_EQ(raw_syscall(SYS_madvise, (long)(array + huge), (long)huge, COLLAPSE, 0, 0, 0), 0);

    expect_cached(array);
    CHECK_EQ(pindown_ref_stale(held), 0);
    if (fixture_info(&fixture).uses & PINDOWN_USES_EVENTS) {
        raw_replace(array, pages(1));
        raw_replace(other, pages(1));
        CHECK(!fixture_use(&fixture, array, 8));
        CHECK_EQ(pindown_ref_stale(held), 1);
    }
    pindown_put(held);
    fixture_close(&fixture);
}
