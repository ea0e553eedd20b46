/* SPDX-License-Identifier: MIT */
/* Tests the budget on io_uring, as an ordinary user with the usual lock limit. */
#include "host.h"
#include "pinned.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, LIMIT = 8 * MIB, HALF = LIMIT / 2, COLLAPSE = 25 };

static void be_limited(void)
{
    /* The kernel unpins some time after an exit, so each case needs a user of its own. */
    if (geteuid() != 0)
        test_skip("only root can become a user with no other pins");
    set_limit(RLIMIT_MEMLOCK, LIMIT);
    become_ordinary_user();
    if (mlock(map(LIMIT + MIB), LIMIT + MIB) == 0)
        test_skip("the lock limit is not enforced");
}

static struct device *open_device(void)
{
    return pinned_open(PINDOWN_MONITOR_AUTO);
}

static char *map_small(size_t len)
{
    char *const memory = map_apart(len);
    madvise(memory, len, MADV_NOHUGEPAGE);
    return memory;
}

static char *map_huge(size_t count)
{
    char *const room = map((count + 1) * 2 * MIB), *const memory =
                                                       room + -(uintptr_t)room % (2 * MIB);
    memset(memory, 1, count * 2 * MIB);
    if (pages(1) != 4096 || madvise(memory, count * 2 * MIB, COLLAPSE) != 0)
        test_skip("no transparent huge pages of 2 MiB");
    return memory;
}

static size_t charged(void)
{
    return read_number("/proc/self/status", "VmPin:") << 10;
}

static struct pindown_ref *hold(struct device *device, void *addr, size_t len)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(device->cache, addr, len, 0, &ref));
    return ref;
}

/* Goes round the buffers, and returns the number of hits. */
static uint64_t loop(struct device *device, char *array, size_t len, size_t count, size_t laps)
{
    const uint64_t before = pinned_stats(device).hits;
    for (size_t i = 0; i < count * laps; i++)
        pindown_put(hold(device, array + i % count * len, len));
    return pinned_stats(device).hits - before;
}

TEST(five_buffers_of_1_mib_mostly_hit_and_the_limit_is_reported)
{
    be_limited();
    struct device *const device = open_device();
    CHECK_EQ(pinned_stats(device).max_bytes, HALF);
    CHECK_OP(loop(device, map_small(5 * MIB), MIB, 5, 100), >, 250);
    CHECK_EQ(charged(), HALF);
}

TEST(a_limit_that_changes_after_the_open_is_followed)
{
    struct device *const device = open_device();
    be_limited();
    CHECK_EQ(pinned_stats(device).max_bytes, HALF);
    char *const array = map_small(4 * MIB);
    loop(device, array, MIB, 4, 1);
    set_limit(RLIMIT_MEMLOCK, HALF + 2 * MIB);
    while (pinned_stats(device).max_bytes != 3 * MIB)
        usleep(10000);
    loop(device, map_small(MIB), MIB, 1, 1);
    CHECK_EQ(pinned_stats(device).bytes_pinned, 3 * MIB);
}

TEST(a_get_takes_the_room_of_an_idle_cache_beside_a_busy_one)
{
    be_limited();
    hold(open_device(), map_small(5 * MIB / 2), 5 * MIB / 2);
    struct device *const idle = open_device();
    loop(idle, map_small(3 * MIB / 2), MIB / 2, 3, 1);
    CHECK_EQ(pinned_stats(idle).regions, 3);
    hold(open_device(), map_small(5 * MIB), 5 * MIB);
}

TEST(what_will_not_be_cached_evicts_nothing)
{
    be_limited();
    struct device *const device = open_device();
    char *const hot = map_small(MIB / 2), *const read_only = map_small(3 * MIB);
    loop(device, hot, MIB / 16, 8, 1);
    struct pindown_ref *ref;
    CHECK_EQ(mprotect(read_only, 3 * MIB, PROT_READ), 0);
    hold(device, map_small(3 * MIB), 3 * MIB);
    CHECK_EQ(pindown_get(device->cache, read_only, MIB, 0, &ref), -EFAULT);
    CHECK_EQ(loop(device, map_small(2 * MIB), 2 * MIB, 1, 2), 0);
    CHECK_EQ(loop(device, hot, MIB / 16, 8, 1), 8);
}

TEST(an_entry_that_grows_makes_room_by_its_old_self)
{
    be_limited();
    struct device *const device = open_device();
    char *const hot = map_small(MIB), *const growing = map_small(3 * MIB);
    loop(device, hot, MIB / 16, 16, 1);
    loop(device, growing, 2 * MIB, 1, 1);
    CHECK_EQ(loop(device, growing, 3 * MIB, 1, 2), 1);
    CHECK_EQ(loop(device, hot, MIB / 16, 16, 1), 16);
}

TEST(a_huge_page_is_charged_whole_and_once)
{
    be_limited();
    struct device *const device = open_device();
    char *const array = map_huge(8);
    CHECK_EQ(loop(device, array, MIB / 16, 64, 2), 64);
    for (size_t i = 0; i < 8; i++) {
        CHECK_EQ(loop(device, array + i * 2 * MIB + MIB, pages(1), 1, 2), 1 + (i < 2));
        CHECK_OP(charged(), <=, HALF);
    }
}

TEST(a_huge_page_that_stays_pinned_keeps_its_idle_entries)
{
    be_limited();
    struct device *const device = open_device();
    char *const array = map_huge(2), *const other = map_small(pages(1));
    loop(device, array, pages(1), 100, 1);
    hold(device, array, 1);
    struct pindown_ref *const second = hold(device, array + 2 * MIB, 1);
    CHECK_EQ(loop(device, other, pages(1), 1, 2), 0);
    pindown_put(second);
    CHECK_EQ(loop(device, other, pages(1), 1, 2), 1);
    CHECK_EQ(loop(device, array, pages(1), 100, 1), 100);
}

TEST(a_flood_of_misses_is_cached_and_a_huge_page_in_it_is_found)
{
    enum { FLOOD = 20000 };
    be_limited();
    struct device *const device = open_device();
    char *const small = map_small(pages(FLOOD)), *const huge = map_huge(64);
    for (size_t i = 0; i < FLOOD; i++)
        CHECK_EQ(loop(device, small + pages(i), pages(1), 1, 2), 1);
    for (size_t i = 0; i < 64; i++)
        pindown_put(hold(device, huge + i * 2 * MIB, 1));
    CHECK_OP(charged(), <=, HALF);
}

/* Starts a process of the same user, which fills its cache, may empty it again, and then sleeps. */
static pid_t start_worker(bool empties)
{
    const pid_t child = child_start();
    if (child == 0) {
        struct device *const device = open_device();
        char *const array = map_small(LIMIT);
        loop(device, array, MIB / 4, 32, 1);
        if (empties)
            CHECK_OK(pindown_invalidate(device->cache, array, LIMIT));
        raise(SIGSTOP);
    }
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

/* What other processes have is read again only now and then. */
static void expect_all_of_the_budget(struct device *device)
{
    while (pinned_stats(device).max_bytes != HALF)
        usleep(10000);
    CHECK_EQ(loop(device, map_small(HALF), MIB, 4, 2), 4);
}

TEST(idle_workers_leave_half_of_the_limit_and_an_end_returns_their_part)
{
    be_limited();
    pid_t workers[6];
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        workers[i] = start_worker(false);
    struct device *const device = open_device();
    CHECK_EQ(pinned_stats(device).max_bytes, 0);
    pindown_put(hold(device, map_small(HALF), HALF - MIB / 4));
    CHECK_EQ(pinned_stats(device).uncached[PINDOWN_UNCACHED_LOCK_LIMIT], 1);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        CHECK(kill(workers[i], SIGKILL) == 0 && waitpid(workers[i], NULL, 0) == workers[i]);
    expect_all_of_the_budget(device);
}

TEST(workers_with_empty_caches_have_no_part_of_the_budget)
{
    be_limited();
    for (int i = 0; i < 10; i++)
        start_worker(true);
    expect_all_of_the_budget(open_device());
}

TEST(a_busy_process_gives_up_half_of_the_budget_to_another)
{
    be_limited();
    struct device *const device = open_device();
    char *const array = map_small(LIMIT);
    const pid_t child = child_start();
    if (child == 0) {
        raise(SIGSTOP);
        struct device *const own = open_device();
        while (loop(own, array, MIB / 4, 8, 1) < 8)
            usleep(1000);
        child_done();
    }
    int status;
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    loop(device, array, MIB / 4, 32, 1);
    CHECK(charged() == HALF && kill(child, SIGCONT) == 0);
    while (waitpid(child, &status, WNOHANG) != child)
        loop(device, array, MIB / 4, 32, 1);
    CHECK_EQ(status, 0);
}

TEST(a_program_that_closes_the_descriptor_gets_no_lock_on_its_own_files)
{
    be_limited();
    struct device *const device = open_device();
    const size_t before = count_descriptors();
    char *const array = map_small(HALF);
    loop(device, array, MIB, 1, 1);
    CHECK_EQ(count_descriptors(), before + 1);
    int number = 500;
    for (struct stat own, namespace; stat("/proc/self/ns/user", &namespace) == 0 &&
                                     (fstat(number, &own) != 0 || own.st_ino != namespace.st_ino);)
        CHECK_OP(++number, <, 600);
    const int file = memfd_create("own", 0);
    CHECK_EQ(dup2(file, number), number);
    CHECK_EQ(loop(device, array, MIB, 4, 2), 5);
    struct flock any = {.l_type = F_WRLCK};
    CHECK(fcntl(file, F_GETLK, &any) == 0 && any.l_type == F_UNLCK);
    pinned_close(device);
    CHECK_OP(fcntl(number, F_GETFD), >=, 0);
}
